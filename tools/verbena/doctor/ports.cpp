#include <net/if.h>

#include <array>
#include <cstdlib>
#include <format>

#include "doctor/checks.hpp"

namespace verbena::doctor {
namespace {

/// The network interface of a RoCE address, or a placeholder for commands.
std::string interface_of(const std::optional<GidEntry>& entry) {
  std::array<char, IF_NAMESIZE> name{};
  return entry && ::if_indextoname(entry->interface_index, name.data()) ? name.data() : "INTERFACE";
}

std::string fix_for_inactive(const Context& context, const Port& port) {
  if (port.link_layer == LinkLayer::ethernet) {
    return std::format(
        "Check the cable, and run `ip link set {} up`; `rdma link` names a port's interface.",
        interface_of(best_gid(context.gids(port.number))));
  }
  if (port.state == PortState::down) return "Check the cable and the switch's port.";
  return "The link is up, but no subnet manager has configured it. Start one, such as `opensm`.";
}

void check_port(const Context& context, const Port& port, Findings& findings) {
  const std::string state =
      std::format("{} port {} is {}", context.device().name(), port.number, to_string(port.state));
  if (!port.is_active()) {
    findings.warn("port", state, fix_for_inactive(context, port));
  } else if (context.gids(port.number).empty()) {
    findings.warn("port", state + ", but has no address",
                  "Give its network interface an IP address in this network namespace.");
  } else if (reaches_other_hosts(context.device())) {
    findings.pass("port", std::format("{}: {}, {} Gb/s", state, to_string(port.link_layer),
                                      port.gigabits_per_second));
  }
}

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0';
}

std::string why_this_device(const Device& device, const std::string& asked_for) {
  if (!asked_for.empty()) return "--device names it";
  if (is_set("VERBENA_DEVICE")) return "VERBENA_DEVICE names it";
  return reaches_other_hosts(device) ? "it is the fastest active port that has an address"
                                     : "there is no other device";
}

bool is_routable(const GidEntry& entry) {
  return entry.type == GidType::roce_v2 && !entry.gid.is_link_local();
}

std::string why_this_gid(const GidEntry& entry, std::size_t entries) {
  if (is_set("VERBENA_GID_INDEX")) return "VERBENA_GID_INDEX names it";
  if (entries == 1) return "it is the only one";
  if (entry.type == GidType::infiniband) return "it is the first";
  if (!is_routable(entry)) return "no entry is RoCE v2 with a routable address";
  return entry.gid.is_ipv4() ? "it is the first that is RoCE v2 with an IPv4 address"
                             : "it is RoCE v2 with a routable IPv6 address, and none has IPv4";
}

void check_gid(const Context& context, Findings& findings) {
  const GidEntry entry = context.gid();
  const std::vector<GidEntry> table = context.gids();
  const std::string choice = std::format("index {}, {} ({}): {}", entry.index, to_string(entry.gid),
                                         to_string(entry.type), why_this_gid(entry, table.size()));
  if (entry.type == GidType::infiniband || is_routable(entry) ||
      !reaches_other_hosts(context.device())) {
    findings.pass("gid", choice);
    return;
  }
  const GidEntry best = best_gid(table).value_or(entry);
  findings.warn("gid", choice + ". Its packets cross no router",
                is_routable(best) ? std::format("Unset VERBENA_GID_INDEX to use index {}, {}.",
                                                best.index, to_string(best.gid))
                                  : std::format("Run `ip address add ADDRESS/PREFIX dev {}`.",
                                                interface_of(entry)));
}

void check_mtu(const Context& context, Findings& findings) {
  const Port port = context.port();
  const std::uint32_t active = to_bytes(port.mtu);
  const std::uint32_t most = to_bytes(static_cast<Mtu>(port.native.max_mtu));
  if (active >= most) {
    findings.pass("mtu", std::format("{} bytes, the most that the port can do", active));
    return;
  }
  constexpr std::uint32_t room_for_headers = 104;
  findings.warn(
      "mtu", std::format("{} bytes, though the port can do {}, which is faster", active, most),
      port.link_layer == LinkLayer::ethernet
          ? std::format("Run `ip link set {} mtu {}`, once every switch on the way allows as much.",
                        interface_of(context.gid()), most + room_for_headers)
          : "Raise the MTU of the switch's port, and of the partition in the subnet manager.");
}

}  // namespace

void check_ports(Findings& findings) {
  for (const Device& device : devices()) {
    try {
      const Context context = device.open();
      for (const Port& port : context.ports()) check_port(context, port, findings);
    } catch (const Error& error) {
      if (error.code() == Errc::invalid_argument) return;  // A setting: `check_choice` names it.
      findings.warn("port", summary_of(error),
                    error.remedy().empty() ? "See what `dmesg` says of it." : error.remedy());
    }
  }
}

Context check_choice(const std::string& device, Findings& findings) {
  Context context = open(device);
  findings.pass("device",
                std::format("{}: {}", context.name(), why_this_device(context.device(), device)));
  check_gid(context, findings);
  check_mtu(context, findings);
  return context;
}

}  // namespace verbena::doctor
