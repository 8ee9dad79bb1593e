#include <endian.h>

#include <cstring>

#include <verbena/verbs/flow.hpp>

#include "verbs/qp_attributes.hpp"
#include "verbs/state.hpp"

namespace verbena::detail {

struct FlowState {
  std::shared_ptr<QueuePairState> qp;
  Owned<ibv_flow> native;
};

namespace {

constexpr std::string_view attaching = "attaching a flow rule";

/// libibverbs reads the layers one after another, from the end of the header.
struct NativeRule {
  ibv_flow_attr header;
  ibv_flow_spec_eth ethernet;
  ibv_flow_spec_ipv4 ip;
  ibv_flow_spec_tcp_udp ports;
};
static_assert(sizeof(NativeRule) == sizeof(ibv_flow_attr) + sizeof(ibv_flow_spec_eth) +
                                        sizeof(ibv_flow_spec_ipv4) + sizeof(ibv_flow_spec_tcp_udp));

/// Stores `wanted`, if there is one, in network byte order and with a mask of all ones.
template <class Wanted, class Field>
void match(const std::optional<Wanted>& wanted, Field& value, Field& mask) {
  static_assert(sizeof(Wanted) == sizeof(Field));
  if (!wanted) return;
  std::memcpy(&value, serialize(*wanted).data(), sizeof value);
  std::memset(&mask, 0xff, sizeof mask);
}

NativeRule encode_rule(const FlowRule& rule, std::uint8_t port) {
  constexpr std::uint16_t vlan_id_bits = 0x0fff;
  constexpr std::uint16_t ether_type_ipv4 = 0x0800;
  check_at_most(attaching, "vlan_id", rule.vlan_id.value_or(0), vlan_id_bits, "the protocol");
  if ((rule.source_port || rule.destination_port) && !rule.protocol) {
    fail(Errc::invalid_argument, attaching, "it has a port but no protocol");
  }
  const bool has_ip = rule.protocol || rule.source_ip || rule.destination_ip;
  if (has_ip && rule.ether_type.value_or(ether_type_ipv4) != ether_type_ipv4) {
    fail(Errc::invalid_argument, attaching, "it has IPv4 fields, and another ether_type");
  }

  NativeRule native{
      .header = {.type = IBV_FLOW_ATTR_NORMAL, .priority = rule.priority, .port = port},
      .ethernet = {IBV_FLOW_SPEC_ETH, sizeof native.ethernet},
      .ip = {IBV_FLOW_SPEC_IPV4, sizeof native.ip},
      .ports = {rule.protocol == FlowRule::Protocol::tcp ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP,
                sizeof native.ports}};
  auto& [header, ethernet, ip, ports] = native;
  match(rule.destination_mac, ethernet.val.dst_mac, ethernet.mask.dst_mac);
  match(rule.source_mac, ethernet.val.src_mac, ethernet.mask.src_mac);
  match(has_ip ? ether_type_ipv4 : rule.ether_type, ethernet.val.ether_type,
        ethernet.mask.ether_type);
  match(rule.vlan_id, ethernet.val.vlan_tag, ethernet.mask.vlan_tag);
  ethernet.mask.vlan_tag &= htobe16(vlan_id_bits);
  match(rule.source_ip, ip.val.src_ip, ip.mask.src_ip);
  match(rule.destination_ip, ip.val.dst_ip, ip.mask.dst_ip);
  match(rule.source_port, ports.val.src_port, ports.mask.src_port);
  match(rule.destination_port, ports.val.dst_port, ports.mask.dst_port);

  header.num_of_specs = static_cast<std::uint8_t>(1 + has_ip + rule.protocol.has_value());
  header.size =
      static_cast<std::uint16_t>(sizeof header + sizeof ethernet + (has_ip ? sizeof ip : 0) +
                                 (rule.protocol ? sizeof ports : 0));
  return native;
}

}  // namespace

Flow QueuePairBase::attach(const FlowRule& rule) const {
  NativeRule encoded = encode_rule(rule, state()->port.number);
  return make_handle<Flow>(std::make_shared<FlowState>(
      state(),
      own(ibv_create_flow(native(), &encoded.header), ibv_destroy_flow, attaching, context())));
}

}  // namespace verbena::detail
