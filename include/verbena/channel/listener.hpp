#pragma once

#include <memory>
#include <optional>

#include <verbena/channel/channel.hpp>
#include <verbena/channel/connect.hpp>
#include <verbena/net/acceptor.hpp>

namespace verbena {

namespace detail {
class Incoming;
}

struct ListenOptions {
  /// For every channel that it accepts.
  ChannelOptions channel;
  /// By default `Secret::load()`.
  std::optional<Secret> secret;
  Setup setup = Setup::automatic;
  net::StrangerLimits strangers;
};

/// Accepts channels on the given address alone. Handshakes run side by side, inside `accept` and
/// `try_accept`, so a stray, silent or slow connection delays nobody.
///
/// Thread safety: one thread at a time.
class Listener {
 public:
  Listener(const ProtectionDomain& pd, const Address& address, const ListenOptions& options = {});
  Listener(Listener&&) noexcept;
  Listener& operator=(Listener&&) noexcept;
  ~Listener();

  /// The next peer that has proved the secret. Others are counted in `refusals`, and not thrown.
  /// Throws `Errc::timeout` at the deadline, and this side's own failures; it stays usable.
  Channel accept(Deadline deadline = {});
  /// The same without blocking.
  std::optional<Channel> try_accept();

  /// Readable while `try_accept` has work.
  int descriptor() const noexcept;

  /// As given, with the port that was taken.
  const Address& address() const noexcept;
  net::Refusals refusals() const;

 private:
  std::unique_ptr<detail::Incoming> incoming_;
};

}  // namespace verbena
