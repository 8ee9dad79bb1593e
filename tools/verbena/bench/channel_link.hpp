#pragma once

#include <verbena/channel/prepared_channel.hpp>

#include "session.hpp"

namespace verbena::bench {

/// A new channel between the two sides, both of which call this.
inline Channel connect_sides(const ProtectionDomain& pd, Partner& partner,
                             const ChannelOptions& options) {
  PreparedChannel prepared(pd, options);
  const ChannelEndpoint theirs = exchange_value(partner, prepared.endpoint());
  Channel channel = std::move(prepared).handshake(theirs);
  partner.meet();
  channel.assume_peer_ready();
  channel.set_peer("the other side");
  return channel;
}

/// A `MessageLink` over a `Channel` whose queues are as deep as the window.
class ChannelMessages : public Boxes {
 public:
  using Library = Session;

  ChannelMessages(Session& session, Partner& partner, const Layout& layout)
      : Boxes(session.pd, layout),
        channel_(connect_sides(session.pd, partner,
                               {.send_depth = static_cast<std::uint32_t>(layout.window),
                                .receive_depth = static_cast<std::uint32_t>(layout.window)})),
        sends_(layout.buffers) {}

  void post_send(std::uint64_t message) {
    sends_[layout_.slot(message)] = scope_.send(outbox_slice(message));
  }
  void await_send(std::uint64_t message) { sends_[layout_.slot(message)].wait(); }
  void post_receive(std::uint64_t message) { scope_.receive(inbox_slice(message)); }
  void await_receive(std::uint64_t /*message*/) { scope_.next_received(); }

 private:
  Channel channel_;
  Scope scope_{channel_};
  std::vector<Pending<>> sends_;
};

}  // namespace verbena::bench
