#include <algorithm>
#include <numeric>
#include <vector>

#include <verbena/verbs/device_memory.hpp>

#include "channel/fixture.hpp"

namespace verbena::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using Word = std::uint64_t;

class Operations : public ChannelPairTest {
 protected:
  Operations() { std::ranges::iota(words, 100); }

  Buffer<Word> words = pd.allocate<Word>(1000);
  Buffer<Word> table = far_pd.allocate<Word>(1000, Remote::all);
};
VERBENA_ON_DEVICE(Operations);

TEST_P(Operations, ASendGathersAndAReceiveScatters) {
  auto arrival = far.post_receive({table.slice(0, 1), table.slice(5, 0), table.slice(2, 9)});
  near.send({words.slice(7, 2), words.slice(0, 1)}, {.immediate = 0x01020304});
  const Received received = arrival.wait();
  EXPECT_EQ(received.bytes, 24U);
  EXPECT_EQ(received.immediate, 0x01020304U);
  EXPECT_FALSE(received.is_write);
  EXPECT_THAT(table.slice(0, 5), ElementsAre(107, 0, 108, 100, 0));
}

TEST_P(Operations, AnEmptyMessageIsAMessage) {
  auto arrival = far.post_receive();
  near.send({});
  EXPECT_EQ(arrival.wait().bytes, 0U);
  EXPECT_EQ(arrival.wait().immediate, std::nullopt);
  expect_working();
}

TEST_P(Operations, AWriteWithAnImmediateConsumesAReceive) {
  auto arrival = far.post_receive(table.slice(0, 1));
  near.write(words.slice(0, 2), table.remote().slice(1), {.immediate = 9});
  const Received received = arrival.wait();
  EXPECT_TRUE(received.is_write);
  EXPECT_EQ(received.bytes, 16U);
  EXPECT_EQ(received.immediate, 9U);
  EXPECT_THAT(table.slice(0, 4), ElementsAre(0, 100, 101, 0));
}

TEST_P(Operations, OneSidedOperationsComeBlockingScopedAndUnpolled) {
  const RemoteSpan<Word> theirs = table.remote();
  near.write(words.slice(0, 1), theirs[0]);
  EXPECT_EQ(near.fetch_add(theirs[0], 5), 100U);
  EXPECT_EQ(near.compare_swap(theirs[0], 105, 1), 105U);
  near.read(words.slice(10, 1), theirs[0]);

  near.scope([&](Scope& scope) {
    scope.write(words.slice(1, 1), theirs[1]);
    EXPECT_EQ(scope.fetch_add(theirs[1], 5).wait(), 101U);
    EXPECT_EQ(scope.compare_swap(theirs[1], 106, 2).wait(), 106U);
    scope.read(words.slice(11, 1), theirs[1]);
  });

  near.post_write(words.slice(2, 1), theirs[2]).wait();
  EXPECT_EQ(near.post_fetch_add(theirs[2], 5).wait(), 102U);
  EXPECT_EQ(near.post_compare_swap(theirs[2], 0, 3).wait(), 107U);
  near.post_read(words.slice(12, 1), theirs[2]).wait();

  EXPECT_THAT(words.slice(10, 3), ElementsAre(1, 2, 107));
  const ChannelCounters counters = near.counters();
  EXPECT_EQ(counters.writes, 3U);
  EXPECT_EQ(counters.bytes_written, 24U);
  EXPECT_EQ(counters.reads, 3U);
  EXPECT_EQ(counters.bytes_read, 24U);
  EXPECT_EQ(counters.atomics, 6U);
}

