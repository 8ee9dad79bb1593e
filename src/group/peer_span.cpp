#include <verbena/group/peer_span.hpp>

namespace verbena::detail {
namespace {

constexpr RecordFormat peer_format{
    .name = "peer's span",
    .kind = 'P',
    .version = 1,
    .total_bytes = PeerBytes::serialized_bytes - RemoteBytes::serialized_bytes};

}  // namespace

void encode_peer(ByteWriter& out, Rank peer) {
  peer_format.seal(out, ByteWriter().put<std::uint64_t>(peer));
}

Rank decode_peer(ByteReader& in) { return peer_format.unseal(in).get<std::uint64_t>(); }

}  // namespace verbena::detail
