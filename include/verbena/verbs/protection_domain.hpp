#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <type_traits>

#include <verbena/verbs/completion_queue.hpp>
#include <verbena/verbs/context.hpp>
#include <verbena/verbs/handle.hpp>
#include <verbena/verbs/memory_window.hpp>
#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/region.hpp>
#include <verbena/verbs/shared_receive_queue.hpp>

namespace verbena {

namespace detail {

struct DomainState;

/// Memory that outlives the expression: a container that is no temporary, or a view.
template <class Range>
concept BorrowedMemory =
    std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::ranges::borrowed_range<Range> && Transferable<std::ranges::range_value_t<Range>>;

[[noreturn]] void throw_foreign_region(const char* operation, const RawSlice& slice);

}  // namespace detail

/// The regions and queue pairs that may be used together. Each of them keeps it alive.
///
/// Thread safety: any call from any thread.
class ProtectionDomain : public detail::Handle<ibv_pd, detail::DomainState> {
 public:
  using Handle::Handle;

  /// Another handle to the same domain.
  ProtectionDomain share() const noexcept { return {state(), native()}; }

  const Context& context() const noexcept;

  /// `count` value-initialized elements in page-aligned memory of the kind that the device moves
  /// fastest, with a registration of their own. For many small buffers, use a `BufferPool`.
  template <Transferable T = std::byte>
    requires(!std::is_const_v<T> && alignof(T) <= 4096)
  Buffer<T> allocate(std::size_t count, const RegionOptions& options = {}) const {
    Buffer<T> buffer(allocate_bytes(count, sizeof(T), options));
    if constexpr (!std::is_trivially_default_constructible_v<T> &&
                  std::is_default_constructible_v<T>) {
      std::uninitialized_value_construct(buffer.begin(), buffer.end());
    }
    return buffer;
  }
  template <Transferable T = std::byte>
  Buffer<T> allocate(std::size_t count, Remote rights) const {
    return allocate<T>(count, RegionOptions{.remote = rights});
  }

  /// Registers the caller's memory, which must stay in place until the region is destroyed.
  /// Const elements give a region that can be sent and read, but not written.
  template <detail::BorrowedMemory Range>
  auto register_memory(Range&& memory, const RegionOptions& options = {}) const {
    using T = std::remove_reference_t<std::ranges::range_reference_t<Range>>;
    return Region<T>(
        register_bytes(std::as_bytes(std::span<T>(memory)), !std::is_const_v<T>, options));
  }
  template <detail::BorrowedMemory Range>
  auto register_memory(Range&& memory, Remote rights) const {
    return register_memory(memory, RegionOptions{.remote = rights});
  }

  /// Registers all of it, and keeps it alive. Its addresses count from zero.
  OpaqueRegion register_memory(const DeviceMemory& memory, const RegionOptions& options = {}) const;

  /// Registers part of a dma-buf, such as a GPU's memory. The descriptor stays the caller's, and
  /// may be closed at once. Needs `Feature::dmabuf`.
  OpaqueRegion register_dmabuf(int fd, std::uint64_t offset_bytes, std::size_t bytes,
                               const RegionOptions& options = {}) const;

  /// Needs `Feature::type1_windows` or `Feature::type2_windows`.
  MemoryWindow allocate_window(WindowType type) const;

  /// Needs `Feature::shared_receive_queue`.
  SharedReceiveQueue create_srq(const SrqOptions& options = {}) const;
  /// One that XRC initiators send to. Its receives complete on `cq`.
  SharedReceiveQueue create_srq(const XrcDomain& domain, const CompletionQueue& cq,
                                const SrqOptions& options = {}) const;

  /// Whether the slice's region was registered here.
  bool owns(const RawSlice& slice) const noexcept { return slice.region->domain == native(); }

  /// An RC, UC or XRC initiator comes back as a `PreparedQueuePair`, to be connected. The other
  /// types have no handshake, and come back as a `QueuePair`. A DC target needs `options.srq`.
  template <QpType Type = QpType::rc>
    requires(Type != QpType::xrc_target && Type != QpType::driver)
  auto create_qp(const CompletionQueue& send_cq, const CompletionQueue& receive_cq,
                 const QueuePairOptions& options = {}) const {
    if constexpr (has_fixed_peer(Type)) {
      return PreparedQueuePair<Type>(create_any_qp(Type, send_cq, receive_cq, options));
    } else {
      return QueuePair<Type>(create_any_qp(Type, send_cq, receive_cq, options));
    }
  }
  /// With one completion queue for both directions.
  template <QpType Type = QpType::rc>
  auto create_qp(const CompletionQueue& cq, const QueuePairOptions& options = {}) const {
    return create_qp<Type>(cq, cq, options);
  }

 private:
  detail::Registration allocate_bytes(std::size_t count, std::size_t element_bytes,
                                      const RegionOptions& options) const;
  detail::Registration register_bytes(std::span<const std::byte> memory, bool writable,
                                      const RegionOptions& options) const;
  detail::QueuePairBase create_any_qp(QpType type, const CompletionQueue& send_cq,
                                      const CompletionQueue& receive_cq,
                                      const QueuePairOptions& options) const;
};

}  // namespace verbena
