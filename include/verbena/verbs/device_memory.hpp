#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <span>

#include <verbena/verbs/handle.hpp>

namespace verbena {

namespace detail {
struct DeviceMemoryState;
}

/// Memory on the NIC itself, which peers reach without crossing PCIe. Requests use it through
/// `ProtectionDomain::register_memory`, and the CPU through the copies below, whose offsets and
/// lengths must be multiples of four.
///
/// Thread safety: any call from any thread.
class DeviceMemory : public detail::Handle<ibv_dm, detail::DeviceMemoryState> {
 public:
  using Handle::Handle;

  std::size_t size_bytes() const noexcept;

  void copy_in(std::size_t offset_bytes, std::span<const std::byte> from) const;
  void copy_out(std::size_t offset_bytes, std::span<std::byte> into) const;
};

}  // namespace verbena
