#include <algorithm>
#include <cerrno>
#include <map>

#include <verbena/channel/prepared_channel.hpp>

#include "channel/cm_protocol.hpp"
#include "channel/setup.hpp"

namespace verbena::detail {
namespace {

constexpr int cm_backlog = 1024;

/// InfiniBand's rejections carry 148 bytes.
constexpr std::size_t longest_refusal = 128;

/// It needs no timer: rdma_cm reports a client that does not answer, and a challenge is only
/// memory.
class CmIncoming final : public Incoming {
 public:
  CmIncoming(const ProtectionDomain& pd, const Address& address, const ListenOptions& options)
      : pd_(pd.share()), options_(options), address_(address), listening_(cm_) {
    options_.secret = secret_for(options.setup, options.secret);
    listen();
  }

  std::optional<Channel> try_accept() override {
    const std::optional<net::CmEvent> event = cm_.next();
    if (!event) return std::nullopt;
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      take_request(*event);
      return std::nullopt;
    }
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && event->id == listening_.native()) {
      throw net::socket_error(ENODEV, "accept on " + to_string(address_));
    }
    auto guest = guests_.extract(event->id);
    if (guest.empty()) return std::nullopt;
    auto& [id, channel] = guest.mapped();
    if (event->type != RDMA_CM_EVENT_ESTABLISHED) {
      channel.abort();
      note(*id, Error(Errc::peer_lost, {.cause = ::rdma_event_str(event->type)}));
      return std::nullopt;
    }
    id->park();
    channel.assume_peer_ready();
    return std::move(channel);
  }

  int descriptor() const noexcept override { return cm_.descriptor(); }
  const Address& address() const noexcept override { return address_; }
  net::Refusals refusals() const override { return refusals_; }

 private:
  /// Accepted, and not yet confirmed by the client.
  struct Guest {
    std::shared_ptr<net::CmId> id;
    Channel channel;
  };

  struct Challenge {
    std::unique_ptr<net::Cipher> cipher;
    Deadline due;
  };

