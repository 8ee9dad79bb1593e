#include <sys/eventfd.h>

#include <iostream>
#include <map>
#include <optional>
#include <vector>

#include <verbena/channel/poller.hpp>

#include "channel/fixture.hpp"
#include "net/event_set.hpp"
#include "net/stranger.hpp"
#include "support/census.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using Kind = PollEvent::Kind;

class Pollers : public DeviceTest {
 protected:
  /// Adds a channel to the poller, with its index as its token, and a peer outside it.
  void add(std::size_t count, ChannelOptions options = {}) {
    options.poller = poller;
    for (std::size_t i = 0; i < count; ++i) {
      options.token = members.size();
      auto [member, peer] = channel_pair(pd, pd, options);
      members.push_back(std::move(member));
      peers.push_back(std::move(peer));
    }
  }

  PollEvent next() {
    const std::optional<PollEvent> event = poller.wait(patience);
    if (!event) throw std::runtime_error("no event came");
    return *event;
  }

  /// Sleeps on the poller's one descriptor, as an outer event loop does.
  PollEvent next_by_descriptor() {
    for (;;) {
      if (const auto event = poller.poll()) return *event;
      poller.arm();
      if (!net::wait_for(poller.descriptor(), patience)) throw std::runtime_error("no wake-up");
    }
  }

  ScopedVariable secret{"VERBENA_SECRET", "tiger"};
  Poller poller{pd};
  std::vector<Channel> members;
  std::vector<Channel> peers;
};
VERBENA_ON_DEVICE(Pollers);

TEST_P(Pollers, ReportsTheChannelWhoseRequestCompletedWhereverItHasMoved) {
  add(20);
  auto arrival = members[7].post_receive();
  EXPECT_EQ(poller.wait(1ms), std::nullopt);
  peers[7].send({});
  const PollEvent event = next();
  EXPECT_EQ(event.kind, Kind::progress);
  EXPECT_EQ(event.token, 7U);
  EXPECT_EQ(event.channel, &members[7]);
  EXPECT_TRUE(arrival.done());
  EXPECT_EQ(poller.poll(), std::nullopt);

  auto sent = members[3].post_send({});
  peers[3].receive();
  EXPECT_EQ(next().token, 3U);
  EXPECT_TRUE(sent.done());
}

TEST_P(Pollers, EventsKeepWhileOneChannelBlocksAndGoWithTheirChannel) {
  add(3);
  std::vector<Pending<Received>> arrivals;
  for (std::size_t i = 0; i < 3; ++i) {
    arrivals.push_back(members[i].post_receive());
    peers[i].send({});
  }
  arrivals[2].wait();
  members[1] = {};
  EXPECT_EQ(next().token, 0U);
  EXPECT_EQ(next().token, 2U);
  EXPECT_EQ(poller.poll(), std::nullopt);

  add(1);  // It takes the free seat.
  auto arrival = members[3].post_receive();
  peers[3].send({}, {.immediate = 3});
  EXPECT_EQ(next().token, 3U);
  EXPECT_EQ(arrival.wait().immediate, 3U);
}

TEST_P(Pollers, QueuesGrowWithoutLosingCompletions) {
  add(1);
  auto arrival = members[0].post_receive();
  peers[0].send({}, {.immediate = 5});
  add(6, {.send_depth = 4000, .receive_depth = 4000});
  EXPECT_EQ(arrival.wait(patience).immediate, 5U);
  for (std::size_t i = 1; i < members.size(); ++i) {
    auto other = members[i].post_receive();
    peers[i].send({});
    EXPECT_TRUE(other.wait_for(patience));
  }
}

