#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <system_error>
#include <type_traits>

#include <verbena/deadline.hpp>
#include <verbena/error.hpp>
#include <verbena/verbs/completion.hpp>
#include <verbena/verbs/handle.hpp>

namespace verbena {

class CompletionChannel;
class Context;

namespace detail {
struct CompletionChannelState;
struct CompletionQueueState;
}  // namespace detail

struct CompletionQueueOptions {
  /// Where `arm` reports. The queue keeps it alive.
  const CompletionChannel* channel = nullptr;
  /// Yours, to tell which queue fired.
  std::uint64_t tag = 0;
  /// The interrupt vector, below the context's `num_comp_vectors`.
  std::uint32_t vector = 0;
  /// Allows an `ExtendedPoll`. Needs `Feature::extended_poll`.
  bool extended = false;
  /// The same, and stamps each completion. Needs `Feature::timestamps`.
  bool timestamps = false;
};

/// What one poll found: a range over the front of the caller's array.
class [[nodiscard]] Polled {
 public:
  Polled(Completion* first, int count) noexcept : first_(first), count_(count) {}

  /// The queue itself is broken, as after an overrun. The range is then empty.
  bool failed() const noexcept { return count_ < 0; }

  bool empty() const noexcept { return count_ <= 0; }
  std::size_t size() const noexcept { return empty() ? 0 : static_cast<std::size_t>(count_); }
  Completion* begin() const noexcept { return first_; }
  Completion* end() const noexcept { return first_ + size(); }
  Completion& operator[](std::size_t index) const noexcept { return first_[index]; }

 private:
  Completion* first_;
  int count_;
};

enum class Wake {
  on_any = 0,
  /// On a failure, or on a receive whose sender set `SendFlags::solicited`.
  on_solicited = 1,
};

/// Where queue pairs report finished requests.
///
/// Thread safety: any call from any thread, but `wait` from one at a time.
class CompletionQueue : public detail::Handle<ibv_cq, detail::CompletionQueueState> {
 public:
  using Handle::Handle;

  /// Another handle to the same queue.
  CompletionQueue share() const noexcept { return {state(), native()}; }

  /// Takes what is ready, up to the size of `into`, and never blocks.
  Polled poll(std::span<Completion> into) const noexcept {
    static_assert(sizeof(Completion) == sizeof(ibv_wc) && std::is_standard_layout_v<Completion>);
    return {into.data(), ibv_poll_cq(native(), static_cast<int>(into.size()),
                                     reinterpret_cast<ibv_wc*>(into.data()))};
  }

  /// Blocks until there is a completion; the result is empty at the deadline. It spins briefly,
  /// then sleeps: on the queue's channel if no other queue shares that, else in short naps.
  /// Throws if the queue is broken.
  Polled wait(std::span<Completion> into, Deadline deadline = {}) const;

  /// The next completion, successful or not. Throws `Errc::timeout` at the deadline.
  Completion wait_one(Deadline deadline = {}) const;

  /// Asks for one event on the channel when the next completion is added. Those already queued
  /// raise none, so poll again after arming and before sleeping.
  [[nodiscard]] std::error_code arm(Wake when = Wake::on_any) const noexcept {
    const int error = ibv_req_notify_cq(native(), static_cast<int>(when));
    return error == 0 ? std::error_code{} : errno_code(error);
  }

  std::uint32_t capacity() const noexcept { return static_cast<std::uint32_t>(native()->cqe); }
  /// Keeps the completions that are queued.
  void resize(std::uint32_t capacity) const;

  std::uint64_t tag() const noexcept;
  const Context& context() const noexcept;
  /// Empty if it has none.
  const CompletionChannel& channel() const noexcept;
};

/// One descriptor that tells when armed completion queues have work. Each event is acknowledged
/// as it is taken, so none can hold up a queue's destruction.
///
/// Thread safety: any call from any thread.
class CompletionChannel : public detail::Handle<ibv_comp_channel, detail::CompletionChannelState> {
 public:
  using Handle::Handle;

  /// Another handle to the same channel.
  CompletionChannel share() const noexcept { return {state(), native()}; }

  /// Non-blocking, and readable while an event waits: for poll(2) or epoll(7).
  int descriptor() const noexcept { return native()->fd; }

  /// Takes one event if there is one, and returns the queue that fired, which is now unarmed.
  std::optional<CompletionQueue> try_wait() const;

  /// The same, but blocks. Empty at the deadline.
  std::optional<CompletionQueue> wait(Deadline deadline = {}) const;
};

}  // namespace verbena