  void listen() {
    rdma_cm_id* const id = listening_.native();
    int only_this_family = 1;
    ::rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only_this_family,
                      sizeof only_this_family);
    listening_.set_traffic_class(pd_.context(), options_.channel.queue_pair.route);
    int result = -1;
    for (net::SocketAddress& local : net::resolve(address_)) {
      result = ::rdma_bind_addr(id, local.get());
      if (result == 0) break;
    }
    const int error = result != 0 || ::rdma_listen(id, cm_backlog) != 0 ? errno : 0;
    const std::string operation = "listen on " + to_string(address_);
    if (error == ENODEV) {
      throw Error(Errc::no_device, {.operation = operation,
                                    .cause = "no RDMA device has that address",
                                    .remedy = "Give an IP address of the RDMA device."});
    }
    if (error != 0) throw net::socket_error(error, operation);
    address_.port = be16toh(::rdma_get_src_port(id));
  }

  void take_request(const net::CmEvent& request) {
    const auto id = std::make_shared<net::CmId>(cm_, request.id);
    bool is_own_failure = false;
    try {
      id->expect_device(pd_.context(), id->peer());
      std::unique_ptr<net::Cipher> cipher;
      std::optional<CmTerms> terms;
      if (options_.secret) {
        terms = authenticate(*id, request.data, *options_.secret, cipher);
        if (!terms) return;
      }
      is_own_failure = true;
      PreparedChannel prepared(pd_, named_after(options_.channel, id->peer()));
      is_own_failure = false;
      ByteWriter proof;
      if (cipher)
        proof.put(CmMessage::proof).put_bytes(CmTerms::seal(*cipher, prepared.endpoint()));
      accept(id, request, std::move(prepared), proof.bytes(), terms);
    } catch (const Error& why) {
      note(*id, why);
      reject(*id, ByteWriter().put(CmMessage::refusal).put(why.cause().substr(0, longest_refusal)));
      if (is_own_failure) throw;
    }
  }

  /// Gives the client's terms and its cipher, or else has rejected the request.
  std::optional<CmTerms> authenticate(const net::CmId& id, const Bytes& data, const Secret& secret,
                                      std::unique_ptr<net::Cipher>& cipher) {
    ByteReader in(data);
    const CmMessage kind = take_kind(in);
    if (kind == CmMessage::hello) {
      challenge(id, in.get_bytes(net::Cipher::hello_bytes), secret);
      return std::nullopt;
    }
    if (kind != CmMessage::proof) {
      throw Error(Errc::authentication_failed,
                  {.cause = "the client did not offer to prove the secret",
                   .remedy = "For a program not written with Verbena, use "
                             "Setup::rdma_cm_unauthenticated."});
    }
    const auto found = challenges_.find(in.get<CmTicket>());
    if (found == challenges_.end() || found->second.due.expired()) {
      reject(id, ByteWriter().put(CmMessage::stale));
      return std::nullopt;
    }
    const std::optional<CmTerms> terms = CmTerms::open(*found->second.cipher, in);
    if (terms) {
      cipher = std::move(challenges_.extract(found).mapped().cipher);
    } else {
      note(id, found->second.cipher->wrong_secret({}));
      reject(id, ByteWriter().put(CmMessage::wrong_secret));
    }
    return terms;
  }

  void challenge(const net::CmId& id, std::span<const std::byte> hello, const Secret& secret) {
    auto cipher = std::make_unique<net::Cipher>(net::Role::server, secret, cm_purpose);
    cipher->agree(hello, to_string(id.peer()));
    reject(id,
           ByteWriter().put(CmMessage::challenge).put(++last_ticket_).put_bytes(cipher->hello()));
    if (!challenges_.empty() && challenges_.size() >= options_.strangers.count) {
      challenges_.erase(challenges_.begin());
    }
    challenges_[last_ticket_] = {std::move(cipher), options_.strangers.time};
  }

  void accept(const std::shared_ptr<net::CmId>& id, const net::CmEvent& request,
              PreparedChannel prepared, const Bytes& proof, const std::optional<CmTerms>& terms) {
    const QueuePairOptions& options = options_.channel.queue_pair;
    rdma_conn_param parameters = cm_parameters(prepared.queue_pair(), options, proof);
    // The request's depths are already turned round, to this side's view.
    parameters.responder_resources =
        std::min(parameters.responder_resources, request.parameters.responder_resources);
    parameters.initiator_depth =
        std::min(parameters.initiator_depth, request.parameters.initiator_depth);
    const Endpoint remote =
        id->connect(prepared.queue_pair(), options, agreed_mtu(prepared.queue_pair(), terms));
    net::check_cm(::rdma_accept(id->native(), &parameters), "accept");
    guests_[id->native()] = {id,
                             std::move(prepared).assume_connected(cm_endpoint(remote, terms), id)};
  }

  static void reject(const net::CmId& id, const ByteWriter& answer) {
    ::rdma_reject(id.native(), answer.bytes().data(),
                  static_cast<std::uint8_t>(answer.bytes().size()));
  }

  void note(const net::CmId& id, const Error& why) { refusals_.add(refusal_of(id.peer(), why)); }

  ProtectionDomain pd_;
  ListenOptions options_;
  Address address_;
  net::CmEvents cm_;
  net::CmId listening_;
  std::map<CmTicket, Challenge> challenges_;  // Oldest first.
  CmTicket last_ticket_ = 0;
  std::map<const rdma_cm_id*, Guest> guests_;
  net::Refusals refusals_;
};

}  // namespace

std::unique_ptr<Incoming> listen_by_cm(const ProtectionDomain& pd, const Address& address,
                                       const ListenOptions& options) {
  net::require_cm(pd.context());
  return std::make_unique<CmIncoming>(pd, address, options);
}

}  // namespace verbena::detail
