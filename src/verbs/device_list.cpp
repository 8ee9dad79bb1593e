// The one place that knows of two kinds of device.

#include "verbs/device_list.hpp"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include <array>

#include "os/unique_fd.hpp"
#include "shm/device.hpp"
#include "verbs/failure.hpp"

namespace verbena {
namespace {

void* map_pages(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  // Huge pages spare the NIC's translation cache. Without DONTFORK, older kernels let a fork
  // replace the pages that the NIC has pinned. Both are only advice.
  madvise(memory, bytes, MADV_HUGEPAGE);
  madvise(memory, bytes, MADV_DONTFORK);
  return memory;
}

void unmap_pages(void* memory, std::size_t bytes) { munmap(memory, bytes); }

/// libibverbs reports a lack of descriptors as a lack of devices.
void require_spare_descriptors() {
  std::array<os::UniqueFd, 3> spares;
  for (os::UniqueFd& spare : spares) {
    spare = os::UniqueFd(eventfd(0, EFD_CLOEXEC));
    if (!spare && (errno == EMFILE || errno == ENFILE)) {
      detail::fail(errno_code(errno), "listing the devices", {});
    }
  }
}

constexpr abi::ControlTable libibverbs = {
    .get_device_guid = ibv_get_device_guid,
    .open_device = ibv_open_device,
    .close_device = ibv_close_device,
    .query_device = ibv_query_device,
    .query_gid_ex = _ibv_query_gid_ex,
    .query_pkey = ibv_query_pkey,
    .get_async_event = ibv_get_async_event,
    .ack_async_event = ibv_ack_async_event,
    .alloc_pd = ibv_alloc_pd,
    .dealloc_pd = ibv_dealloc_pd,
    .reg_mr_iova2 = ibv_reg_mr_iova2,
    .reg_dmabuf_mr = ibv_reg_dmabuf_mr,
    .rereg_mr = ibv_rereg_mr,
    .dereg_mr = ibv_dereg_mr,
    .create_comp_channel = ibv_create_comp_channel,
    .destroy_comp_channel = ibv_destroy_comp_channel,
    .create_cq = ibv_create_cq,
    .resize_cq = ibv_resize_cq,
    .destroy_cq = ibv_destroy_cq,
    .get_cq_event = ibv_get_cq_event,
    .ack_cq_events = ibv_ack_cq_events,
    .create_srq = ibv_create_srq,
    .modify_srq = ibv_modify_srq,
    .query_srq = ibv_query_srq,
    .destroy_srq = ibv_destroy_srq,
    .create_qp = ibv_create_qp,
    .qp_to_qp_ex = ibv_qp_to_qp_ex,
    .modify_qp = ibv_modify_qp,
    .query_qp = ibv_query_qp,
    .destroy_qp = ibv_destroy_qp,
    .create_ah = ibv_create_ah,
    .init_ah_from_wc = ibv_init_ah_from_wc,
    .destroy_ah = ibv_destroy_ah,
    .allocate = map_pages,
    .deallocate = unmap_pages,
    .served_by_polls = [](ibv_cq*) { return 0U; },
    .has_long_inline = [](ibv_context*) { return false; },
    .common_line = [](ibv_qp*) -> abi::CommonLine* { return nullptr; },
};

}  // namespace

std::vector<Device> devices() {
  require_spare_descriptors();
  std::vector<Device> found;
  // Null where the kernel has no RDMA support, which is the same as having no device.
  if (ibv_device** first = ibv_get_device_list(nullptr)) {
    const std::shared_ptr<ibv_device*> list(first, ibv_free_device_list);
    for (ibv_device** entry = first; *entry != nullptr; ++entry) {
      // Under `verbena run`, libibverbs seems to list the embedded devices too.
      if (!shm::owns(*entry)) found.emplace_back(std::shared_ptr<ibv_device>(list, *entry));
    }
  }
  for (ibv_device* device : shm::devices()) {
    found.emplace_back(std::shared_ptr<ibv_device>(std::shared_ptr<void>(), device));
  }
  return found;
}

bool Device::is_embedded() const noexcept { return shm::owns(native()); }

const abi::ControlTable& detail::control_table(const Device& device) noexcept {
  return device.is_embedded() ? shm::control_table() : libibverbs;
}

std::string detail::take_shortage(int error) {
  shm::Shortage shortage = shm::take_shortage();
  return shortage.error == error ? std::move(shortage.what) : std::string();
}

Fabric detail::fabric_of(const Device& device) noexcept {
  if (!device.is_embedded()) return Fabric::network;
  return device.name() == "shm0" ? Fabric::shared_memory : Fabric::imitation;
}

}  // namespace verbena