TEST_P(Operations, TheCallersMemoryWorksOnBothSides) {
  const std::vector<int> source(70'001, 5);
  std::vector<int> target(source.size());
  const auto from = pd.register_memory(source);
  auto into = far_pd.register_memory(target);
  auto arrival = far.post_receive(into);
  near.send(from);
  EXPECT_EQ(arrival.wait().bytes, from.size_bytes());
  EXPECT_EQ(target, source);
}

TEST_P(Operations, AFencedWriteCarriesWhatTheReadBeforeItBrought) {
  table[0] = 42;
  near.scope([&](Scope& scope) {
    scope.read(words.slice(0, 1), table.remote()[0]);
    scope.write(words.slice(0, 1), table.remote()[1], {.fence = true});
  });
  EXPECT_EQ(table[1], 42U);
}

TEST_P(Operations, ListsMayBeLongerThanTheSendQueue) {
  for (const std::uint32_t depth : {1U, 16U, 256U}) {
    reconnect({.send_depth = depth});
    std::ranges::fill(table, 0);
    auto copy = pd.allocate<Word>(words.size());
    std::vector<WriteItem> writes;
    std::vector<ReadItem> reads;
    for (std::size_t i = 0; i < words.size(); ++i) {
      writes.push_back({words.slice(i, 1), table.remote()[999 - i]});
      reads.push_back({copy.slice(i, 1), table.remote()[999 - i]});
    }
    near.write_many(writes);
    near.scope([&](Scope& scope) { scope.read_many(reads); });
    near.write_many({});
    EXPECT_EQ(table[0], words[999]);
    EXPECT_TRUE(std::ranges::equal(copy, words));
  }
}

TEST_P(Operations, ListsAndBatchesComeUnpolledToo) {
  const RemoteSpan<Word> theirs = table.remote();
  const std::array<WriteItem, 2> writes{
      {{words.slice(0, 1), theirs[1]}, {words.slice(1, 1), theirs[0]}}};
  auto written = near.post_write_many(writes);
  auto batched =
      near.post_batch([&](ChannelBatch& batch) { batch.write(words.slice(2, 1), theirs[2]); });
  near.post_flush().wait(patience);
  EXPECT_TRUE(written.done() && batched.done());

  const std::array<ReadItem, 1> reads{{{words.slice(10, 3), theirs}}};
  near.post_read_many(reads).wait(patience);
  EXPECT_THAT(words.slice(10, 3), ElementsAre(101, 100, 102));
}

TEST_P(Operations, RoomAndCountersFollowAMessage) {
  const std::size_t room = far.receive_room();
  far.scope([&](Scope& scope) {
    scope.receive(table);
    EXPECT_EQ(far.receive_room(), room - 1);
    EXPECT_FALSE(scope.has_received());
    near.send(words.slice(0, 3), patience);
    EXPECT_TRUE(far.reactor().wait_until([&] { return scope.has_received(); }, patience));
  });
  EXPECT_EQ(far.receive_room(), room);
  EXPECT_EQ(near.counters().bytes_sent, 24U);
  EXPECT_EQ(far.counters().bytes_received, 24U);
}

TEST_P(Operations, MemoryThatTheCpuCannotReachIsNeverInlined) {
  VERBENA_NEEDS(device_memory);
  const DeviceMemory memory = context.allocate_device_memory(sizeof(Word));
  memory.copy_in(0, std::as_bytes(std::span(words.data(), 1)));
  const OpaqueRegion opaque = pd.register_memory(memory);
  const RemoteSpan<Word> theirs = table.remote();
  auto arrival = far.post_receive(table.slice(0, 1));
  near.send(opaque);
  arrival.wait(patience);
  near.write({words.slice(1, 1), opaque}, theirs.slice(1));
  near.scope([&](Scope& scope) { scope.write(opaque, theirs[3]); });
  near.batch([&](ChannelBatch& batch) { batch.write(opaque, theirs[4]); });
  near.write_many(std::array{WriteItem{opaque, theirs[5]}});
  EXPECT_THAT(table.slice(0, 6), ElementsAre(100, 101, 100, 100, 100, 100));
}

TEST_P(Operations, AWriteMayHaveMoreSlicesThanOneRequestTakes) {
  std::vector<Slice<Word>> slices(300);
  for (std::size_t i = 0; i < 300; ++i) slices[i] = words.slice(299 - i, 1);
  near.write(slices, table.remote());
  EXPECT_EQ(table[0], 399U);
  EXPECT_EQ(table[299], 100U);
  EXPECT_EQ(table[300], 0U);
}

TEST_P(Operations, ABatchMixesOperations) {
  auto arrival = far.post_receive(table.slice(9, 1));
  near.batch([&](ChannelBatch& batch) {
    batch.write(words.slice(0, 2), table.remote());
    batch.fetch_add(words.slice(10), table.remote()[0], 1);
    batch.compare_swap(words.slice(11), table.remote()[1], 101, 7);
    batch.read(words.slice(12, 2), table.remote(), {.fence = true});
    batch.send(words.slice(3, 1));
  });
  arrival.wait();
  EXPECT_THAT(words.slice(10, 4), ElementsAre(100, 101, 101, 7));
  EXPECT_EQ(table[9], 103U);
}

TEST_P(Operations, FlushWaitsForAllThatWasPosted) {
  Pending<> write = near.post_write(words, table.remote());
  EXPECT_FALSE(write.done());
  near.flush();
  EXPECT_TRUE(write.done());
  EXPECT_EQ(near.send_room(), near.send_depth());
  EXPECT_TRUE(std::ranges::equal(table, words));
}

TEST_P(Operations, BadArgumentsAreNamedChangeNothingAndLeaveTheChannelOpen) {
  const RemoteSpan<Word> theirs = table.remote();
  const Slice<Word> one = words.slice(0, 1);
  EXPECT_THAT([&] { near.send(table); }, ThrowsError(Errc::foreign_region, "send to far"));
  EXPECT_THAT([&] { near.receive({one, table}); }, ThrowsError(Errc::foreign_region));
  EXPECT_THAT([&] { near.write(words, theirs.slice(1)); },
              ThrowsError(Errc::out_of_range, "8000", "7992"));
  EXPECT_THAT([&] { near.read(words, theirs[0]); }, ThrowsError(Errc::out_of_range));
  EXPECT_THAT([&] { near.send({one, one, one, one, one}); },
              ThrowsError(Errc::invalid_argument, "max_slices"));
  EXPECT_THAT([&] { near.fetch_add(theirs.slice(1000), 1); }, ThrowsError(Errc::out_of_range));
  EXPECT_THAT([&] { near.fetch_add({theirs.address() + 4, 1, theirs.rkey()}, 1); },
              ThrowsError(Errc::invalid_argument, "multiple of 8"));
  std::vector<WriteItem> items(500, {one, theirs});
  items.push_back({words, theirs[0]});
  EXPECT_THAT([&] { near.write_many(items); }, ThrowsError(Errc::out_of_range));

  EXPECT_EQ(near.counters().work_requests, 0U);
  EXPECT_THAT(table.all(), Each(0));
  expect_working();
}

TEST_P(Operations, BadOptionsAreNamed) {
  EXPECT_THAT([&] { PreparedChannel(pd, {.send_depth = 0}); },
              ThrowsError(Errc::invalid_argument, "send_depth"));
  EXPECT_THAT([&] { PreparedChannel(pd, {.receive_depth = 1U << 30}); },
              ThrowsError(Errc::invalid_argument, "receive_depth"));
  EXPECT_THAT([&] { PreparedChannel(pd, {.max_slices = 1000}); },
              ThrowsError(Errc::invalid_argument, "max_slices"));
}

TEST_P(Operations, AShortReceiveFailsOnBothSidesAndSparesWhatFollowsIt) {
  auto arrival = far.post_receive(table.slice(0, 1));
  auto sent = near.post_send(words.slice(0, 2));
  EXPECT_THAT([&] { arrival.wait(patience); },
              ThrowsError(Status::local_length, "receive from near", "longer than the receive"));
  EXPECT_THAT([&] { sent.wait(patience); }, ThrowsError("send to far", "longer than the peer's"));
  EXPECT_THAT(table.slice(0, 2), Each(0));
}

TEST_P(Operations, ARevokedRegionRefusesThePeer) {
  const RemoteSpan<Word> theirs = table.remote();
  near.write(words.slice(0, 1), theirs);
  table.revoke();
  EXPECT_THAT([&] { near.write(words.slice(1, 1), theirs); },
              ThrowsError(Status::remote_access, "write to far"));
  EXPECT_EQ(table[0], 100U);
  EXPECT_EQ(near.state(), ChannelState::failed);
  EXPECT_THAT([&] { near.send(words); }, ThrowsError(Errc::channel_ended, "failed write"));
}

TEST_P(Operations, AChannelMayBeConnectedToItself) {
  PreparedChannel prepared(pd);
  const ChannelEndpoint own = prepared.endpoint();
  Channel loop = std::move(prepared).handshake(own);
  auto arrival = loop.post_receive(words.slice(1, 1));
  loop.send(words.slice(0, 1));
  arrival.wait();
  EXPECT_EQ(words[1], 100U);
  loop.close();
  EXPECT_EQ(loop.state(), ChannelState::closed);
}

// Other devices' limits, as the embedded device imitates them.

void expect_sends_and_writes(const ProtectionDomain& first, const ProtectionDomain& second,
                             std::size_t bytes) {
  auto [near, far] = channel_pair(first, second);
  auto from = first.allocate<std::uint8_t>(bytes);
  auto into = second.allocate<std::uint8_t>(2 * bytes, Remote::write);
  std::ranges::iota(from, 1);
  auto arrival = far.post_receive(into);
  near.write(from, into.remote().slice(bytes));
  near.send(from);
  EXPECT_EQ(arrival.wait().bytes, bytes);
  EXPECT_TRUE(std::ranges::equal(into.slice(0, bytes), from));
  EXPECT_TRUE(std::ranges::equal(into.slice(bytes), from));
}

TEST(OtherDevices, ResultsAreTheSameWhateverTheDeviceInlines) {
  for (const std::uint32_t limit : {0U, 96U, 912U}) {
    const Imitation imitation({{.name = "nic0", .max_inline_bytes = limit}});
    const auto pd = open("nic0").allocate_pd();
    for (const std::size_t bytes : {1U, 64U, 65U, 96U, 97U, 913U}) {
      expect_sends_and_writes(pd, pd, bytes);
    }
  }
}

TEST(OtherDevices, AMebibyteArrivesWholeBetweenDifferentMtus) {
  const Imitation imitation({{.name = "nic0"}, {.name = "nic1", .mtu = IBV_MTU_1024}});
  expect_sends_and_writes(open("nic0").allocate_pd(), open("nic1").allocate_pd(), 1 << 20);
}

TEST(OtherDevices, WritesAndReadsOverTheMessageLimitAreChunkedAndSendsRefused) {
  const Imitation imitation({{.name = "nic0", .max_message_bytes = 4096}});
  const auto pd = open("nic0").allocate_pd();
  auto channels = channel_pair(pd, pd, {.send_depth = 4});
  Channel& near = channels.first;
  auto from = pd.allocate<int>(100'001);
  auto there = pd.allocate<int>(from.size(), Remote::read_write);
  auto back = pd.allocate<int>(from.size());
  std::ranges::iota(from, 0);

  auto notice = channels.second.post_receive(back);
  near.write({from.slice(0, 777), from.slice(777)}, there.remote(), {.immediate = 3});
  EXPECT_EQ(notice.wait().immediate, 3U);
  near.read(back, there.remote());
  EXPECT_TRUE(std::ranges::equal(back, from));
  EXPECT_THAT([&] { near.send(from.slice(0, 1025)); },
              ThrowsError(Errc::message_too_large, "4100", "4096"));
  EXPECT_TRUE(near.is_open());
}

TEST(OtherDevices, AReadThatTimesOutNeverTouchesItsBufferAgain) {
  const Imitation imitation({{.name = "nic0", .delay = std::chrono::milliseconds(100)}});
  const auto pd = open("nic0").allocate_pd();
  auto channels = channel_pair(pd, pd);
  auto there = pd.allocate<int>(4096, Remote::read);
  auto into = pd.allocate<int>(there.size());
  std::ranges::fill(there, 1);
  EXPECT_THAT([&] { channels.first.read(into, there.remote(), std::chrono::seconds(0)); },
              ThrowsError(Errc::timeout, "read from"));
  std::ranges::fill(into, 2);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_THAT(into.all(), Each(2));
}

TEST(OtherDevices, RequestsBeforeAFailureSucceedAndThoseAfterItFail) {
  const Imitation imitation({{.name = "nic0", .fail_after = 2}});
  const auto pd = open("nic0").allocate_pd();
  auto channels = channel_pair(pd, pd, {.peer = "node4", .rank = 3});
  auto word = pd.allocate<int>(1, Remote::write);
  std::array<Pending<>, 4> writes;
  for (auto& write : writes) write = channels.first.post_write(word, word.remote());
  EXPECT_THAT([&] { writes[3].wait(); },
              ThrowsError(Errc::peer_lost, "write to node4", "status 12", "nic0", "has exited"));
  EXPECT_NO_THROW(writes[1].wait());
  EXPECT_THAT([&] { writes[2].wait(); }, ThrowsError(Errc::peer_lost));
  EXPECT_THAT(channels.first.error(), testing::Optional(testing::Property(&Error::rank, 3U)));
}

TEST(ChannelBookkeeping, ARequestIdGivesItsSequenceAcrossTheWrap) {
  using detail::RequestId;
  for (const detail::Sequence earlier : {RequestId::sequence_mask - 3, (Word{1} << 32) - 3}) {
    const RequestId id{RequestId::make(RequestId::base(77), earlier + 9, detail::Operation::read)};
    EXPECT_EQ(id.sequence(earlier), earlier + 9);
    EXPECT_EQ(id.seat(), 77U);
    EXPECT_EQ(id.operation(), detail::Operation::read);
  }
  EXPECT_LE(sizeof(Pending<>), 24U);
  EXPECT_LE(sizeof(Pending<Received>), 48U);
}

}  // namespace
}  // namespace verbena::test
