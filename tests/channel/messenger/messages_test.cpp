#include <random>

#include <verbena/channel/poller.hpp>
#include <verbena/verbs/device_memory.hpp>

#include "channel/messenger/fixture.hpp"
#include "net/stranger.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_view_literals;
using enum Receipt::Status;

static_assert(std::convertible_to<const std::vector<int>&, MessageBytes>);
static_assert(!std::convertible_to<const std::vector<int>&, MessageBuffer>);
static_assert(!std::convertible_to<std::vector<std::string>&, MessageBytes>);
static_assert(!std::convertible_to<decltype("a terminator too"), MessageBytes>);

constexpr std::size_t large = 5 * default_ring + 3;
constexpr std::array edge_sizes = std::to_array<std::size_t>(
    {0, 1, 7, 8, 16, 17, 63, 64, 65, 1000, 4096, 24575, 24576, 65535, 65536, 65537, 70001, large});

class Messages : public MessengerPairTest {};
VERBENA_ON_DEVICE(Messages);

TEST_P(Messages, EverySizeArrivesWhole) {
  for (const std::size_t size : edge_sizes) expect_carried(size);
}

TEST_P(Messages, ASentMessageArrivesWithNoFurtherCall) {
  for (const std::size_t size : {std::size_t{8}, std::size_t{1000}, default_ring}) {
    near.send(message_of(size), patience);
    expect_next(size);
  }
}

TEST_P(Messages, ARingsWorthFitsWhereverTheLastMessageEnded) {
  for (std::size_t before = 1; before < default_ring; before += 4999) {
    expect_carried(before);
    near.send(message_of(default_ring), patience);
    expect_next(default_ring);
  }
}

TEST_P(Messages, AReceiverThatTakesNothingStallsTheSenderAndLosesNothing) {
  for (const std::size_t size : {0UL, 8UL, 1000UL, default_ring}) {
    const std::uint64_t count = fill_far(size);
    EXPECT_GE(count, 1);
    EXPECT_LE(count, far.channel().receive_depth());
    EXPECT_LE(count * size, 2 * default_ring);
    EXPECT_THAT([&] { near.send(message_of(size), 1ms); },
                ThrowsError(Errc::timeout, "send to far", "no room", "Nothing was lost"));
    for (std::uint64_t i = 0; i < count; ++i) expect_next(size, i);
    EXPECT_EQ(far.try_borrow().status, not_yet);
  }
}

TEST_P(Messages, OneDirectionFlowsWhileTheOtherIsFull) {
  const std::uint64_t count = fill_far(8);
  std::swap(near, far);
  for (std::uint64_t i = 0; i < 600; ++i) expect_carried(8, i);
  std::swap(near, far);
  for (std::uint64_t i = 0; i < count; ++i) expect_next(8, i);
}

TEST_P(Messages, AReceiveThatTimesOutLeavesTheConnectionUsable) {
  Bytes buffer(large);
  EXPECT_THAT([&] { return far.receive(buffer, 1ms); }, ThrowsError(Errc::timeout, "no message"));
  EXPECT_THAT([&] { return far.borrow(no_wait); }, ThrowsError(Errc::timeout));
  EXPECT_THAT([&] { return far.start_receive(buffer).wait(1ms); }, ThrowsError(Errc::timeout));
  expect_carried(100);
}

TEST_P(Messages, AShortBufferReportsTheSizeAndConsumesNothing) {
  for (const std::size_t size : {1UL, 16UL, 1000UL, default_ring + 1}) {
    const Bytes sent = message_of(size);
    PendingSend send = near.start_send(sent);
    Bytes buffer(size - 1);
    const Receipt receipt = far.try_receive(buffer, patience);
    EXPECT_EQ(receipt.status, short_buffer);
    EXPECT_EQ(receipt.size, size);
    EXPECT_THAT([&] { return far.receive(buffer, patience); },
                testing::Throws<ShortBuffer>(testing::Property(&ShortBuffer::needed, size)));
    send.wait(patience);
    expect_next(size);
  }
}

