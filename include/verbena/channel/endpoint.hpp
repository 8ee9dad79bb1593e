#pragma once

#include <cstddef>
#include <cstdint>

#include <verbena/verbs/endpoint.hpp>
#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/serialize.hpp>

namespace verbena {

/// All that a peer needs to connect to a channel. It grants access to memory, so send it only to
/// peers that you trust. A foreign peer's is just its `Endpoint`.
struct ChannelEndpoint {
  static constexpr std::size_t serialized_bytes =
      Endpoint::serialized_bytes + RemoteSpan<std::uint64_t>::serialized_bytes;

  Endpoint queue_pair;
  /// Where the peer's `close` leaves word. Empty if there is no such place.
  RemoteSpan<std::uint64_t> farewell;

  friend bool operator==(const ChannelEndpoint&, const ChannelEndpoint&) = default;
};

/// Its two parts in order, each with its own version and checksum.
template <>
struct Codec<ChannelEndpoint> {
  static void encode(ByteWriter& out, const ChannelEndpoint& endpoint) {
    out.put(endpoint.queue_pair).put(endpoint.farewell);
  }
  static ChannelEndpoint decode(ByteReader& in) {
    return {in.get<Endpoint>(), in.get<RemoteSpan<std::uint64_t>>()};
  }
};

}  // namespace verbena
