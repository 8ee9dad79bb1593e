#include "shm/objects/address.hpp"

#include <endian.h>

#include <algorithm>

namespace verbena::shm {

void vet_path(const Device& device, const ibv_ah_attr& path) {
  if (path.port_num != only_port) refuse(EINVAL, "the device has no port {}", path.port_num);
  if (path.is_global == 0 && device.settings.link_layer == IBV_LINK_LAYER_ETHERNET) {
    refuse(EINVAL, "a path on Ethernet needs `is_global` and a GID");
  }
  if (path.is_global != 0 && device.gid(path.grh.sgid_index) == nullptr) {
    refuse(EINVAL, "the GID table has no entry {}", path.grh.sgid_index);
  }
}

bool leads_to_fabric(const Device& device, const ibv_ah_attr& path) noexcept {
  return device.settings.link_layer == IBV_LINK_LAYER_ETHERNET || path.dlid == only_lid;
}

ibv_ah_attr reply_path(const Device& device, std::uint8_t port, const ibv_wc& completion,
                       const ibv_grh* grh) {
  ibv_ah_attr path{.dlid = completion.slid,
                   .sl = completion.sl,
                   .src_path_bits = completion.dlid_path_bits,
                   .port_num = port};
  if ((completion.wc_flags & IBV_WC_GRH) == 0) return path;

  // From the back, where RoCE v2 entries stand behind their v1 twins.
  const auto& gids = device.settings.gids;
  const auto own = std::find_if(gids.rbegin(), gids.rend(),
                                [&](const ibv_gid_entry& entry) { return entry.gid == grh->dgid; });
  if (own == gids.rend()) refuse(EINVAL, "the header's destination is no GID of this port");
  const std::uint32_t class_and_flow = be32toh(grh->version_tclass_flow);
  path.is_global = 1;
  path.grh = {.dgid = grh->sgid,
              .flow_label = class_and_flow & IB_GRH_FLOWLABEL_MASK,
              .sgid_index = static_cast<std::uint8_t>(own->gid_index),
              .hop_limit = grh->hop_limit,
              .traffic_class = static_cast<std::uint8_t>(class_and_flow >> 20)};
  return path;
}

ibv_grh route_header(const Device& device, const ibv_global_route& route,
                     std::uint32_t payload_bytes) noexcept {
  constexpr std::uint32_t version = 6U << 28;
  constexpr std::uint8_t transport_header_follows = 0x1b;
  constexpr std::uint32_t transport_overhead = 12 + 8 + 4;  // BTH, DETH and ICRC.
  return {.version_tclass_flow = htobe32(version | std::uint32_t{route.traffic_class} << 20 |
                                         (route.flow_label & IB_GRH_FLOWLABEL_MASK)),
          .paylen =
              htobe16(static_cast<std::uint16_t>((payload_bytes + 3) / 4 * 4 + transport_overhead)),
          .next_hdr = transport_header_follows,
          .hop_limit = route.hop_limit,
          .sgid = device.gid(route.sgid_index)->gid,
          .dgid = route.dgid};
}

AddressHandle::AddressHandle(Domain& parent, const ibv_ah_attr& attributes)
    : ibv_ah{.context = parent.context, .pd = &parent},
      Resource(parent.context),
      domain(&parent),
      path(attributes) {
  vet_path(owner().device, path);
}

}  // namespace verbena::shm
