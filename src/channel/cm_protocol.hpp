#pragma once

// Authentication in rdma_cm's private data, of which a request has only 56 bytes. It takes two
// requests, so that no queue pair is ever made for a stranger:
//
//     client                                listener
//     request: hello               ->
//                                  <-       reject: challenge, a ticket and its hello
//     request: proof, the ticket and sealed terms  ->
//                                  <-       accept: proof, sealed terms

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include <verbena/channel/endpoint.hpp>

#include "channel/farewell.hpp"
#include "net/cipher.hpp"
#include "net/cm.hpp"

namespace verbena::detail {

inline constexpr const char* cm_purpose = "channel 1 over rdma_cm";

/// The first four bytes of the private data: "VBC" and a letter.
enum class CmMessage : std::uint32_t {
  none = 0,
  hello = 0x56424348,
  challenge = 0x56424343,
  proof = 0x56424350,
  wrong_secret = 0x56424357,
  /// The listener has forgotten the ticket: start again.
  stale = 0x56424353,
  /// With the cause, as text.
  refusal = 0x56424352,
};

using CmTicket = std::uint64_t;

inline CmMessage take_kind(ByteReader& in) {
  return in.rest().size() < sizeof(CmMessage) ? CmMessage::none : in.get<CmMessage>();
}

/// What a `ChannelEndpoint` holds beyond what rdma_cm itself tells the peer.
struct CmTerms {
  static constexpr std::size_t sealed_bytes = 17 + net::Cipher::tag_bytes;

  RemoteSpan<std::uint64_t> farewell;
  std::uint32_t max_message_bytes = 0;
  /// rdma_cm gives both sides the client's, even where the listener's port has less.
  Mtu mtu = Mtu::bytes_256;

  static Bytes seal(net::Cipher& cipher, const ChannelEndpoint& own) {
    Bytes sealed;
    cipher.seal(ByteWriter()
                    .put(own.farewell.address())
                    .put(own.farewell.rkey())
                    .put(own.queue_pair.max_message_bytes)
                    .put(own.queue_pair.mtu)
                    .bytes(),
                sealed);
    return sealed;
  }

  /// Empty unless the other side has the secret.
  static std::optional<CmTerms> open(net::Cipher& cipher, ByteReader& in) {
    const std::optional<Bytes> plain = cipher.open(in.get_bytes(sealed_bytes));
    if (!plain) return std::nullopt;
    ByteReader fields(*plain);
    const CmTerms terms{{fields.get<std::uint64_t>(), Farewell::words, fields.get<std::uint32_t>()},
                        fields.get<std::uint32_t>(),
                        fields.get<Mtu>()};
    if (terms.max_message_bytes == 0 || terms.mtu < Mtu::bytes_256 || terms.mtu > Mtu::bytes_4096) {
      throw Error(
          Errc::protocol_violation,
          {.operation = "handshake", .cause = "the peer's MTU or message limit is not valid"});
    }
    return terms;
  }
};

/// The most that both sides allow. A foreign peer knows only rdma_cm's figure, which must then
/// stand.
inline Mtu agreed_mtu(const QueuePairBase& qp, const std::optional<CmTerms>& terms) {
  return terms ? std::min(qp.endpoint().mtu, terms->mtu) : Mtu::bytes_4096;
}

/// With no terms, the peer is foreign.
inline ChannelEndpoint cm_endpoint(Endpoint remote, const std::optional<CmTerms>& terms) {
  if (!terms) return {remote};
  remote.allows_writes = true;
  remote.max_message_bytes = terms->max_message_bytes;
  return {remote, terms->farewell};
}

/// `data` must outlive the result.
inline rdma_conn_param cm_parameters(const QueuePairBase& qp, const QueuePairOptions& options,
                                     const Bytes& data) {
  return {.private_data = data.data(),
          .private_data_len = static_cast<std::uint8_t>(data.size()),
          .responder_resources = qp.endpoint().read_depth,
          .initiator_depth = qp.endpoint().read_depth,
          .flow_control = 1,
          .retry_count = options.retries,
          .rnr_retry_count = options.rnr_retries,
          .qp_num = qp.number()};
}

}  // namespace verbena::detail
