#pragma once

#include <memory>
#include <optional>

#include <verbena/channel/connect.hpp>
#include <verbena/channel/listener.hpp>

/// The ways to set a channel up, each as the state machines behind `Connector` and `Listener`.
namespace verbena::detail {

class Outgoing {
 public:
  virtual ~Outgoing() = default;
  virtual std::optional<Channel> try_finish() = 0;
  virtual int descriptor() const noexcept = 0;
  virtual Error timeout_error() const = 0;
};

class Incoming {
 public:
  virtual ~Incoming() = default;
  virtual std::optional<Channel> try_accept() = 0;
  virtual int descriptor() const noexcept = 0;
  virtual const Address& address() const noexcept = 0;
  virtual net::Refusals refusals() const = 0;
};

std::unique_ptr<Outgoing> connect_by_tcp(const ProtectionDomain& pd, const Address& address,
                                         const ConnectOptions& options);
std::unique_ptr<Incoming> listen_by_tcp(const ProtectionDomain& pd, const Address& address,
                                        const ListenOptions& options);
std::unique_ptr<Outgoing> connect_by_cm(const ProtectionDomain& pd, const Address& address,
                                        const ConnectOptions& options);
std::unique_ptr<Incoming> listen_by_cm(const ProtectionDomain& pd, const Address& address,
                                       const ListenOptions& options);

/// The secret that `setup` calls for: the given one, the user's, or none.
inline std::optional<Secret> secret_for(Setup setup, const std::optional<Secret>& given) {
  if (setup == Setup::rdma_cm_unauthenticated) return std::nullopt;
  return given ? *given : Secret::load();
}

/// `why`, as the reason for which a listener turned `peer` away.
inline Error refusal_of(const Address& peer, const Error& why) {
  return {why.code(), {"accept", to_string(peer), why.cause(), why.remedy()}};
}

/// `options`, with the address as the peer's name if they give none.
inline ChannelOptions named_after(ChannelOptions options, const Address& peer) {
  if (options.peer.empty()) options.peer = to_string(peer);
  return options;
}

/// The error of a client whose listener took too long.
inline Error unaccepted_error(const Address& listener) {
  return {Errc::timeout,
          {.operation = "connect",
           .peer = to_string(listener),
           .cause = "it did not finish the handshake by the deadline",
           .remedy = "Check that the program there calls accept."}};
}

}  // namespace verbena::detail
