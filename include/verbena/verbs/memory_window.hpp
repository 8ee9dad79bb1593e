#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/region.hpp>
#include <verbena/verbs/request.hpp>

namespace verbena {

namespace detail {
struct WindowState;
}

enum class WindowType {
  /// Open to every queue pair of the domain. It can be bound again at any time.
  type1 = IBV_MW_TYPE_1,
  /// Open only to the queue pair that bound it. It must be invalidated before the next bind,
  /// which the peer may do too, with `send_and_invalidate`.
  type2 = IBV_MW_TYPE_2,
};

/// The id and flags of a request that a call posts for you.
struct PostOptions {
  std::uint64_t id = 0;
  SendFlags flags = SendFlags::signaled;
};

/// A key of its own for part of a region, so that one client's access can end while others go on.
/// Binding costs a request, not a registration. Access also ends when the window or the region is
/// destroyed or revoked, or a type 2 window's queue pair is destroyed; it can then be bound anew.
///
/// Thread safety: any call from any thread.
class MemoryWindow {
 public:
  MemoryWindow() noexcept = default;
  explicit MemoryWindow(std::shared_ptr<detail::WindowState> state) noexcept
      : state_(std::move(state)) {}
  MemoryWindow(MemoryWindow&&) noexcept = default;
  MemoryWindow& operator=(MemoryWindow&&) noexcept = default;

  /// Posts a request that opens `memory`, whose region must allow windows. The span works once
  /// that request has completed, or has been sent behind it on the same queue pair.
  template <QpType Type, class T>
    requires(can_bind_window(Type))
  RemoteSpan<std::remove_const_t<T>> bind(const QueuePair<Type>& qp, Slice<T> memory, Remote rights,
                                          PostOptions options = {}) const {
    return {memory.raw().address, memory.size(),
            post_bind(qp, memory.raw(), !std::is_const_v<T>, rights, options)};
  }

  /// Posts a request that closes it. The last span is dead once that has completed.
  template <QpType Type>
    requires(can_bind_window(Type))
  void invalidate(const QueuePair<Type>& qp, PostOptions options = {}) const {
    post_invalidate(qp, options);
  }

  WindowType type() const noexcept;
  /// Null from the end of its region or queue pair until the next bind.
  ibv_mw* native() const noexcept;

 private:
  std::uint32_t post_bind(const detail::QueuePairBase& qp, const RawSlice& memory, bool writable,
                          Remote rights, PostOptions options) const;
  void post_invalidate(const detail::QueuePairBase& qp, PostOptions options) const;

  std::shared_ptr<detail::WindowState> state_;
};

}  // namespace verbena
