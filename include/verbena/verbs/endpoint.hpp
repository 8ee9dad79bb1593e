#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <verbena/verbs/port.hpp>
#include <verbena/verbs/qp_type.hpp>
#include <verbena/verbs/serialize.hpp>

namespace verbena {

/// Which queue pairs an endpoint can reach. The numbers are stored in serialized endpoints.
enum class Fabric : std::uint8_t {
  /// Another program's endpoint, filled in by hand. The handshake takes it on trust.
  unknown = 0,
  /// InfiniBand, RoCE or iWARP.
  network = 1,
  /// `shm0`, whose GID is the same exactly for the processes that can reach each other.
  shared_memory = 2,
  /// The embedded device under another name, in a test.
  imitation = 3,
};

/// All that a peer needs to connect to a queue pair. It grants access to memory, so send it only
/// to peers that you trust. For a peer not written with Verbena, fill in what it tells you.
struct Endpoint {
  static constexpr std::size_t serialized_bytes = 54;

  QpType type = QpType::rc;
  std::uint32_t qp_number = 0;
  std::uint32_t psn = 0;  ///< Of the first packet that it sends.
  std::uint16_t lid = 0;
  Gid gid;
  std::uint8_t gid_index = 0;  ///< For messages only.
  Mtu mtu = Mtu::bytes_1024;
  std::uint8_t read_depth = 1;  ///< Reads and atomics in flight, in each direction.
  std::uint32_t max_message_bytes = 1U << 30;
  std::uint32_t key = 0;  ///< A UD queue pair's Q_Key, or a DC target's access key.
  /// The queue pair accepts writes, so one of no bytes is a harmless probe.
  bool allows_writes = false;
  Fabric fabric = Fabric::unknown;
  /// With `gid_type`, ignored where the fabric is unknown.
  LinkLayer link_layer = LinkLayer::infiniband;
  GidType gid_type = GidType::infiniband;

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

/// For messages: "queue pair 17 at GID 3 (192.0.2.1)".
std::string to_string(const Endpoint& endpoint);

template <>
struct Codec<Endpoint> {
  static void encode(ByteWriter& out, const Endpoint& endpoint);
  static Endpoint decode(ByteReader& in);
};

}  // namespace verbena
