#include <numeric>

#include "job.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

class MultiChannels : public JobTest {};
VERBENA_ON_DEVICE(MultiChannels);

struct Row {
  std::uint64_t key;
  std::uint64_t value;
};

TEST_P(MultiChannels, JoinEveryRankToEveryRankItselfIncluded) {
  run_jobs_of_each_size([](Node& node) {
    auto out = node.pd().allocate<Rank>(node.size());
    auto in = node.pd().allocate<Rank>(node.size());
    std::vector<PeerSend> sends;
    std::vector<PeerReceive> receives;
    for (Rank peer = 0; peer < node.size(); ++peer) {
      out[peer] = node.rank() * 100 + peer;
      sends.push_back({peer, out.slice(peer, 1)});
      receives.push_back({peer, in.slice(peer, 1)});
    }
    node.scope(
        [&](MultiScope& scope) {
          scope.gather_receive(receives);
          scope.scatter_send(sends);
        },
        patience);
    for (Rank peer = 0; peer < node.size(); ++peer) EXPECT_EQ(in[peer], peer * 100 + node.rank());
    node.barrier(patience);
  });
}

TEST_P(MultiChannels, ScatterGatherAndMulticast) {
  run_job(4, [](Node& node) {
    auto table = node.pd().allocate<Row>(2, Remote::all);
    auto words = node.pd().allocate<std::uint64_t>(4);
    const std::vector<PeerSpan<Row>> tables = node.share(table.remote(), patience);
    if (node.rank() != 0) {
      node.receive(0, words, patience);
      EXPECT_EQ(table[1].value, 10 + node.rank());
      EXPECT_THAT(words, ElementsAre(10, 11, 12, 13));
      EXPECT_EQ(node.receive(0, words, patience).bytes, 8);
      table[0].key = 2 * words[0];
      node.send(0, words.slice(0, node.rank()), {.immediate = 5}, patience);
      return node.barrier(patience);
    }
    std::ranges::iota(words, 10);
    auto replies = node.pd().allocate<std::uint64_t>(12);
    std::vector<PeerWrite> writes;
    std::vector<PeerSend> sends;
    std::vector<PeerReceive> receives;
    std::vector<PeerRead> reads;
    for (Rank peer = 1; peer < 4; ++peer) {
      writes.push_back({words.slice(peer, 1), tables[peer][1].field(&Row::value)});
      sends.push_back({peer, words.slice(peer, 1)});
      receives.push_back({peer, replies.slice(3 * peer, 3)});
      reads.push_back({words.slice(peer, 1), tables[peer][0].field(&Row::key)});
    }
    node.scatter_write(writes, patience);
    node.multicast(std::array<Rank, 3>{1, 2, 3}, words, patience);
    node.scatter_send(sends, patience);
    const std::vector<Received> results = node.gather_receive(receives, patience);
    for (Rank peer = 1; peer < 4; ++peer) {
      EXPECT_EQ(results[peer - 1].bytes, 8 * peer);
      EXPECT_EQ(results[peer - 1].immediate, 5);
    }
    node.gather_read(reads, patience);
    EXPECT_THAT(words, ElementsAre(10, 22, 24, 26));
    node.barrier(patience);
  });
}

TEST_P(MultiChannels, OfferOneSidedOperationsInAllThreeStyles) {
  run_job(2, [](Node& node) {
    auto mine = node.pd().allocate<std::uint64_t>(4, Remote::all);
    auto local = node.pd().allocate<std::uint64_t>(4);
    const auto theirs = node.share(mine.remote(), patience)[1 - node.rank()];
    std::ranges::iota(local, 1);

    node.write(local.slice(0, 1), theirs[0], patience);
    node.post_write(local.slice(1, 1), theirs[1]).wait(patience);
    node.scope([&](MultiScope& scope) { scope.write(local.slice(2, 1), theirs[2]); }, patience);

    EXPECT_EQ(node.fetch_add(theirs[3], 1, patience), 0);
    EXPECT_EQ(node.post_fetch_add(theirs[3], 1).wait(patience), 1);
    EXPECT_EQ(node.scope([&](MultiScope& scope) { return scope.fetch_add(theirs[3], 1).wait(); }),
              2);
    EXPECT_EQ(node.compare_swap(theirs[3], 3, 4, patience), 3);
    EXPECT_EQ(node.post_compare_swap(theirs[3], 4, 5).wait(patience), 4);
    node.manual_scope([&](MultiScope& scope) { scope.compare_swap(theirs[3], 5, 6).wait(); });

    node.read(local.slice(0, 1), theirs[3], {.fence = true}, patience);
    node.post_read(local.slice(1, 1), theirs[2]).wait(patience);
    node.scope([&](MultiScope& scope) { scope.read(local.slice(2), theirs); }, patience);
    EXPECT_THAT(local, ElementsAre(6, 3, 1, 2));
    node.barrier(patience);
  });
}