TEST_P(Messages, AReservationIsSentAsFarAsItIsCommitted) {
  for (const std::size_t size : {0UL, 8UL, 5000UL, default_ring}) {
    const std::span<std::byte> room = near.reserve(default_ring, patience);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(room.data()) % 8, 0);
    std::ranges::copy(message_of(size), room.begin());
    near.commit(size);
    expect_next(size);
  }
}

// On shm0 they take turns with one block of the heap.
TEST_P(Messages, LongReservationsOfBothSidesKeepTheirBytesThroughOtherCalls) {
  for (const std::size_t size : {default_ring, default_ring / 4 + 1, default_ring / 2}) {
    const std::span<std::byte> room = near.reserve(size, patience);
    std::ranges::copy(message_of(size, 1), room.begin());
    EXPECT_FALSE(near.try_borrow().has_message());
    std::ranges::copy(message_of(size, 2), far.reserve(size, patience).begin());
    far.commit(size);
    EXPECT_TRUE(same(required(near.receive_bytes(patience)), message_of(size, 2)));
    near.commit(size);
    std::ranges::fill(far.reserve(size, patience), std::byte{});
    expect_next(size, 1);
  }
}

TEST_P(Messages, ReservationsOfEveryLengthShareALargeRing) {
  constexpr MessengerOptions large{.ring_bytes = 512 << 10};
  reconnect(large, large);
  for (const std::size_t size : {300'000U, 100U, 65'537U, 65'536U, 400'000U, 20'000U, 524'288U}) {
    std::ranges::copy(message_of(size), near.reserve(size, patience).begin());
    near.commit(size);
    expect_next(size);
  }
}

TEST_P(Messages, AReservationHoldsNothingOfAnotherConnections) {
  std::ranges::fill(near.reserve(default_ring, patience), std::byte{0x5a});
  near.commit(0);
  for (const std::size_t size : {default_ring / 2, default_ring}) {
    EXPECT_EQ(std::ranges::count(far.reserve(size, patience), std::byte{0x5a}), 0);
  }
}

TEST_P(Messages, MisusedReservationsAreRefusedAndSendNothing) {
  EXPECT_THAT([&] { return near.reserve(default_ring + 1); },
              ThrowsError(Errc::message_too_large, "ring_bytes"));
  EXPECT_EQ(near.reserve(10, patience).size(), 10);
  EXPECT_THAT([&] { near.commit(11); }, ThrowsError(Errc::out_of_range));
  expect_carried(8);
  EXPECT_THAT([&] { near.commit(1); }, ThrowsError(Errc::invalid_argument, "no reservation"));
  expect_carried(9);
}

TEST_P(Messages, ABorrowedMessageStaysPutWhileTheSenderGoesOn) {
  for (const std::size_t size : {8UL, 3000UL}) {
    near.send(message_of(size, 99), patience);
    const auto borrowed = far.borrow(patience);
    const std::uint64_t count = fill_far(size);
    far.send("meanwhile"sv, patience);
    EXPECT_TRUE(same(required(borrowed), message_of(size, 99)));
    far.release();
    for (std::uint64_t i = 0; i < count; ++i) expect_next(size, i);
  }
}

TEST_P(Messages, BorrowingALargeMessageSurvivesTimeoutsAndAChangeOfMind) {
  const Bytes sent = message_of(large);
  PendingSend send = near.start_send(sent);
  EXPECT_THAT([&] { return far.borrow(5ms); }, ThrowsError(Errc::timeout));
  Bytes buffer(large);
  ASSERT_TRUE(eventually([&] {
    static_cast<void>(send.test());
    return far.try_receive(buffer).has_message();
  }));
  EXPECT_TRUE(same(buffer, sent));
}

TEST_P(Messages, RegisteredMemoryIsSentInPlace) {
  auto memory = pd.allocate(large);
  for (const std::size_t size : edge_sizes) {
    std::ranges::copy(message_of(size), memory.begin());
    PendingSend send = near.start_send_in_place(memory.slice(0, size));
    Bytes received;
    Receipt receipt;
    ASSERT_TRUE(eventually([&] {
      if (!receipt.has_message()) receipt = far.try_receive_bytes(received);
      return send.test() && receipt.has_message();
    }));
    EXPECT_TRUE(same(received, message_of(size))) << size;
  }
  auto foreign = context.allocate_pd().allocate(100);
  EXPECT_THAT([&] { near.send_in_place(foreign); }, ThrowsError(Errc::foreign_region));
  expect_carried(8);
}

