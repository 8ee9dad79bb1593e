#include <cerrno>
#include <span>

#include <verbena/channel/prepared_channel.hpp>

#include "channel/cm_protocol.hpp"
#include "channel/setup.hpp"
#include "net/backoff.hpp"
#include "net/event_set.hpp"
#include "net/lookup.hpp"

namespace verbena::detail {
namespace {

constexpr int resolve_timeout_ms = 2000;

/// Each request has an id of its own, which resolves the address and the route before it connects.
class CmOutgoing final : public Outgoing {
 public:
  CmOutgoing(const ProtectionDomain& pd, const Address& address, const ConnectOptions& options)
      : context_(pd.context().share()),
        address_(address),
        options_(options),
        prepared_(pd, named_after(options.channel, address)) {
    options_.secret = secret_for(options.setup, options.secret);
    events_.watch(cm_.descriptor(), 0);
    start_over(std::chrono::seconds(0));
  }

  std::optional<Channel> try_finish() override {
    if (!id_ && start_at_.expired()) resolve_address();
    while (id_) {
      const std::optional<net::CmEvent> event = cm_.next();
      if (!event) break;
      if (auto channel = handle(*event)) return channel;
    }
    return std::nullopt;
  }

  int descriptor() const noexcept override { return events_.descriptor(); }

  Error timeout_error() const override {
    if (!last_failure_) return unaccepted_error(address_);
    return failure(Errc::timeout,
                   "nobody answered by the deadline (" + last_failure_->cause() + ")",
                   last_failure_->remedy());
  }

 private:
  void start_over(Deadline when) {
    request_.clear();
    if (options_.secret) {
      cipher_.emplace(net::Role::client, *options_.secret, cm_purpose);
      request_ = ByteWriter().put(CmMessage::hello).put_bytes(cipher_->hello()).bytes();
    }
    has_proved_ = false;
    request_at(when);
  }

  void request_at(Deadline when) {
    id_.reset();
    events_.set_alarm(start_at_ = when);
  }

  void resolve_address() {
    events_.set_alarm(Deadline::never());
    try {
      candidates_ = lookup_.try_get();
    } catch (const Error& unknown) {
      return attempt_failed(unknown);
    }
    if (candidates_.empty()) return;
    id_ = std::make_shared<net::CmId>(cm_);
    id_->set_traffic_class(context_, options_.channel.queue_pair.route);
    if (::rdma_resolve_addr(id_->native(), nullptr, candidates_[candidate_].get(),
                            resolve_timeout_ms) != 0) {
      attempt_failed(no_route(errno));
    }
  }

  std::optional<Channel> handle(const net::CmEvent& event) {
    switch (event.type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        id_->expect_device(context_, address_);
        check(::rdma_resolve_route(id_->native(), resolve_timeout_ms));
        break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED: {
        rdma_conn_param parameters =
            cm_parameters(prepared_.queue_pair(), options_.channel.queue_pair, request_);
        check(::rdma_connect(id_->native(), &parameters));
        break;
      }
      case RDMA_CM_EVENT_CONNECT_RESPONSE:  // InfiniBand and RoCE.
      case RDMA_CM_EVENT_ESTABLISHED:       // iWARP.
        return establish(event);
      case RDMA_CM_EVENT_REJECTED:
        take_rejection(event.data);
        break;
      default:
        attempt_failed(no_route(event.status < 0 ? -event.status : EHOSTUNREACH));
    }
    return std::nullopt;
  }

  void take_rejection(const Bytes& data) {
    ByteReader in(data);
    const CmMessage kind = take_kind(in);
    if (kind == CmMessage::refusal) {
      throw failure(Errc::unreachable, "the listener says: " + in.get<std::string>());
    }
    if (cipher_ && kind == CmMessage::challenge && !has_proved_) {
      const auto ticket = in.get<CmTicket>();
      cipher_->agree(in.get_bytes(net::Cipher::hello_bytes), to_string(address_));
      request_ = ByteWriter()
                     .put(CmMessage::proof)
                     .put(ticket)
                     .put_bytes(CmTerms::seal(*cipher_, prepared_.endpoint()))
                     .bytes();
      has_proved_ = true;
      request_at(std::chrono::seconds(0));
    } else if (cipher_ && kind == CmMessage::wrong_secret) {
      throw cipher_->wrong_secret(to_string(address_));
    } else if (kind == CmMessage::stale) {
      start_over(backoff_.next());
    } else {
      attempt_failed(net::socket_error(ECONNREFUSED, "connect", to_string(address_)));
    }
  }

  Channel establish(const net::CmEvent& event) {
    std::optional<CmTerms> terms;
    if (cipher_) {
      ByteReader in(event.data);
      if (!has_proved_ || take_kind(in) != CmMessage::proof) {
        throw failure(
            Errc::authentication_failed, "it accepted without proving the secret",
            "For a program not written with Verbena, use Setup::rdma_cm_unauthenticated.");
      }
      terms = CmTerms::open(*cipher_, in);
      if (!terms) throw cipher_->wrong_secret(to_string(address_));
    }
    Endpoint remote = prepared_.queue_pair().endpoint();
    if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
      remote = id_->connect(prepared_.queue_pair(), options_.channel.queue_pair,
                            agreed_mtu(prepared_.queue_pair(), terms));
      check(::rdma_establish(id_->native()));
    } else {
      remote = {.mtu = remote.mtu, .read_depth = remote.read_depth};
    }
    id_->park();
    Channel channel =
        std::move(prepared_).assume_connected(cm_endpoint(remote, terms), std::move(id_));
    channel.assume_peer_ready();
    start_at_ = Deadline::never();
    return channel;
  }

  void attempt_failed(const Error& why) {
    last_failure_ = why;
    if (++candidate_ < candidates_.size()) return start_over(std::chrono::seconds(0));
    candidate_ = 0;
    if (options_.if_absent == IfAbsent::fail) throw Error(why);
    start_over(backoff_.next());
  }

  void check(int result) const { net::check_cm(result, "connect", to_string(address_)); }

  Error no_route(int error) const {
    return failure(Errc::unreachable, "rdma_cm found no way there: " + errno_code(error).message(),
                   "Give an IP address of the peer's RDMA device.");
  }

  Error failure(Errc code, std::string cause, std::string remedy = {}) const {
    return {code, {"connect", to_string(address_), std::move(cause), std::move(remedy)}};
  }

  Context context_;
  Address address_;
  ConnectOptions options_;
  PreparedChannel prepared_;
  std::span<net::SocketAddress> candidates_;
  std::size_t candidate_ = 0;
  net::CmEvents cm_;
  net::EventSet events_;
  net::Lookup lookup_{address_, events_};
  std::shared_ptr<net::CmId> id_;
  Deadline start_at_;
  net::Backoff backoff_;
  std::optional<net::Cipher> cipher_;
  Bytes request_;
  bool has_proved_ = false;
  std::optional<Error> last_failure_;
};

}  // namespace

std::unique_ptr<Outgoing> connect_by_cm(const ProtectionDomain& pd, const Address& address,
                                        const ConnectOptions& options) {
  net::require_cm(pd.context());
  return std::make_unique<CmOutgoing>(pd, address, options);
}

}  // namespace verbena::detail
