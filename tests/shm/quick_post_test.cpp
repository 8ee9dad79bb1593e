// Small requests take a way of their own once a thread has worked a queue pair for a while. That
// way must be as strict as the general one, which is all that a short test ever sees.

#include <algorithm>
#include <cstring>
#include <random>
#include <tuple>

#include <verbena/verbs/memory_window.hpp>

#include "shm/memory_kinds.hpp"

namespace verbena::test {
namespace {

constexpr std::uint32_t depth = 32;
constexpr SendFlags quick = SendFlags::inline_data | SendFlags::signaled;

class ShmQuickPost : public testing::Test {
 protected:
  void SetUp() override {
    const QueuePairOptions options{.send_depth = depth, .receive_depth = depth, .rnr_retries = 0};
    std::tie(sender, receiver) = loopback(pd, pd, options, options, {.channel = &events});
    warm_up();
  }

  void warm_up() {
    for (int round = 0; round < 300; ++round) {
      receiver.receive(in.slice(0, 16));
      ASSERT_EQ(send(8), Status::success);
      ASSERT_TRUE(receiver.next().ok());
    }
    std::ranges::fill(in, std::byte{0});
    std::ranges::fill(out, std::byte{7});
  }

  Status send(std::size_t bytes) const {
    return sender.run(RcRequest<>().send(out.slice(0, bytes)).flags(quick));
  }
  /// Leaves the sender with credit for `count` receives of 16 bytes, and then for `last`.
  void offer(std::uint32_t count, MutableSlices last) {
    for (std::uint32_t i = 0; i <= count; ++i) receiver.receive(in.slice(0, 16));
    receiver.receive(last);
    ASSERT_EQ(send(8), Status::success);
    ASSERT_TRUE(receiver.next().ok());
  }