TEST_P(Messages, MemoryThatTheCpuCannotReachGoesOnlyInPlace) {
  VERBENA_NEEDS(device_memory);
  const DeviceMemory memory = context.allocate_device_memory(8);
  memory.copy_in(0, message_of(8));
  const OpaqueRegion region = pd.register_memory(memory);
  EXPECT_THAT([&] { near.send(region.all()); }, ThrowsError(Errc::invalid_argument, "in_place"));
  near.send_in_place(region, patience);
  expect_next(8);
}

TEST_P(Messages, ABatchNeedsAtMostOneRequestForSixteenSmallMessages) {
  for (const std::uint64_t count : {16U, 2000U}) {
    const std::uint64_t before = near.channel().counters().work_requests;
    near.batch([&] {
      for (std::uint64_t i = 0; i < count; ++i) near.send(message_of(8, i), patience);
    });
    EXPECT_LE(near.channel().counters().work_requests - before, count / 16);
    for (std::uint64_t i = 0; i < count; ++i) expect_next(8, i);
  }
}

TEST_P(Messages, ABatchKeepsItsOrderAndIsDeliveredEvenIfItThrows) {
  const auto fill = [&] {
    for (const std::size_t size : {3UL, 0UL, 5000UL, 1024UL}) near.send(message_of(size), patience);
    near.batch([&] { near.send(message_of(9), patience); });
    std::ranges::copy(message_of(21), near.reserve(100, patience).begin());
    near.commit(21);
    throw std::runtime_error("the user's");
  };
  EXPECT_THROW(near.batch(fill), std::runtime_error);
  for (const std::size_t size : {3UL, 0UL, 5000UL, 1024UL, 9UL, 21UL}) expect_next(size);
}

TEST_P(Messages, AWaitInsideABatchSendsWhatCameBefore) {
  near.batch([&] {
    near.send(message_of(8), patience);
    EXPECT_EQ(near.try_borrow(1ms).status, not_yet);
    expect_next(8);
  });
}

TEST_P(Messages, AMessageOverEitherSidesLimitIsRefusedAndHarmsNothing) {
  reconnect({}, {.max_message_bytes = 10});
  EXPECT_EQ(near.max_message_bytes(), 10);
  const auto refusal = ThrowsError(Errc::message_too_large, "11 bytes", "max_message_bytes is 10");
  EXPECT_THAT([&] { near.send(message_of(11)); }, refusal);
  near.batch([&] {
    near.send(message_of(10), patience);
    EXPECT_THAT([&] { near.send(message_of(11)); }, refusal);
  });
  expect_next(10);
}

TEST_P(Messages, AbandoningALargeSendEndsTheConnectionAndSaysSo) {
  near.send(message_of(8), patience);
  const Bytes sent = message_of(large);
  EXPECT_FALSE(near.try_send(sent));
  EXPECT_TRUE(near.send_is_midway());
  EXPECT_THAT([&] { near.send("other"sv); }, ThrowsError(Errc::invalid_argument, "in progress"));
  near.cancel_send();
  EXPECT_THAT([&] { near.send("other"sv); }, ThrowsError(Errc::channel_ended, "abandoned midway"));

  reconnect();
  EXPECT_THAT([&] { near.send(sent, 5ms); }, ThrowsError(Errc::timeout, "abandoned midway"));
  EXPECT_THAT([&] { return far.receive_bytes(patience); }, ThrowsError(Errc::peer_lost));
}

