#include "verbs/reachability.hpp"

#include <format>

#include <verbena/error.hpp>

namespace verbena::detail {
namespace {

QpType counterpart(QpType type) {
  switch (type) {
    case QpType::xrc_initiator:
      return QpType::xrc_target;
    case QpType::xrc_target:
      return QpType::xrc_initiator;
    case QpType::dc_initiator:
      return QpType::dc_target;
    default:
      return type;
  }
}

std::string_view family(const Gid& gid) { return gid.is_ipv4() ? "IPv4" : "IPv6"; }

}  // namespace

void check_reachable(std::string_view operation, const Endpoint& local, const Endpoint& remote) {
  const auto refuse = [&](Errc code, std::string cause, std::string_view remedy = {}) {
    throw Error(code,
                {std::string(operation), to_string(remote), std::move(cause), std::string(remedy)});
  };
  constexpr std::string_view choose_device =
      "Choose devices that share a fabric with VERBENA_DEVICE; `verbena devices` lists them.";
  constexpr std::string_view choose_gid =
      "Choose GIDs of one kind with VERBENA_GID_INDEX; `verbena devices` lists them.";

  if (remote.type != counterpart(local.type)) {
    refuse(Errc::invalid_argument,
           std::format("its type is {}, and this side needs {}", to_string(remote.type),
                       to_string(counterpart(local.type))));
  }
  if (remote.qp_number == 0 || (remote.lid == 0 && remote.gid.is_zero())) {
    refuse(Errc::invalid_argument, "its endpoint has no queue pair number, or no address");
  }
  if (local.link_layer == LinkLayer::ethernet && remote.gid.is_zero()) {
    refuse(Errc::unreachable, "its endpoint has no GID, and Ethernet needs one", choose_gid);
  }

  const bool known = remote.fabric != Fabric::unknown;
  const bool networked = local.fabric == Fabric::network;
  if (known && networked != (remote.fabric == Fabric::network)) {
    refuse(Errc::unreachable,
           networked ? "it uses the shared-memory device shm0, and this side a network device"
                     : "it uses a network device, and this side the shared-memory device shm0",
           choose_device);
  }
  if (local.fabric == Fabric::shared_memory && remote.fabric == Fabric::shared_memory &&
      local.gid != remote.gid) {
    refuse(Errc::unreachable,
           "shm0 joins only processes of one user, host and network namespace, and the peer is "
           "on another host or otherwise apart",
           "Between hosts use InfiniBand or RoCE. Soft-RoCE works on any Ethernet interface: "
           "`rdma link add rxe0 type rxe netdev eth0`.");
  }
  if (known && networked && local.link_layer != remote.link_layer) {
    refuse(Errc::unreachable,
           std::format("its port is {}, and this side's {}", to_string(remote.link_layer),
                       to_string(local.link_layer)),
           choose_device);
  }

  if (local.link_layer != LinkLayer::ethernet) return;
  if (known && remote.link_layer != LinkLayer::ethernet) return;
  if (known && local.gid_type != remote.gid_type) {
    refuse(Errc::unreachable,
           std::format("its GID is {}, and this side's {}", to_string(remote.gid_type),
                       to_string(local.gid_type)),
           choose_gid);
  }
  if (local.gid_type == GidType::roce_v2 && local.gid.is_ipv4() != remote.gid.is_ipv4()) {
    refuse(Errc::unreachable,
           std::format("its GID is {}, and this side's {} ({})", family(remote.gid),
                       family(local.gid), to_string(local.gid)),
           choose_gid);
  }
}

bool is_port_down(const Context& context) {
  try {
    return context.port().state == PortState::down;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace verbena::detail
