#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <optional>

#include <verbena/verbs/handle.hpp>

namespace verbena {

namespace detail {
struct FlowState;
}

using MacAddress = std::array<std::uint8_t, 6>;
using Ipv4Address = std::array<std::uint8_t, 4>;

/// Which Ethernet frames go to a raw packet queue pair, instead of to the kernel. A frame must
/// match every field that is set. Numbers are in host byte order.
struct FlowRule {
  enum class Protocol { udp, tcp };

  std::optional<MacAddress> destination_mac;
  std::optional<MacAddress> source_mac;
  std::optional<std::uint16_t> ether_type;
  std::optional<std::uint16_t> vlan_id;

  std::optional<Ipv4Address> source_ip;
  std::optional<Ipv4Address> destination_ip;

  /// Over IPv4. The ports need it.
  std::optional<Protocol> protocol;
  std::optional<std::uint16_t> source_port;
  std::optional<std::uint16_t> destination_port;

  /// Among rules that match a frame, the lowest wins.
  std::uint16_t priority = 0;
};

/// A rule in force. It keeps its queue pair alive, and so receiving.
class Flow : public detail::Handle<ibv_flow, detail::FlowState> {
 public:
  using Handle::Handle;
};

}  // namespace verbena
