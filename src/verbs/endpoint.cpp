#include <format>

#include <verbena/verbs/endpoint.hpp>

namespace verbena {
namespace {

constexpr detail::RecordFormat endpoint_format{"endpoint", 'E', 1, Endpoint::serialized_bytes};

/// Visits the fields in their stored order.
template <class AnyEndpoint>
void for_each_field(AnyEndpoint& e, auto visit) {
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  each(e.type, e.qp_number, e.psn, e.lid, e.gid, e.gid_index, e.mtu, e.read_depth,
       e.max_message_bytes, e.key, e.allows_writes, e.fabric, e.link_layer, e.gid_type);
}

template <class Field>
void check_range(std::string_view name, Field value, Field least, Field most) {
  if (value < least || value > most) {
    endpoint_format.refuse(
        std::format("its {} is {}, which is not valid", name, static_cast<std::uint32_t>(value)));
  }
}

}  // namespace

void Codec<Endpoint>::encode(ByteWriter& out, const Endpoint& endpoint) {
  ByteWriter fields;
  for_each_field(endpoint, [&](const auto& field) { fields.put(field); });
  endpoint_format.seal(out, fields);
}

Endpoint Codec<Endpoint>::decode(ByteReader& in) {
  ByteReader fields = endpoint_format.unseal(in);
  Endpoint endpoint;
  for_each_field(endpoint, [&]<class Field>(Field& field) { field = fields.get<Field>(); });
  check_range("type", endpoint.type, QpType::rc, QpType::driver);
  check_range("queue pair number", endpoint.qp_number, 0U, 0xffffffU);
  check_range("sequence number", endpoint.psn, 0U, 0xffffffU);
  check_range("MTU", endpoint.mtu, Mtu::bytes_256, Mtu::bytes_4096);
  check_range("largest message", endpoint.max_message_bytes, 1U, ~0U);
  check_range("fabric", endpoint.fabric, Fabric::unknown, Fabric::imitation);
  check_range("link layer", endpoint.link_layer, LinkLayer::infiniband, LinkLayer::ethernet);
  check_range("GID type", endpoint.gid_type, GidType::infiniband, GidType::roce_v2);
  return endpoint;
}

std::string to_string(const Endpoint& endpoint) {
  return std::format("queue pair {} at {}GID {} ({})", endpoint.qp_number,
                     endpoint.lid != 0 ? std::format("LID {}, ", endpoint.lid) : "",
                     endpoint.gid_index, to_string(endpoint.gid));
}

std::string_view to_string(QpType type) noexcept {
  switch (type) {
    case QpType::rc:
      return "RC";
    case QpType::uc:
      return "UC";
    case QpType::ud:
      return "UD";
    case QpType::xrc_initiator:
      return "XRC initiator";
    case QpType::xrc_target:
      return "XRC target";
    case QpType::raw_packet:
      return "raw packet";
    case QpType::dc_initiator:
      return "DC initiator";
    case QpType::dc_target:
      return "DC target";
    case QpType::driver:
      return "driver";
  }
  return "unknown";
}

}  // namespace verbena