TEST_P(MultiChannels, WaitForWhicheverPeerComesFirst) {
  run_job(4, [](Node& node) {
    auto words = node.pd().allocate<Rank>(4);
    if (node.rank() != 0) {
      node.receive(0, {}, patience);
      words[0] = node.rank();
      node.send(0, words.slice(0, 1), patience);
      return node.barrier(patience);
    }
    std::vector<Pending<Received>> handles(4);
    for (Rank peer = 1; peer < 4; ++peer)
      handles[peer] = node.post_receive(peer, words.slice(peer, 1));
    EXPECT_EQ(node.wait_any(handles, 1ms), std::nullopt);
    for (const Rank peer : {2U, 3U, 1U}) {
      node.send(peer, {}, patience);
      ASSERT_EQ(node.wait_any(handles, patience), peer);
      EXPECT_EQ(std::exchange(handles[peer], {}).wait().bytes, sizeof(Rank));
      EXPECT_EQ(words[peer], peer);
    }
    EXPECT_EQ(node.wait_any(handles), std::nullopt);
    node.barrier(patience);
  });
}

TEST_P(MultiChannels, FinishTheOtherPeersRequestsWhenOneFails) {
  const Scoreboard noticed;
  run_job(3, [&](Node& node) {
    auto words = node.pd().allocate<int>(2);
    if (node.rank() == 1) vanish();
    if (node.rank() == 2) {
      noticed.await(0, 1);
      for (words[0] = 1; words[0] <= 2; ++words[0]) node.send(0, words.slice(0, 1), patience);
      return noticed.await(0, 2);
    }
    const auto wait_on_the_dead = [&](MultiScope& scope) {
      scope.receive(2, words.slice(1));
      const Error error = error_of([&] { scope.receive(1, words.slice(0, 1)).wait(); });
      ++noticed[0];
      throw Error(error);
    };
    EXPECT_EQ(error_of([&] { node.scope(wait_on_the_dead, patience); }).rank(), 1);
    EXPECT_EQ(words[1], 1);

    const std::array<PeerReceive, 2> both{{{1, words.slice(0, 1)}, {2, words.slice(1)}}};
    EXPECT_EQ(error_of([&] { node.gather_receive(both, patience); }).rank(), 1);
    EXPECT_EQ(words[1], 2);
    EXPECT_FALSE(node[1].is_open());
    ++noticed[0];
  });
}

/// Each peer is connected to itself.
MultiChannel looped_back(const ProtectionDomain& pd, std::size_t peers) {
  PreparedMultiChannel prepared(pd, peers);
  const auto endpoints = prepared.endpoints();
  return std::move(prepared).handshake(endpoints);
}

TEST_P(MultiChannels, EndOnlyTheChannelsWithUnfinishedRequests) {
  MultiChannel channels = looped_back(pd, 5);
  const auto with_a_stray_receive = [](MultiScope& scope, Rank stray) {
    scope.receive(stray);
    auto arrival = scope.receive(0);
    scope.send(0, {}).wait();
    arrival.wait();
  };
  const auto throwing = [&](MultiScope& scope) {
    with_a_stray_receive(scope, 1);
    throw std::runtime_error("the user's");
  };
  EXPECT_THROW(channels.scope(throwing), std::runtime_error);

  const auto careless = [&](MultiScope& scope) { with_a_stray_receive(scope, 2); };
  EXPECT_THAT([&] { channels.manual_scope(careless); }, ThrowsError(Errc::cancelled));

  const Error late =
      error_of([&] { channels.scope([&](MultiScope& scope) { scope.receive(3); }, 1ms); });
  EXPECT_EQ(late.code(), Errc::timeout);
  EXPECT_EQ(late.rank(), 3);
  for (Rank peer = 0; peer < 5; ++peer) EXPECT_EQ(channels[peer].is_open(), peer % 4 == 0) << peer;
}

