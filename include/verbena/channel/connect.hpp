#pragma once

#include <memory>
#include <optional>

#include <verbena/channel/channel.hpp>
#include <verbena/channel/options.hpp>
#include <verbena/net/address.hpp>
#include <verbena/net/dialer.hpp>
#include <verbena/net/secret.hpp>

namespace verbena {

namespace detail {
class Outgoing;
}

using net::IfAbsent;

/// How two sides find each other. They must use the same way.
enum class Setup {
  /// rdma_cm on an iWARP device, which knows no other way, and otherwise TCP.
  automatic,
  /// Over a TCP connection, which is closed once the channel stands.
  tcp,
  /// Through librdmacm. The address must be one of the RDMA device's.
  rdma_cm,
  /// The same with no secret, for peers not written with Verbena. Anyone can connect.
  rdma_cm_unauthenticated,
};

struct ConnectOptions {
  ChannelOptions channel;
  /// By default `Secret::load()`.
  std::optional<Secret> secret;
  Setup setup = Setup::automatic;
  /// A refused connection is an error at once, unless this says to keep trying.
  IfAbsent if_absent = IfAbsent::fail;
};

/// One outgoing channel in the making, for event loops. Only `finish` blocks.
///
/// Thread safety: one thread at a time.
class Connector {
 public:
  Connector(const ProtectionDomain& pd, const Address& address, const ConnectOptions& options = {});
  Connector(Connector&&) noexcept;
  Connector& operator=(Connector&&) noexcept;
  ~Connector();

  /// Does what can be done now, and returns the channel once, when it is ready. Throws on failure.
  std::optional<Channel> try_finish();
  Channel finish(Deadline deadline = {});

  /// Readable when `try_finish` has work. It never changes.
  int descriptor() const noexcept;

  /// What to throw when giving up: it says how far the attempt came.
  Error timeout_error() const;

 private:
  std::unique_ptr<detail::Outgoing> attempt_;
};

/// Connects to a `Listener`. It returns once that has accepted, and both sides may post at once.
inline Channel connect(const ProtectionDomain& pd, const Address& address,
                       const ConnectOptions& options, Deadline deadline = {}) {
  return Connector(pd, address, options).finish(deadline);
}
inline Channel connect(const ProtectionDomain& pd, const Address& address, Deadline deadline = {}) {
  return connect(pd, address, ConnectOptions{}, deadline);
}

}  // namespace verbena
