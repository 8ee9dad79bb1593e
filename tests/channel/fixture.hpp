#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <utility>

#include <verbena/channel/prepared_channel.hpp>

#include "support/child_process.hpp"
#include "support/device.hpp"
#include "support/errors.hpp"

namespace verbena::test {

/// Two channels of this process, connected to each other.
inline std::pair<Channel, Channel> channel_pair(const ProtectionDomain& first_pd,
                                                const ProtectionDomain& second_pd,
                                                const ChannelOptions& first_options = {},
                                                const ChannelOptions& second_options = {}) {
  PreparedChannel first(first_pd, first_options);
  PreparedChannel second(second_pd, second_options);
  const ChannelEndpoint first_endpoint = first.endpoint();
  std::pair pair{std::move(first).handshake(second.endpoint()), Channel()};
  pair.second = std::move(second).handshake(first_endpoint);
  pair.first.assume_peer_ready();
  pair.second.assume_peer_ready();
  return pair;
}

/// A channel to the process at the other end of `side`, which makes the same call.
inline Channel channel_over(SideChannel& side, const ProtectionDomain& pd,
                            const ChannelOptions& options = {}) {
  PreparedChannel prepared(pd, options);
  const ChannelEndpoint theirs = side.exchange(prepared.endpoint());
  Channel channel = std::move(prepared).handshake(theirs);
  side.meet();
  channel.assume_peer_ready();
  return channel;
}

/// `near` is in `pd`, and `far` in `far_pd`.
class ChannelPairTest : public DeviceTest {
 protected:
  ChannelPairTest() { reconnect(); }

  void reconnect(ChannelOptions options = {}) {
    ChannelOptions far_options = options;
    options.peer = "far";
    far_options.peer = "near";
    std::tie(near, far) = channel_pair(pd, far_pd, options, far_options);
  }

  /// Sends a word, which shows that the channels still work.
  void expect_working() {
    auto word = pd.allocate<int>(1);
    auto far_word = far_pd.allocate<int>(1);
    word[0] = 77;
    Pending<Received> arrival = far.post_receive(far_word);
    near.send(word, patience);
    EXPECT_EQ(arrival.wait(patience).bytes, sizeof(int));
    EXPECT_EQ(far_word[0], 77);
  }

  ProtectionDomain far_pd = open_device().allocate_pd();
  Channel near;
  Channel far;
};

}  // namespace verbena::test