TEST_P(Messages, AbandoningALargeReceiveEndsTheConnectionAndSaysSo) {
  const Bytes sent = message_of(large);
  const PendingSend send = near.start_send(sent);
  Bytes buffer(large);
  {
    PendingReceive receive = far.start_receive(buffer);
    ASSERT_TRUE(
        eventually([&] { return receive.test().has_message() || far.receive_is_midway(); }));
    EXPECT_THAT([&] { return far.borrow(); }, ThrowsError(Errc::invalid_argument, "in progress"));
  }
  EXPECT_THAT([&] { return far.receive(buffer); },
              ThrowsError(Errc::channel_ended, "abandoned midway"));
}

TEST_P(Messages, CancellingBeforeAnythingHasMovedLosesNothing) {
  const std::uint64_t count = fill_far(8);
  const Bytes sent = message_of(large);
  EXPECT_FALSE(near.start_send(sent).cancel());
  Bytes buffer(large);
  PendingReceive receive = far.start_receive(buffer);
  EXPECT_TRUE(far.try_send("polls"sv, patience));
  EXPECT_EQ(receive.cancel().status, not_yet);
  EXPECT_THAT([&] { return receive.test(); }, ThrowsError(Errc::cancelled));
  for (std::uint64_t i = 0; i < count; ++i) expect_next(8, i);
  expect_carried(large);
}

TEST_P(Messages, APendingMessageOutlivesItsMessenger) {
  Bytes buffer(8);
  PendingReceive receive = far.start_receive(buffer);
  far = {};
  near.send(message_of(8), patience);
  EXPECT_EQ(receive.wait(patience), 8);
  EXPECT_EQ(receive.wait(), 8);
  EXPECT_TRUE(same(buffer, message_of(8)));
}

TEST_P(Messages, ShutdownDeliversEverythingThenTheEndAndLeavesTheOtherDirection) {
  const std::uint64_t count = fill_far(100);
  near.shutdown(patience);
  EXPECT_THAT([&] { near.send("late"sv); }, ThrowsError(Errc::channel_ended, "shut down"));
  for (std::uint64_t i = 0; i < count; ++i) expect_next(100, i);
  EXPECT_EQ(far.borrow(patience), std::nullopt);
  EXPECT_EQ(far.try_receive({}).status, end_of_stream);
  std::swap(near, far);
  expect_carried(large);
}

TEST_P(Messages, ClosingWithoutAShutdownIsNotTheEndOfTheStream) {
  near.send(message_of(8), patience);
  near.channel().reactor().wait_until([&] { return false; }, 20ms);
  near = {};
  expect_next(8);
  EXPECT_THAT([&] { return far.borrow(patience); }, ThrowsError(Errc::peer_closed, "shutdown"));
}

TEST_P(Messages, ShutdownSucceedsOnceThePeerHasTakenEverythingAndLeft) {
  expect_carried(8);
  far = {};
  EXPECT_THAT([&] { return near.borrow(patience); }, ThrowsError(Errc::peer_closed));
  EXPECT_TRUE(near.try_shutdown());
}

