
#include <optional>
#include <stdexcept>
#include <thread>

#include "channel/fixture.hpp"
#include "net/event_set.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using Word = std::uint64_t;

/// The peer is a process of its own.
class Peers : public DeviceTest {
 protected:
  using Body = std::function<void(Channel&, Buffer<Word>&, SideChannel&)>;

  ChildProcess start_peer(const Body& body, ChannelOptions options = {}) {
    ChildProcess child([&](SideChannel& parent) {
      const auto own_pd = open_device().allocate_pd();
      auto own_words = own_pd.allocate<Word>(256, Remote::all);
      Channel own = channel_over(parent, own_pd, options);
      body(own, own_words, parent);
    });
    options.peer = "node4";
    channel = channel_over(child, pd, options);
    return child;
  }

  static void stay(Channel&, Buffer<Word>&, SideChannel& parent) { parent.meet(); }

  Buffer<Word> words = pd.allocate<Word>(256);
  Channel channel;
};
VERBENA_ON_DEVICE(Peers);

TEST_P(Peers, AHundredThousandSendsPassInOrderThroughQueuesOfSixteen) {
  static constexpr Word count = 100'000;
  const auto receiver = [](Channel& own, Buffer<Word>& slots, SideChannel&) {
    own.scope([&](Scope& scope) {
      for (Word i = 0; i < 16; ++i) scope.receive(slots.slice(i, 1));
      for (Word i = 0; i < count; ++i) {
        ASSERT_EQ(scope.next_received().bytes, sizeof(Word));
        ASSERT_EQ(slots[i % 16], i);
        if (i + 16 < count) scope.receive(slots.slice(i % 16, 1));
      }
    });
  };
  ChildProcess peer = start_peer(
      receiver, {.send_depth = 16, .receive_depth = 16, .queue_pair = {.rnr_delay = 10us}});
  channel.scope([&](Scope& scope) {
    for (Word i = 0; i < count; ++i) {
      words[i % 256] = i;
      scope.send(words.slice(i % 256, 1));
    }
  });
  EXPECT_EQ(channel.counters().sends, count);
}

TEST_P(Peers, ASendWaitsForAReceiveThatIsPostedTwoSecondsLate) {
  ChildProcess peer = start_peer([](Channel& own, Buffer<Word>& into, SideChannel&) {
    std::this_thread::sleep_for(2s);
    own.receive(into);
    EXPECT_EQ(into[0], 6U);
  });
  words[0] = 6;
  EXPECT_NO_THROW(channel.send(words, patience));
}

TEST_P(Peers, NoWakeUpIsLostAroundTheMomentOfFallingAsleep) {
  static constexpr int rounds = 400;
  const auto echo = [](Channel& own, Buffer<Word>& word, SideChannel&) {
    for (int i = 0; i < rounds; ++i) {
      for (const Deadline pause = 60us + i * 150ns; !pause.expired();) {
      }
      own.send(word.slice(0, 1));
    }
  };
  // With no probes, only the completion itself can end a sleep before the deadline.
  ChildProcess peer = start_peer(echo, {.probe_interval = 1h});
  const Deadline deadline = patience;
  for (int i = 0; i < rounds; ++i) channel.receive(words, deadline);
  EXPECT_FALSE(deadline.expired());
}

TEST_P(Peers, AKilledPeerIsNamedWhileThisSideOnlyReceives) {
  ChildProcess peer = start_peer(stay);
  auto arrival = channel.post_receive(words);
  EXPECT_FALSE(arrival.wait_for(10ms));
  peer.kill();
  EXPECT_THAT([&] { arrival.wait(on_shm0() ? 2s : 10s); },
              ThrowsError(Errc::peer_lost, "receive from node4", "has exited"));
  EXPECT_EQ(channel.state(), ChannelState::failed);
  EXPECT_THAT([&] { channel.send(words); }, ThrowsError(Errc::peer_lost, "send to node4"));
}

TEST_P(Peers, AKilledPeerEndsASendThatWaitsForItsReceive) {
  ChildProcess peer = start_peer(stay);
  auto sent = channel.post_send(words);
  EXPECT_FALSE(sent.wait_for(10ms));
  peer.kill();
  EXPECT_THAT([&] { sent.wait(patience); }, ThrowsError(Errc::peer_lost));
}

TEST_P(Peers, AnEventLoopLearnsOfAKilledPeerFromItsTimer) {
  ChildProcess peer = start_peer(stay, {.probe_interval = 10ms});
  auto arrival = channel.post_receive(words);
  peer.kill();
  const auto loop = [&] {
    for (const Deadline deadline = patience; !arrival.test() && !deadline.expired();) {
      net::wait_for(channel.reactor().descriptor(), channel.reactor().arm());
    }
  };
  EXPECT_THAT(loop, ThrowsError(Errc::peer_lost));
}

TEST_P(Peers, AStoppedPeerIsNotTakenForDead) {
  ChildProcess peer = start_peer(stay, {.probe_interval = 5ms});
  peer.stop();
  auto arrival = channel.post_receive(words);
  for (const Deadline deadline = patience; channel.counters().probes < 3 && !deadline.expired();) {
    EXPECT_FALSE(arrival.wait_for(10ms));
  }
  EXPECT_GE(channel.counters().probes, 3U);
  peer.resume();
  peer.meet();
}