  ProtectionDomain pd = open_shm0();
  CompletionChannel events = pd.context().create_completion_channel();
  Buffer<std::byte> out = pd.allocate(64);
  Buffer<std::byte> in = pd.allocate(std::size_t{depth} * 32);
  Buffer<std::byte> target = pd.allocate(64, Remote::all);
  End<> sender;
  End<> receiver;
};

TEST_F(ShmQuickPost, BurstsOfEveryKindOfSendArriveExactly) {
  std::mt19937 random(1);
  for (int burst = 0; burst < 300; ++burst) {
    const std::size_t count = 1 + random() % depth;
    std::vector<std::pair<std::size_t, bool>> sent;
    std::ranges::fill(in, std::byte{0});
    for (std::size_t i = 0; i < count; ++i) receiver.receive(in.slice(i * 32, 24), i);
    for (std::size_t i = 0; i < count; ++i) {
      const auto [bytes, has_immediate] = sent.emplace_back(random() % 20, random() % 4 == 0);
      const auto message = out.slice(i, bytes);
      RcRequest<> request;
      has_immediate ? request.send(message, 1000) : request.send(message);
      const SendFlags how = random() % 4 == 0 ? SendFlags::none : SendFlags::inline_data;
      std::ranges::generate(out, [n = 0]() mutable { return static_cast<std::byte>(++n); });
      sender.post(request.id(i).flags(i + 1 == count ? how | SendFlags::signaled : how));
    }
    for (std::size_t i = 0; i < count; ++i) {
      const Completion arrival = receiver.next();
      const auto [bytes, has_immediate] = sent[i];
      ASSERT_EQ(std::tuple(arrival.id(), arrival.status(), arrival.bytes(), arrival.immediate()),
                std::tuple(i, Status::success, bytes,
                           has_immediate ? std::optional(1000U) : std::nullopt));
      ASSERT_TRUE(std::ranges::equal(in.slice(i * 32, bytes), out.slice(i, bytes)));
      ASSERT_THAT(in.slice(i * 32 + bytes, 32 - bytes), Each(std::byte{0}));
    }
    const Completion last = sender.next();
    ASSERT_EQ(std::pair(last.id(), last.status()), std::pair(count - 1, Status::success));
  }
}

// An answer is delivered by a step of its own, up to a length.
TEST_F(ShmQuickPost, AnswersOfAnyLengthArriveExactly) {
  std::mt19937 random(2);
  auto from = pd.allocate(1400);
  auto to = pd.allocate(from.size(), Remote::write);
  for (std::uint32_t turn = 0; turn < 4000; ++turn) {
    const End<>& asker = turn % 2 == 0 ? sender : receiver;
    const End<>& other = turn % 2 == 0 ? receiver : sender;
    const auto message = from.slice(0, random() % (turn % 3 == 0 ? from.size() : 100));
    const bool writes = random() % 2 == 0;
    std::ranges::generate(message, [&] { return static_cast<std::byte>(random() | 1); });
    std::ranges::fill(to, std::byte{0});
    other.receive(to, turn);
    RcRequest<> request;
    writes ? request.write(message, to.remote(), turn) : request.send(message, turn);
    ASSERT_EQ(asker.run(request.flags(SendFlags::signaled)), Status::success);
    const Completion arrival = other.next();
    ASSERT_EQ(std::tuple(arrival.id(), arrival.bytes(), arrival.immediate(),
                         arrival.opcode() != Opcode::receive),
              std::tuple(turn, message.size(), turn, writes));
    ASSERT_TRUE(std::ranges::equal(to.slice(0, message.size()), message));
    ASSERT_THAT(to.slice(message.size(), to.size() - message.size()), Each(std::byte{0}));
  }
}

TEST_F(ShmQuickPost, TheSendAfterTheLastReceiveFindsNone) {
  offer(5, in.slice(0, 16));
  for (int i = 0; i < 6; ++i) ASSERT_EQ(send(8), Status::success);
  EXPECT_EQ(send(8), Status::rnr_retry_exceeded);
}

TEST_F(ShmQuickPost, AShortReceiveAmongLongOnesFailsItsSend) {
  for (int i = 0; i < 6; ++i) receiver.receive(in.slice(0, 16));
  receiver.receive(in.slice(32, 4));
  offer(0, in.slice(0, 16));  // The last send of a budget is checked on its own.
  for (int i = 0; i < 5; ++i) ASSERT_EQ(send(8), Status::success);
  sender.post(RcRequest<>().send(out.slice(0, 8)).flags(quick));
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(receiver.next().ok());
  EXPECT_EQ(receiver.next().status(), Status::local_length);
  EXPECT_EQ(sender.next().status(), Status::remote_invalid_request);
  EXPECT_THAT(in.slice(32, 32), Each(std::byte{0}));
}

TEST_F(ShmQuickPost, AnOddReceiveInAChainFailsItsOwnSendAndNoOther) {
  for (std::uint32_t odd = 0; odd < depth; ++odd) {
    SetUp();
    std::array<ibv_sge, depth> sges{};
    std::array<ibv_recv_wr, depth + 1> chain{};
    for (std::size_t i = 0; i < depth; ++i) {
      sges[i] = in.slice(i * 32, 16).raw().sge();
      chain[i] = {.wr_id = i, .next = &chain[i + 1], .sg_list = &sges[i], .num_sge = 1};
    }
    chain.back() = {.sg_list = sges.data(), .num_sge = 1};
    if (odd % 3 == 0) sges[odd].length = 4;
    if (odd % 3 == 1) sges[odd].lkey = ibv_inc_rkey(sges[odd].lkey);
    if (odd % 3 == 2) sges[odd].addr = reinterpret_cast<std::uintptr_t>(in.data()) + in.size() - 4;

    ibv_recv_wr* refused = nullptr;
    EXPECT_EQ(::ibv_post_recv(receiver.qp.native(), chain.data(), &refused), ENOMEM);
    EXPECT_EQ(refused, &chain.back());
    for (std::size_t i = 0; i < odd; ++i) {
      ASSERT_EQ(send(8), Status::success);
      ASSERT_EQ(receiver.next().id(), i);
    }
    EXPECT_NE(send(8), Status::success) << odd;
    EXPECT_EQ(std::ranges::count(in, std::byte{7}), 8 * odd);
  }
}

// A receive that repeats the one of a lap before is not checked again.
TEST_F(ShmQuickPost, AChainThatGoesRoundIsTakenAtItsWordEachTime) {
  enum Change : std::uint8_t { moved, shortened, rekeyed, deregistered, changes };
  for (std::uint32_t odd = 0; odd < depth; ++odd) {
    SetUp();
    std::array<std::byte, std::size_t{depth} * 32> memory{};
    auto region = pd.register_memory(memory);
    std::array<ibv_sge, depth> sges{};
    std::array<ibv_recv_wr, depth> chain{};
    for (std::size_t i = 0; i < depth; ++i) {
      sges[i] = region.slice(i * 32, 16).raw().sge();
      chain[i] = {
          .next = i + 1 < depth ? &chain[i + 1] : nullptr, .sg_list = &sges[i], .num_sge = 1};
    }
    std::uint64_t next_id = 0;
    const auto go_round = [&](std::size_t sends) {
      memory = {};
      for (ibv_recv_wr& request : chain) request.wr_id = next_id++;
      ibv_recv_wr* refused = nullptr;
      ASSERT_EQ(::ibv_post_recv(receiver.qp.native(), chain.data(), &refused), 0);
      for (std::size_t i = 0; i < sends; ++i) {
        ASSERT_EQ(send(8), Status::success);
        ASSERT_EQ(receiver.next().id(), chain[i].wr_id);
      }
    };
    for (int lap = 0; lap < 3; ++lap) go_round(depth);

    const auto change = static_cast<Change>(odd % changes);
    if (change == moved) sges[odd].addr += 16;
    if (change == shortened) sges[odd].length = 4;
    if (change == rekeyed) sges[odd].lkey = ibv_inc_rkey(sges[odd].lkey);
    if (change == deregistered) region = {};
    const std::size_t good = change == deregistered ? 0 : odd;
    go_round(good);
    EXPECT_EQ(send(8) == Status::success, change == moved) << odd;
    EXPECT_EQ(receiver.next().ok(), change == moved) << odd;
    EXPECT_EQ(std::ranges::count(memory, std::byte{7}), 8 * (change == moved ? good + 1 : good));
    EXPECT_EQ(memory.at(std::size_t{odd} * 32), std::byte{0}) << odd;
  }
}

// A new queue may get the entries of an old one from the allocator.
TEST(ShmFirstLap, NoReceiveIsTakenOnTrust) {
  ChildProcess untouched([](SideChannel& /*parent*/) {
    const auto pd = open_shm0();
    const auto other_pd = pd.context().allocate_pd();
    auto own = pd.allocate(32);
    auto foreign = other_pd.allocate(16);
    const QueuePairOptions options{.receive_depth = 100, .receive_sges = 2};
    for (int i = 0; i < 4; ++i) {
      const auto [first, second] = loopback(other_pd, options);
      for (const End<>* end : {&first, &first, &second, &second}) end->receive(foreign);
    }
    const auto [sender, receiver] = loopback(pd, options);
    std::array sges{own.slice(0, 8).raw().sge(), own.slice(8, 8).raw().sge(),
                    foreign.all().raw().sge()};
    ibv_recv_wr second{.sg_list = &sges[2], .num_sge = 1};
    ibv_recv_wr first{.next = &second, .sg_list = sges.data(), .num_sge = 2};
    ibv_recv_wr* refused = nullptr;
    ASSERT_EQ(::ibv_post_recv(receiver.qp.native(), &first, &refused), 0);
    ASSERT_EQ(sender.run(RcRequest<>().send(own.slice(16, 8))), Status::success);
    ASSERT_TRUE(receiver.next().ok());
    sender.post(RcRequest<>().send(own.slice(16, 8)).flags(SendFlags::signaled));
    EXPECT_EQ(receiver.next().status(), Status::local_protection);
    EXPECT_NE(sender.next().status(), Status::success);
  });
  untouched.join();
}

// Small sends leave it to the next long one to note that they hold none of the staging area.
TEST_F(ShmQuickPost, LongSendsAmongSmallOnesDoNotOverwriteEachOther) {
  constexpr std::uint32_t most = 400;
  constexpr std::size_t longest = 8000;
  const QueuePairOptions deep{.send_depth = most, .receive_depth = most};
  std::tie(sender, receiver) = loopback(pd, pd, deep, deep);
  warm_up();
  auto from = pd.allocate(most + longest);
  auto to = pd.allocate(most * longest);
  std::mt19937 random(3);
  std::ranges::generate(from, [&] { return static_cast<std::byte>(random()); });
  std::array<std::size_t, most> sizes{};
  for (std::uint32_t i = 0; i < most; ++i) receiver.receive(to.slice(i * longest, longest));
  std::uint32_t received = 0;
  for (std::uint32_t sent = 0; sent < 20 * most; ++sent) {
    const std::uint32_t place = sent % most;
    sizes.at(place) = random() % 8 == 0 ? longest - random() % 3000 : 8;
    sender.post(RcRequest<>().send(from.slice(place, sizes.at(place))).flags(SendFlags::signaled));
    // The receiver stays so far behind that the staging area is about full.
    for (; received + 300 < sent; ++received) {
      const std::uint32_t oldest = received % most;
      ASSERT_EQ(sender.next().status(), Status::success);
      ASSERT_EQ(receiver.next().bytes(), sizes.at(oldest));
      ASSERT_EQ(std::memcmp(&to[oldest * longest], &from[oldest], sizes.at(oldest)), 0) << received;
      receiver.receive(to.slice(oldest * longest, longest));
    }
  }
}

/// Writes with an immediate, after one that has shown the way.
class ShmQuickNotice : public ShmQuickPost {
 protected:
  void SetUp() override {
    ShmQuickPost::SetUp();
    offer(2, in.slice(0, 16));
    ASSERT_EQ(notify(), Status::success);
    ASSERT_EQ(receiver.next().immediate(), 5U);
    std::ranges::fill(target, std::byte{0});
  }

