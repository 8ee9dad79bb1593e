// What a device says about itself.

#include <endian.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <string>

#include "abi/wide_atomic.hpp"
#include "shm/objects/context.hpp"

namespace verbena::shm {
namespace {

/// The second bit of its first byte marks an identifier that the IEEE gives to no vendor.
constexpr std::uint32_t unassigned_vendor = 0x025642;

/// Equal for processes that find each other's sockets: same boot, network namespace and user.
std::uint64_t fabric_identity() {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  struct stat network{};
  ::stat("/proc/self/ns/net", &network);
  return std::hash<std::string>{}(std::format("{} {} {}", boot, network.st_ino, ::geteuid()));
}

std::vector<ibv_gid_entry> default_gids(std::uint8_t link_layer, std::uint64_t identity) {
  const auto entry = [](std::uint32_t index, std::uint64_t high, std::uint64_t low,
                        ibv_gid_type type) {
    return ibv_gid_entry{.gid = {.global = {htobe64(high), htobe64(low)}},
                         .gid_index = index,
                         .port_num = only_port,
                         .gid_type = type};
  };
  constexpr std::uint64_t link_local = 0xfe80ULL << 48;
  if (link_layer != IBV_LINK_LAYER_ETHERNET) {
    return {entry(0, link_local, identity, IBV_GID_TYPE_IB)};
  }
  const std::uint64_t mapped_loopback = 0xffff7f000000 | (identity & 0xffffff);
  return {entry(0, link_local, identity, IBV_GID_TYPE_ROCE_V1),
          entry(1, link_local, identity, IBV_GID_TYPE_ROCE_V2),
          entry(2, 0, mapped_loopback, IBV_GID_TYPE_ROCE_V1),
          entry(3, 0, mapped_loopback, IBV_GID_TYPE_ROCE_V2)};
}

}  // namespace

Device::Device(Settings wanted)
    : ibv_device{.node_type = wanted.transport == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA,
                 .transport_type = wanted.transport},
      settings(std::move(wanted)),
      port_state(settings.port_state) {
  const std::uint64_t identity = fabric_identity();
  // The second bit of the first byte says that no vendor assigned it.
  guid = htobe64((identity ^ std::hash<std::string>{}(settings.name)) >> 8 | 0x02ULL << 56);
  settings.name.copy(name, sizeof name - 1);
  settings.name.copy(dev_name, sizeof dev_name - 1);
  settings.sysfs_path.copy(ibdev_path, sizeof ibdev_path - 1);
  settings.max_sges = std::min(settings.max_sges, most_sges);
  if (settings.gids.empty()) settings.gids = default_gids(settings.link_layer, identity);
  for (ibv_gid_entry& entry : settings.gids) entry.port_num = only_port;
}

const ibv_gid_entry* Device::gid(std::uint32_t index) const noexcept {
  const auto entry = std::ranges::find(settings.gids, index, &ibv_gid_entry::gid_index);
  return entry != settings.gids.end() ? &*entry : nullptr;
}

std::uint32_t Device::gid_table_size() const noexcept {
  return std::max(8U, std::ranges::max(settings.gids, {}, &ibv_gid_entry::gid_index).gid_index + 1);
}

ibv_device_attr_ex Device::attributes() const noexcept {
  constexpr int plenty = 1 << 24;
  const auto depth = static_cast<int>(settings.max_queue_depth);
  const auto sges = static_cast<int>(settings.max_sges);
  const auto queue_pair_limit = static_cast<int>(settings.max_queue_pairs);
  ibv_device_attr_ex all{
      .orig_attr = {.fw_ver = "1.0.0",
                    .node_guid = guid,
                    .sys_image_guid = guid,
                    .max_mr_size = 1ULL << 46,
                    .page_size_cap = ~std::uint64_t{page_bytes - 1},
                    .vendor_id = unassigned_vendor,
                    .max_qp = queue_pair_limit,
                    .max_qp_wr = depth,
                    .device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                                        IBV_DEVICE_RC_RNR_NAK_GEN,
                    .max_sge = sges,
                    .max_sge_rd = sges,
                    .max_cq = max_completion_queues,
                    .max_cqe = most_cq_entries,
                    .max_mr = max_keys - 1,
                    .max_pd = plenty,
                    .max_qp_rd_atom = settings.max_read_depth,
                    .max_res_rd_atom = settings.max_read_depth * queue_pair_limit,
                    .max_qp_init_rd_atom = settings.max_read_depth,
                    .atomic_cap = IBV_ATOMIC_GLOB,
                    .max_ah = plenty,
                    .max_srq = indices_per_node - 1,
                    .max_srq_wr = depth,
                    .max_srq_sge = sges,
                    .max_pkeys = static_cast<std::uint16_t>(settings.pkeys.size()),
                    .phys_port_cnt = only_port},
      .phys_port_cnt_ex = only_port};
  if (settings.optional_features) {
    all.orig_attr.device_cap_flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                                      IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC;
    all.orig_attr.max_mw = max_keys - 1;
    all.completion_timestamp_mask = ~0ULL;
    all.hca_core_clock = 1'000'000;  // In kHz: a tick is a nanosecond.
    all.max_dm_size = device_memory_bytes;
    all.device_cap_flags_ex = abi::wide_atomic_capability;
  }
  all.device_cap_flags_ex |= all.orig_attr.device_cap_flags;
  return all;
}

ibv_port_attr Device::port_attributes() const noexcept {
  constexpr std::uint8_t disabled = 3;
  constexpr std::uint8_t link_up = 5;
  const ibv_port_state state = port_state;
  const bool ethernet = settings.link_layer == IBV_LINK_LAYER_ETHERNET;
  const std::uint16_t lid = ethernet ? 0 : only_lid;
  return {.state = state,
          .max_mtu = IBV_MTU_4096,
          .active_mtu = settings.mtu,
          .gid_tbl_len = static_cast<int>(gid_table_size()),
          .max_msg_sz = settings.max_message_bytes,
          .pkey_tbl_len = static_cast<std::uint16_t>(settings.pkeys.size()),
          .lid = lid,
          .sm_lid = lid,
          .max_vl_num = 1,
          .active_width = settings.active_width,
          .active_speed = settings.active_speed,
          .phys_state = state == IBV_PORT_DOWN ? disabled : link_up,
          .link_layer = settings.link_layer,
          .flags = ethernet ? std::uint8_t{IBV_QPF_GRH_REQUIRED} : std::uint8_t{0}};
}

}  // namespace verbena::shm