TEST_P(Messages, TheSmallerRingHolds) {
  reconnect({.ring_bytes = 1}, {.ring_bytes = 100'000});
  EXPECT_EQ(near.ring_bytes(), 4096);
  EXPECT_EQ(far.ring_bytes(), 4096);
  for (int turn = 0; turn < 2; ++turn) {
    for (const std::size_t size : edge_sizes) expect_carried(size);
    std::swap(near, far);
  }
}

TEST_P(Messages, TheShallowestQueuesWork) {
  reconnect({}, {}, {.send_depth = 2, .receive_depth = 1});
  for (const std::size_t size : edge_sizes) expect_carried(size);
}

TEST_P(Messages, AnUnfitChannelOrOptionIsNamed) {
  EXPECT_THAT([] { return Messenger(Channel()); }, ThrowsError(Errc::invalid_argument, "empty"));
  auto [first, second] = channel_pair(pd, pd);
  const Pending<Received> posted = first.post_receive();
  EXPECT_THAT([&] { return Messenger(std::move(first)); }, ThrowsError("receives posted"));
  EXPECT_THAT([&] { reconnect({.ring_bytes = ~std::size_t{0}}); }, ThrowsError("ring_bytes"));
}

TEST_P(Messages, RandomTrafficOfEveryKindKeepsItsOrder) {
  reconnect({.ring_bytes = 4096}, {.ring_bytes = 8192}, {.send_depth = 8, .receive_depth = 32});
  std::mt19937_64 random(1);
  std::vector<std::size_t> sizes(on_shm0() ? 3000 : 300);
  for (std::size_t& size : sizes) size = random() % (std::size_t{2} << (random() % 14));

  std::size_t sent = 0;
  Bytes outgoing = message_of(sizes[0], 0);
  const auto send_one = [&] {
    if (sent == sizes.size()) return;
    if (outgoing.size() <= near.ring_bytes() && random() % 4 == 0) {
      const auto room = near.try_reserve(outgoing.size());
      if (!room) return;
      std::ranges::copy(outgoing, room->begin());
      near.commit(outgoing.size());
    } else if (!near.try_send(outgoing)) {
      return;
    }
    if (++sent != sizes.size()) outgoing = message_of(sizes[sent], sent);
  };
  const auto send_some = [&] {
    for (auto left = random() % 20; left != 0; --left) send_one();
  };

  std::size_t received = 0;
  Bytes buffer(1 << 14);
  ASSERT_TRUE(eventually([&] {
    random() % 2 == 0 ? near.batch(send_some) : send_some();
    for (auto left = random() % 20; left != 0; --left) {
      const bool borrows = !far.receive_is_midway() && random() % 2 == 0;
      const Receipt receipt = borrows ? far.try_borrow() : far.try_receive(buffer);
      if (!receipt.has_message()) break;
      EXPECT_TRUE(same(receipt.bytes(), message_of(sizes.at(received), received))) << received;
      ++received;
    }
    return received == sizes.size();
  }));
}

TEST_P(Messages, APollerReportsEveryStepOfALargeMessage) {
  Poller poller(pd);
  auto [first, second] = channel_pair(pd, pd, {.poller = poller}, {.poller = poller, .token = 1});
  near = Messenger(std::move(first));
  far = Messenger(std::move(second));
  const Bytes sent = message_of(large);
  Bytes buffer(large);
  bool is_sent = near.try_send(sent);
  for (bool is_received = false; !is_sent || !is_received;) {
    const std::uint64_t token = required(poller.wait(patience)).token;
    if (token == 0) is_sent = is_sent || near.try_send(sent);
    if (token == 1) is_received = is_received || far.try_receive(buffer).has_message();
  }
  EXPECT_TRUE(same(buffer, sent));
}

class MessagesOnImitations : public MessengerPairTest {
 protected:
  void expect_all_sizes_on(const shm::Settings& settings) {
    const Imitation imitation{settings};
    pd = open(settings.name).allocate_pd();
    reconnect();
    for (const std::size_t size : edge_sizes) expect_carried(size);
  }
};
VERBENA_ON_DEVICE(MessagesOnImitations);

TEST_P(MessagesOnImitations, ADeviceThatInlinesNothing) {
  expect_all_sizes_on({.name = "plain0", .max_inline_bytes = 0, .optional_features = false});
}

TEST_P(MessagesOnImitations, ADeviceThatCarriesOnlyShortMessages) {
  expect_all_sizes_on({.name = "short0", .max_message_bytes = 5000});
  EXPECT_EQ(near.ring_bytes(), 4096);
}

TEST_P(MessagesOnImitations, EachEndPinsAtMost256KiB) {
  const ScopedLimit limit(RLIMIT_MEMLOCK, 2 * (rlim_t{256} << 10));
  expect_all_sizes_on({.name = "pinning0", .pins_memory = true});
}

TEST_P(MessagesOnImitations, ADeviceThatReadsMemoryLate) {
  for (const bool takes_snapshots : {true, false}) {
    expect_all_sizes_on({.name = "slow0", .optional_features = takes_snapshots, .delay = 200us});
    const std::uint64_t count = fill_far(5000);
    for (std::uint64_t i = 0; i < count; ++i) expect_next(5000, i);
  }
}

}  // namespace
}  // namespace verbena::test