  Status notify(std::size_t offset = 0) const {
    const RemoteBytes to(place.address() + offset, 40, place.rkey());
    return sender.run(RcRequest<>().write(out.slice(0, 40), to, 5).flags(SendFlags::signaled));
  }

  const RemoteBytes place = target.remote();
};

TEST_F(ShmQuickNotice, EachTakesOneReceive) {
  for (int i = 0; i < 2; ++i) ASSERT_EQ(notify(3), Status::success);
  EXPECT_EQ(std::ranges::count(target, std::byte{7}), 40);
  EXPECT_THAT(target.slice(3, 40), Each(std::byte{7}));
  EXPECT_EQ(notify(), Status::rnr_retry_exceeded);
}

TEST_F(ShmQuickNotice, OnePastTheEndChangesNothing) {
  EXPECT_EQ(notify(25), Status::remote_access);
  EXPECT_THAT(target, Each(std::byte{0}));
}

TEST_F(ShmQuickNotice, OneWithARevokedKeyChangesNothing) {
  target.revoke();
  EXPECT_EQ(notify(), Status::remote_access);
  EXPECT_THAT(target, Each(std::byte{0}));
}

TEST_F(ShmQuickNotice, NoneSucceedsOnceTheReceiverHasFailed) {
  ASSERT_FALSE(receiver.qp.set_error());
  EXPECT_EQ(notify(), Status::retry_exceeded);
  EXPECT_THAT(target, Each(std::byte{0}));
}

TEST_F(ShmQuickNotice, AnArmedQueueOnEitherSideGetsItsEvent) {
  for (const End<>* end : {&sender, &receiver}) {
    ASSERT_FALSE(end->cq.arm());
    ASSERT_EQ(notify(), Status::success);
    const auto fired = events.wait(patience);
    EXPECT_TRUE(fired && fired->native() == end->cq.native());
  }
}

TEST_F(ShmQuickPost, SendsAndWritesShareTheRoomInTheQueue) {
  offer(depth - 2, in.slice(0, 16));
  RcRequest<> request;
  for (std::uint32_t i = 0; i < depth; ++i) {
    i % 8 == 7 ? request.write(out.slice(0, 8), target.remote()) : request.send(out.slice(0, 8));
    sender.post(request.flags(SendFlags::inline_data));
  }
  request.send(out.slice(0, 8)).flags(SendFlags::inline_data);
  EXPECT_EQ(request.post_on(sender.qp).error().value(), ENOMEM);
  request.write(out.slice(0, 8), target.remote()).flags(SendFlags::inline_data);
  EXPECT_EQ(request.post_on(sender.qp).error().value(), ENOMEM);
}

TEST_F(ShmQuickPost, NoSendSucceedsOnceEitherSideHasFailed) {
  offer(5, in.slice(0, 16));
  ASSERT_EQ(send(8), Status::success);
  ASSERT_FALSE(receiver.qp.set_error());
  EXPECT_EQ(send(8), Status::retry_exceeded);
  EXPECT_EQ(send(8), Status::flushed);
}

TEST_F(ShmQuickPost, AnArmedQueueOnEitherSideGetsItsEvent) {
  offer(5, in.slice(0, 16));
  for (const End<>* end : {&sender, &receiver}) {
    ASSERT_EQ(send(8), Status::success);
    ASSERT_FALSE(end->cq.arm());
    ASSERT_EQ(send(8), Status::success);
    const auto fired = events.wait(patience);
    EXPECT_TRUE(fired && fired->native() == end->cq.native());
  }
}

TEST_F(ShmQuickPost, AWrongLocalKeyFailsASend) {
  offer(5, in.slice(0, 16));
  RcRequest<> request;
  ++request.send(out.slice(0, 8)).native().sg_list->lkey;
  EXPECT_EQ(sender.run(request), Status::local_protection);
}

TEST_F(ShmQuickPost, WritesReadsAndAtomicsTouchOnlyTheirBytes) {
  for (std::size_t bytes = 1; bytes <= 16; ++bytes) {
    std::ranges::fill(target, std::byte{0});
    const RemoteBytes place = target.remote().slice(3, bytes);
    ASSERT_EQ(sender.run(RcRequest<>().write(out.slice(0, bytes), place)), Status::success);
    EXPECT_EQ(std::ranges::count(target, std::byte{7}), bytes);
    ASSERT_EQ(sender.run(RcRequest<>().read(in.slice(1, bytes), place)), Status::success);
    EXPECT_THAT(in.slice(1, bytes), Each(std::byte{7}));
    EXPECT_EQ(std::ranges::count(in, std::byte{7}), bytes);
  }
  auto old = pd.allocate<std::uint64_t>(1);
  const auto word = target.remote().slice(32, 8).as<std::uint64_t>();
  ASSERT_EQ(sender.run(RcRequest<>().fetch_add(old, word, 5)), Status::success);
  ASSERT_EQ(sender.run(RcRequest<>().compare_swap(old, word, 5, 9)), Status::success);
  EXPECT_EQ(old[0], 5U);
  ASSERT_EQ(sender.run(RcRequest<>().fetch_add(old, word, 0)), Status::success);
  EXPECT_EQ(old[0], 9U);
}

TEST_F(ShmQuickPost, AKeyThatHasJustWorkedIsRefusedOnceItIsRevoked) {
  const RemoteBytes whole = target.remote();
  ASSERT_EQ(sender.run(RcRequest<>().read(in.slice(0, 8), whole)), Status::success);
  target.revoke();
  EXPECT_EQ(sender.run(RcRequest<>().write(out.slice(0, 8), whole)), Status::remote_access);
  EXPECT_THAT(target, Each(std::byte{0}));
}

TEST_F(ShmQuickPost, AWindowKeepsNoOldRangeWhenItsKeyAndVersionComeRoundAgain) {
  auto halves = pd.allocate(16, {.windows = true});
  std::array<std::byte, 8> memory{};
  auto elsewhere = pd.register_memory(memory, {.windows = true});
  const MemoryWindow window = pd.allocate_window(WindowType::type1);
  const auto bind = [&](Slice<std::byte> range) {
    const RemoteBytes bound = window.bind(receiver.qp, range, Remote::write);
    EXPECT_TRUE(receiver.next().ok());
    return bound;
  };
  const RemoteBytes old = bind(halves.slice(0, 8));
  ASSERT_EQ(sender.run(RcRequest<>().write(in.slice(0, 8), old)), Status::success);
  for (int i = 1; i < 1 << 16; ++i) bind(elsewhere.all());
  ASSERT_EQ(bind(halves.slice(8, 8)).rkey(), old.rkey());

  warm_up();
  EXPECT_EQ(sender.run(RcRequest<>().write(out.slice(0, 8), old)), Status::remote_access);
  EXPECT_THAT(halves, Each(std::byte{0}));
}

TEST_F(ShmQuickPost, AKeyThatHasJustServedAReadNeedNotServeAWrite) {
  const auto table = pd.allocate(8, Remote::read);
  const RemoteBytes whole = table.remote();
  ASSERT_EQ(sender.run(RcRequest<>().read(in.slice(0, 8), whole)), Status::success);
  EXPECT_EQ(sender.run(RcRequest<>().write(out.slice(0, 8), whole)), Status::remote_access);
  EXPECT_THAT(table, Each(std::byte{0}));
}

TEST_F(ShmQuickPost, AWritePastTheEndOfItsRegionChangesNothing) {
  const RemoteBytes whole = target.remote();
  ASSERT_EQ(sender.run(RcRequest<>().read(in.slice(0, 8), whole)), Status::success);
  const RemoteBytes astride(whole.address() + 60, 8, whole.rkey());
  EXPECT_EQ(sender.run(RcRequest<>().write(out.slice(0, 8), astride)), Status::remote_access);
  EXPECT_THAT(target, Each(std::byte{0}));
}

TEST_F(ShmQuickPost, AMisalignedAtomicChangesNothing) {
  auto old = pd.allocate<std::uint64_t>(1);
  ASSERT_EQ(sender.run(RcRequest<>().read(old, target.remote())), Status::success);
  RcRequest<> request;
  request.fetch_add(old, target.remote().as<std::uint64_t>(), 1).native().wr.atomic.remote_addr +=
      4;
  EXPECT_EQ(sender.run(request), Status::remote_invalid_request);
  EXPECT_THAT(target, Each(std::byte{0}));
}

}  // namespace
}  // namespace verbena::test
