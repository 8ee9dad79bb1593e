// Memory that the CPU cannot reach: on the NIC, or behind a dma-buf.

#include <fcntl.h>

#include <format>

#include <verbena/verbs/device_memory.hpp>

#include "os/unique_fd.hpp"
#include "verbs/region_state.hpp"

namespace verbena {

struct detail::DeviceMemoryState {
  Context context;
  std::size_t bytes;
  Owned<ibv_dm> native;
};

namespace {

/// NICs move their memory to and from the CPU in words of this size.
constexpr std::size_t device_word_bytes = 4;

void check_copy(const DeviceMemory& memory, std::size_t offset, std::size_t bytes) {
  if (!detail::fits(offset, bytes, memory.size_bytes())) {
    detail::throw_out_of_range("device memory", offset, bytes, memory.size_bytes());
  }
  if ((offset | bytes) % device_word_bytes != 0) {
    detail::fail(Errc::invalid_argument, "copying device memory",
                 std::format("offset {} and length {} must be multiples of {}", offset, bytes,
                             device_word_bytes));
  }
}

}  // namespace

DeviceMemory Context::allocate_device_memory(std::size_t bytes) const {
  constexpr std::string_view allocating = "allocating device memory";
  require(Feature::device_memory);
  if (bytes == 0 || bytes > extended_attributes().max_dm_size) {
    detail::fail(Errc::invalid_argument, allocating,
                 std::format("{} bytes were asked for, and {} has from 1 to {}", bytes,
                             device().name(), extended_attributes().max_dm_size));
  }
  ibv_alloc_dm_attr attributes{
      .length = (bytes + device_word_bytes - 1) / device_word_bytes * device_word_bytes,
      .log_align_req = 3};  // For atomics.
  auto memory = detail::make_handle<DeviceMemory>(std::make_shared<detail::DeviceMemoryState>(
      share(), attributes.length,
      detail::own(ibv_alloc_dm(native(), &attributes), ibv_free_dm, allocating, *this)));
  memory.copy_in(0, Bytes(memory.size_bytes()));
  return memory;
}

std::size_t DeviceMemory::size_bytes() const noexcept { return state()->bytes; }

void DeviceMemory::copy_in(std::size_t offset_bytes, std::span<const std::byte> from) const {
  check_copy(*this, offset_bytes, from.size());
  if (from.empty()) return;
  detail::check(ibv_memcpy_to_dm(native(), offset_bytes, from.data(), from.size()),
                "copying to device memory", state()->context);
}

void DeviceMemory::copy_out(std::size_t offset_bytes, std::span<std::byte> into) const {
  check_copy(*this, offset_bytes, into.size());
  if (into.empty()) return;
  detail::check(ibv_memcpy_from_dm(into.data(), native(), offset_bytes, into.size()),
                "copying from device memory", state()->context);
}

OpaqueRegion ProtectionDomain::register_memory(const DeviceMemory& memory,
                                               const RegionOptions& options) const {
  detail::check_same_context(memory, context(), "registering memory", "the device memory");
  const std::size_t bytes = memory.size_bytes();
  auto region = detail::make_region_state();
  region->cpu_readable = false;
  region->memory = memory.state();
  region->registrar = [domain = native(), dm = memory.native(), bytes](unsigned access) {
    return ibv_reg_dm_mr(domain, dm, 0, bytes, access | IBV_ACCESS_ZERO_BASED);
  };
  return OpaqueRegion(detail::make_registration(*this, std::move(region), 0, bytes,
                                                detail::access_flags(context(), options, true)));
}

OpaqueRegion ProtectionDomain::register_dmabuf(int fd, std::uint64_t offset_bytes,
                                               std::size_t bytes,
                                               const RegionOptions& options) const {
  context().require(Feature::dmabuf);
  // `revoke` registers it again, so the region needs a descriptor of its own.
  const auto file = std::make_shared<os::UniqueFd>(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!*file) detail::fail_call(errno, "registering a dma-buf", "fcntl");
  auto region = detail::make_region_state();
  region->cpu_readable = false;
  // The address must lie as far into its page as the offset does, so the offset serves as both.
  region->registrar = [=, call = detail::calls(context()).reg_dmabuf_mr,
                       domain = native()](unsigned access) {
    return call(domain, offset_bytes, bytes, offset_bytes, file->get(), static_cast<int>(access));
  };
  return OpaqueRegion(detail::make_registration(*this, std::move(region), offset_bytes, bytes,
                                                detail::access_flags(context(), options, true)));
}

}  // namespace verbena