TEST_P(Pollers, IdlePeersAreProbedSilentlyAndEachEndIsReportedOnce) {
  add(2, {.probe_interval = 5ms});
  ChildProcess doomed([](SideChannel& parent) {
    const Channel own = channel_over(parent, open_device().allocate_pd());
    parent.meet();
  });
  const Channel idle = channel_over(doomed, pd, {.poller = poller, .token = 9, .rank = 9});
  for (const Deadline deadline = patience; idle.counters().probes < 2 && !deadline.expired();) {
    EXPECT_EQ(poller.wait(10ms), std::nullopt);
  }
  doomed.kill();
  peers[0].close();

  std::map<std::uint64_t, ChannelState> ends;
  for (int i = 0; i < 2; ++i) {
    const PollEvent event = next_by_descriptor();
    ASSERT_EQ(event.kind, Kind::ended);
    ends[event.token] = event.channel->state();
  }
  EXPECT_EQ(ends, (decltype(ends){{0, ChannelState::peer_closed}, {9, ChannelState::failed}}));
  EXPECT_THAT(idle.error(), testing::Optional(testing::Property(&Error::rank, 9U)));

  auto arrival = members[1].post_receive();
  peers[1].send({});
  EXPECT_EQ(next_by_descriptor().token, 1U);
  EXPECT_EQ(poller.wait(20ms), std::nullopt);
}

TEST_P(Pollers, ADescriptorThatStaysReadableStarvesNoChannel) {
  add(1);
  const os::UniqueFd signal(::eventfd(1, EFD_CLOEXEC));
  poller.watch(signal.get(), 8);
  EXPECT_EQ(next().kind, Kind::readable);
  auto arrival = members[0].post_receive();
  peers[0].send({});
  arrival.wait();
  EXPECT_THAT((std::array{next().token, next().token}), testing::UnorderedElementsAre(0, 8));
  poller.forget(signal.get());
  EXPECT_EQ(poller.poll(), std::nullopt);
}

TEST_P(Pollers, ChannelsOutliveTheirPoller) {
  add(1);
  poller = Poller(pd);
  auto arrival = members[0].post_receive();
  peers[0].send({}, {.immediate = 1});
  EXPECT_EQ(arrival.wait().immediate, 1U);
  EXPECT_THAT([&] { PreparedChannel(open_device().allocate_pd(), {.poller = poller}); },
              ThrowsError(Errc::invalid_argument, "another context"));
}

TEST_P(Pollers, OneServerHoldsFiveHundredChannelsWithinTheUsualLimits) {
  static constexpr std::uint32_t count = 500;
  const ScopedLimit descriptors(RLIMIT_NOFILE, 1024);
  const ScopedLimit locked(RLIMIT_MEMLOCK, 8 << 20);
  Listener listener(pd, "127.0.0.1:0", {.channel = {.poller = poller}});
  ChildProcess clients([&](SideChannel& parent) {
    const auto own_pd = open_device().allocate_pd();
    const Poller own_poller(own_pd);
    std::vector<Channel> own;
    for (std::uint32_t i = 0; i < count; ++i) {
      own.push_back(connect(own_pd, listener.address(), {.channel = {.poller = own_poller}}));
      own.back().send({}, {.immediate = i});
    }
    for (std::uint32_t i = 0; i < count; ++i) EXPECT_EQ(own[i].receive().immediate, i + 1);
    parent.meet();
  });

  struct Client {
    Channel channel;
    Pending<Received> request;
    Pending<> reply;
  };
  std::vector<Client> served(count);
  [[maybe_unused]] const std::size_t before = resident_bytes();
  poller.watch(listener);
  std::size_t accepted = 0;
  for (std::size_t answered = 0; answered < count;) {
    const PollEvent event = next();
    ASSERT_NE(event.kind, Kind::ended);
    if (event.kind == Kind::readable) {
      if (auto channel = listener.try_accept()) {
        channel->set_token(accepted);
        served[accepted].request = channel->post_receive();
        served[accepted++].channel = *std::move(channel);
      }
    } else if (Client& client = served[event.token]; client.reply) {
      answered += client.reply.test() ? 1U : 0U;
    } else {
      const std::uint32_t number = client.request.wait().immediate.value_or(0);
      client.reply = client.channel.post_send({}, {.immediate = number + 1});
    }
  }
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They have memory of theirs.
  const std::size_t bytes_each = (resident_bytes() - before) / count;
  std::cout << "resident bytes for each channel: " << bytes_each << '\n' << std::flush;
  // Another device's driver sizes the queues as it likes.
  if (on_shm0() || on_soft_roce()) {
    EXPECT_LE(bytes_each, 64U << 10);
  }
#endif
  clients.meet();
}

}  // namespace
}  // namespace verbena::test
