#pragma once

#include <memory>

#include <verbena/channel/channel.hpp>
#include <verbena/channel/endpoint.hpp>
#include <verbena/channel/options.hpp>

namespace verbena {

/// The first step of a connection, for programs with a side channel of their own: make one on each
/// side, swap their endpoints, and call `handshake`. Nothing can be posted before that.
///
/// Thread safety: one thread at a time.
class PreparedChannel {
 public:
  explicit PreparedChannel(const ProtectionDomain& pd, const ChannelOptions& options = {});

  /// What to give to the peer. A foreign one needs only its `queue_pair`.
  ChannelEndpoint endpoint() const { return core_->endpoint(); }

  /// Sends nothing and does not wait, so the peer may not be ready yet. Receives may be posted at
  /// once; other requests fail unless the peer makes its handshake within the retry time, about a
  /// second. If it throws, this object can try again.
  [[nodiscard]] Channel handshake(const ChannelEndpoint& remote) &&;
  [[nodiscard]] Channel handshake(const Endpoint& foreign) && {
    return std::move(*this).handshake(ChannelEndpoint{.queue_pair = foreign});
  }

  /// For a connection manager that brings `queue_pair()` to ready-to-send itself. The channel holds
  /// `keeper`, and lets go of it just before it destroys the queue pair.
  [[nodiscard]] Channel assume_connected(const ChannelEndpoint& remote,
                                         std::shared_ptr<void> keeper = {}) &&;
  const detail::QueuePairBase& queue_pair() const noexcept { return core_->prepared(); }

 private:
  detail::CoreRef core_;
};

}  // namespace verbena
