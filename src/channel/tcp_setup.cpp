// Over an authenticated link, the client sends its endpoint. The listener connects to it, and
// answers with its own, or with why it cannot. The client connects, and says so with an empty
// frame. So each side knows that the other is ready before it gives the channel to its user.

#include <map>

#include <verbena/channel/prepared_channel.hpp>

#include "channel/setup.hpp"
#include "net/event_set.hpp"
#include "verbs/failure.hpp"

namespace verbena::detail {
namespace {

enum class Answer : std::uint8_t { endpoint = 0, refusal = 1 };

/// Every frame fits a socket's buffer many times over, so nobody waits for room.
net::LinkOptions link_options(const std::optional<Secret>& secret) {
  return {.secret = secret, .purpose = "channel 1", .max_frame_bytes = 4096};
}

Bytes encode_refusal(const Error& why) {
  constexpr std::size_t most = 1024;
  return ByteWriter()
      .put(Answer::refusal)
      .put(why.cause().substr(0, most))
      .put(why.remedy().substr(0, most))
      .bytes();
}

class TcpOutgoing final : public Outgoing {
 public:
  TcpOutgoing(const ProtectionDomain& pd, const Address& address, const ConnectOptions& options)
      : address_(address),
        prepared_(pd, named_after(options.channel, address)),
        dialer_(std::in_place, address, link_options(options.secret), options.if_absent) {
    events_.watch(dialer_->descriptor(), 0);
  }

  std::optional<Channel> try_finish() override {
    if (dialer_) {
      link_ = dialer_->try_finish();
      if (!link_) return std::nullopt;
      events_.forget(dialer_->descriptor());
      dialer_.reset();
      events_.watch(link_->descriptor(), 0);
      link_->post(serialize(prepared_.endpoint()));
    }
    if (!link_) return std::nullopt;
    const std::optional<Bytes> answer = link_->try_receive();
    if (!answer) return std::nullopt;

    Channel channel = std::move(prepared_).handshake(decode_answer(*answer));
    channel.assume_peer_ready();
    link_->post({});
    events_.forget(link_->descriptor());
    link_.reset();
    return channel;
  }

  int descriptor() const noexcept override { return events_.descriptor(); }

  Error timeout_error() const override {
    return dialer_ ? dialer_->timeout_error() : unaccepted_error(address_);
  }

 private:
  ChannelEndpoint decode_answer(const Bytes& answer) const {
    ByteReader in(answer);
    if (in.get<Answer>() == Answer::endpoint) return deserialize<ChannelEndpoint>(in.rest());
    throw Error(Errc::unreachable, {.operation = "connect",
                                    .peer = to_string(address_),
                                    .cause = "the listener says: " + in.get<std::string>(),
                                    .remedy = in.get<std::string>()});
  }

  Address address_;
  PreparedChannel prepared_;
  net::EventSet events_;
  std::optional<net::Dialer> dialer_;
  std::optional<net::Link> link_;
};

class TcpIncoming final : public Incoming {
 public:
  TcpIncoming(const ProtectionDomain& pd, const Address& address, const ListenOptions& options)
      : pd_(pd.share()),
        options_(options),
        acceptor_(address, link_options(options.secret), options.strangers) {
    events_.watch(acceptor_.descriptor(), acceptor_tag);
  }

  std::optional<Channel> try_accept() override {
    std::optional<Channel> channel;
    for (const std::uint64_t tag : events_.ready()) {
      if (tag == acceptor_tag) {
        admit();
      } else {
        channel = advance(tag == EventSet::alarm ? guests_.begin() : guests_.find(tag));
        if (channel) break;  // The others stay ready.
      }
    }
    events_.set_alarm(guests_.empty() ? Deadline::never() : guests_.begin()->second.due);
    return channel;
  }

  int descriptor() const noexcept override { return events_.descriptor(); }
  const Address& address() const noexcept override { return acceptor_.address(); }

  net::Refusals refusals() const override {
    const net::Refusals& strangers = acceptor_.refusals();
    return {refusals_.count + strangers.count, refusals_.last ? refusals_.last : strangers.last};
  }

 private:
  using EventSet = net::EventSet;
  static constexpr std::uint64_t acceptor_tag = 0;

  /// A peer that has proved the secret, and has no channel yet or has not confirmed it.
  struct Guest {
    net::Link link;
    Deadline due;
    Channel channel;
  };
  using Guests = std::map<std::uint64_t, Guest>;  // By tag, and so oldest first.

  void admit() {
    std::optional<net::Link> link = acceptor_.try_accept();
    if (!link) return;
    events_.watch(link->descriptor(), ++last_tag_);
    guests_.emplace(last_tag_, Guest{*std::move(link), options_.strangers.time});
  }

  std::optional<Channel> advance(Guests::iterator entry) {
    if (entry == guests_.end()) return std::nullopt;
    Guest& guest = entry->second;
    bool is_own_failure = false;
    try {
      const std::optional<Bytes> frame = guest.link.try_receive();
      if (!frame) {
        if (!guest.due.expired()) return std::nullopt;
        throw Error(Errc::timeout, {.cause = "it did not finish the handshake in time"});
      }
      if (guest.channel) {
        guest.channel.assume_peer_ready();
        return release(entry);
      }
      const auto theirs = deserialize<ChannelEndpoint>(*frame);
      is_own_failure = true;
      PreparedChannel prepared(pd_, named_after(options_.channel, guest.link.peer()));
      is_own_failure = false;
      const Bytes answer = ByteWriter().put(Answer::endpoint).put(prepared.endpoint()).bytes();
      guest.channel = std::move(prepared).handshake(theirs);
      guest.link.post(answer);
    } catch (const Error& why) {
      turn_away(entry, why);
      if (is_own_failure || is_shortage(why) || why.code() == Errc::port_down) throw;
    }
    return std::nullopt;
  }

  void turn_away(Guests::iterator entry, const Error& why) {
    Guest& guest = entry->second;
    refusals_.add(refusal_of(guest.link.peer(), why));
    try {
      if (!guest.channel) guest.link.post(encode_refusal(why));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has left already.
    }
    if (Channel unused = release(entry)) unused.abort();
  }

  Channel release(Guests::iterator entry) {
    Channel channel = std::move(entry->second.channel);
    events_.forget(entry->second.link.descriptor());
    guests_.erase(entry);
    return channel;
  }

  ProtectionDomain pd_;
  ListenOptions options_;
  net::Acceptor acceptor_;
  EventSet events_;
  Guests guests_;
  std::uint64_t last_tag_ = acceptor_tag;
  net::Refusals refusals_;
};

}  // namespace

std::unique_ptr<Outgoing> connect_by_tcp(const ProtectionDomain& pd, const Address& address,
                                         const ConnectOptions& options) {
  return std::make_unique<TcpOutgoing>(pd, address, options);
}

std::unique_ptr<Incoming> listen_by_tcp(const ProtectionDomain& pd, const Address& address,
                                        const ListenOptions& options) {
  return std::make_unique<TcpIncoming>(pd, address, options);
}

}  // namespace verbena::detail