TEST_P(MultiChannels, BoundTheWaitForRoomByADeadline) {
  PreparedMultiChannel prepared(pd, 1, {.receive_depth = 1});
  const auto endpoints = prepared.endpoints();
  MultiChannel channels = std::move(prepared).handshake(endpoints);
  const auto first = channels.post_receive(0);
  EXPECT_THAT([&] { return channels.post_receive(0, {}, 1ms); }, ThrowsError(Errc::timeout));
}

TEST_P(MultiChannels, TestAScopeWithoutBlocking) {
  MultiChannel channels = looped_back(pd, 2);
  MultiScope scope(channels, patience);
  scope.receive(1);
  EXPECT_FALSE(scope.test());
  channels.scope([](MultiScope& inner) { inner.send(1, {}); }, patience);
  for (const Deadline deadline = patience; !scope.test();) ASSERT_FALSE(deadline.expired());
}

TEST_P(MultiChannels, RefuseABadItemBeforePostingAny) {
  MultiChannel channels = looped_back(pd, 2);
  auto word = pd.allocate<int>(2, Remote::write);
  auto foreign = context.allocate_pd().allocate<int>(1);
  const auto unknown_peer = ThrowsError(Errc::out_of_range, "no peer 2", "there are 2");
  EXPECT_THAT([&] { channels.send(2, word); }, unknown_peer);
  EXPECT_THAT([&] { channels.scope([&](MultiScope& scope) { scope.receive(2); }); }, unknown_peer);
  EXPECT_THAT([&] { channels.multicast(std::array<Rank, 2>{0, 2}, word); }, unknown_peer);
  const std::array<PeerSend, 2> sends{{{0, word}, {1, foreign}}};
  EXPECT_THAT([&] { channels.scatter_send(sends); }, ThrowsError(Errc::foreign_region));
  const PeerSpan<int> target(0, word.remote());
  const std::array<PeerWrite, 2> writes{{{word, target}, {word, target[0]}}};
  EXPECT_THAT([&] { channels.scatter_write(writes); }, ThrowsError(Errc::out_of_range));
  EXPECT_TRUE(channels[0].is_open());
  EXPECT_EQ(channels[0].counters().work_requests, 0);

  EXPECT_THAT([&] { std::ignore = PreparedMultiChannel(pd, 2).handshake({}); },
              ThrowsError("0 endpoints for 2 peers"));
  EXPECT_THAT([&] { MultiChannel(Poller(pd), std::vector<Channel>(1)); }, ThrowsError("channel 0"));
}

TEST(PeerSpans, KeepTheirPeerThroughEveryOperation) {
  const PeerSpan<Row> rows(3, {0x1000, 4, 9});
  EXPECT_EQ(rows.slice(1, 2), PeerSpan<Row>(3, {0x1010, 2, 9}));
  EXPECT_EQ(rows.slice(3).size_bytes(), sizeof(Row));
  EXPECT_EQ(PeerBytes(rows[2].field(&Row::value)), PeerBytes(3, {0x1028, 8, 9}));
  EXPECT_EQ(rows.sub_region(8, 4), PeerBytes(3, {0x1008, 4, 9}));
  EXPECT_EQ(rows.sub_region(64), PeerBytes(3, {0x1040, 0, 9}));
  EXPECT_EQ(rows.sub_region(65), std::nullopt);
  EXPECT_EQ(rows.sub_region_unchecked(65, 1), PeerBytes(3, {0x1041, 1, 9}));
  EXPECT_EQ(rows.bytes().as<Row>(), rows);
  EXPECT_THAT([&] { rows[4]; }, ThrowsError(Errc::out_of_range));
}

TEST(PeerSpans, KeepTheirStoredFormat) {
  const PeerSpan<Row> rows(258, {0x1000, 4, 9});
  const std::array<std::uint8_t, 20> peer_record = {
      'V', 'B', 'P', 1, 0, 0, 0, 0, 0, 0, 1, 2, 0x2c, 0xe1, 0x50, 0x95, 0x80, 0x14, 0xb6, 0x25};
  Bytes stored = ByteWriter().put(peer_record).put(rows.span()).bytes();
  EXPECT_EQ(serialize(rows), stored);
  EXPECT_EQ(deserialize<PeerSpan<Row>>(stored), rows);
  EXPECT_EQ(stored.size(), PeerSpan<Row>::serialized_bytes);
  stored[11] = std::byte{3};
  EXPECT_THAT([&] { deserialize<PeerSpan<Row>>(stored); }, ThrowsError(Errc::malformed));
}

}  // namespace
}  // namespace verbena::test