TEST_P(Peers, WhatAPeerSentBeforeItWasKilledStillArrives) {
  ChildProcess peer = start_peer([](Channel& own, Buffer<Word>& word, SideChannel& parent) {
    word[0] = 4;
    own.send(word);
    parent.meet();
    parent.meet();
  });
  auto arrival = channel.post_receive(words);
  peer.meet();
  peer.kill();
  EXPECT_THAT([&] { channel.receive({}, patience); }, ThrowsError(Errc::peer_lost));
  EXPECT_EQ(arrival.wait().bytes, words.size_bytes());
  EXPECT_EQ(words[0], 4U);
}

TEST_P(Peers, ASendSucceedsThoughItsReceiverIsGoneBeforeAnyoneAsks) {
  for (const bool killed : {false, true}) {
    ChildProcess peer = start_peer([&](Channel& own, Buffer<Word>& into, SideChannel& parent) {
      own.receive(into);
      if (!killed) return;
      parent.meet();
      parent.meet();
    });
    auto sent = channel.post_send(words);
    if (killed) {
      peer.meet();
      peer.kill();
    } else {
      peer.join();
    }
    EXPECT_NO_THROW(sent.wait(patience));
    EXPECT_NO_THROW(channel.flush());
  }
}

TEST_P(Peers, CloseDeliversEverythingAndThenWakesThePeer) {
  const auto closer = [](Channel& own, Buffer<Word>& word, SideChannel& parent) {
    parent.meet();
    Scope scope(own);
    scope.send(word);
    scope.write({}, {}, {.immediate = 1});
    scope.send({});
    own.close();
    EXPECT_EQ(own.state(), ChannelState::closed);
    EXPECT_THAT([&] { own.send(word); }, ThrowsError(Errc::channel_ended, "this side closed"));
  };
  ChildProcess peer = start_peer(closer, {.probe_interval = 1h});
  Scope scope(channel, patience);
  scope.receive(words);
  for (int i = 0; i < 4; ++i) scope.receive();
  peer.meet();
  EXPECT_EQ(scope.next_received().bytes, words.size_bytes());
  EXPECT_TRUE(scope.next_received().is_write);
  EXPECT_EQ(scope.next_received().bytes, 0U);
  EXPECT_THAT([&] { scope.next_received(); }, ThrowsError(Errc::peer_closed, "node4"));
  EXPECT_EQ(channel.state(), ChannelState::peer_closed);
  EXPECT_EQ(channel.counters().receives, 3U);
}

TEST_P(Peers, ACloseIsSeenWithNoReceivePostedAndByASender) {
  const auto closer = [](Channel& own, Buffer<Word>&, SideChannel&) { own.close(); };
  start_peer(closer).join();
  EXPECT_THAT([&] { channel.receive(words, patience); }, ThrowsError(Errc::peer_closed));
  start_peer(closer).join();
  EXPECT_THAT([&] { channel.send(words, patience); }, ThrowsError(Errc::peer_closed));
  EXPECT_NO_THROW(channel.close());
}

TEST_P(Peers, BothSidesMayCloseAtOnceWithOrWithoutBlocking) {
  for (int round = 0; round < 5; ++round) {
    ChildProcess peer = start_peer([](Channel& own, Buffer<Word>&, SideChannel&) { own.close(); });
    while (!channel.try_close()) {
      net::wait_for(channel.reactor().descriptor(), channel.reactor().arm());
    }
    EXPECT_NE(channel.state(), ChannelState::failed);
  }
}

TEST_P(Peers, ADestructorClosesUnlessAnExceptionIsInFlight) {
  start_peer([](Channel&, Buffer<Word>&, SideChannel&) {}).join();
  EXPECT_THAT([&] { channel.receive(words, patience); }, ThrowsError(Errc::peer_closed));

  start_peer([](Channel& own, Buffer<Word>&, SideChannel&) {
    const auto fail = [&] {
      const Channel doomed = std::move(own);
      throw std::logic_error("mine");
    };
    EXPECT_THROW(fail(), std::logic_error);
  }).join();
  EXPECT_THAT([&] { channel.receive(words, patience); }, ThrowsError(Errc::peer_lost));
}

TEST_P(Peers, APeerThatIsNotKnownToBeReadyIsNotProbed) {
  PreparedChannel early(pd, {.probe_interval = 1ms});
  PreparedChannel late(pd);
  const ChannelEndpoint early_endpoint = early.endpoint();
  channel = std::move(early).handshake(late.endpoint());
  auto arrival = channel.post_receive(words.slice(0, 1));
  EXPECT_FALSE(arrival.wait_for(20ms));
  EXPECT_EQ(channel.counters().probes, 0U);
  std::move(late).handshake(early_endpoint).send(words.slice(1, 1));
  EXPECT_EQ(arrival.wait().bytes, sizeof(Word));
}

TEST_P(Peers, ObjectsMayDieInAnyOrderWithEventsUnread) {
  std::array<int, 4> order{0, 1, 2, 3};
  do {
    auto own_pd = open_device().allocate_pd();
    auto channels = channel_pair(own_pd, own_pd);
    auto done = channels.first.post_receive();
    auto unfinished = channels.first.post_receive();
    channels.first.reactor().arm();
    channels.second.send({});
    const std::array<std::function<void()>, 4> destroy{
        [&] { own_pd = {}; }, [&] { channels.first = {}; }, [&] { channels.second.abort(); },
        [&] { unfinished = {}; }};
    for (const int step : order) destroy.at(static_cast<std::size_t>(step))();
    EXPECT_EQ(done.wait().bytes, 0U);
  } while (std::ranges::next_permutation(order).found);
}

}  // namespace
}  // namespace verbena::test
