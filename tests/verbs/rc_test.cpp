#include <arpa/inet.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

class Rc : public DeviceTest {};
VERBENA_ON_DEVICE(Rc);

TEST_P(Rc, SendsToAnotherProcess) {
  ChildProcess peer([](SideChannel& parent) {
    const auto pd = open_device().allocate_pd();
    const auto end = connect_across(parent, pd);
    auto message = pd.allocate<int>(100'000);
    count_from(message, 7);
    EXPECT_EQ(end.run(RcRequest<>().send(message, 0x01020304)), Status::success);
  });
  const auto end = connect_across(peer, pd);
  auto inbox = pd.allocate<int>(200'000);
  end.receive(inbox, 42);

  const Completion done = end.next();
  ASSERT_EQ(done.status(), Status::success);
  EXPECT_EQ(done.id(), 42U);
  EXPECT_EQ(done.opcode(), Opcode::receive);
  EXPECT_TRUE(done.is_receive());
  EXPECT_EQ(done.bytes(), 100'000 * sizeof(int));
  EXPECT_EQ(done.qp_number(), end.qp.number());
  EXPECT_EQ(done.immediate(), 0x01020304U);
  EXPECT_EQ(ntohl(done.native().imm_data), 0x01020304U);
  EXPECT_TRUE(counts_from(inbox.slice(0, 100'000), 7));
  EXPECT_EQ(inbox[100'000], 0);
  peer.join();
}

/// Everything one-sided, on the memory of a process that is blocked in a system call meanwhile.
void expect_one_sided_access(const ProtectionDomain& pd, bool callers_memory) {
  struct Row {
    std::uint32_t key;
    std::uint64_t counter;
    std::uint32_t values[3000];
  };
  ChildProcess peer([=](SideChannel& parent) {
    const auto pd = open(device_name()).allocate_pd();
    std::vector<Row> rows(3);
    auto table =
        callers_memory ? pd.register_memory(rows, Remote::all) : pd.allocate<Row>(3, Remote::all);
    count_from(std::span(table[1].values), 5);
    const auto end = connect_across(parent, pd);
    parent.send(table.remote());
    parent.meet();
    EXPECT_TRUE(counts_from(table[2].values, 5));
    EXPECT_EQ(table[2].counter, 100U);
    EXPECT_EQ(table[2].key, 0U);
  });
  const auto end = connect_across(peer, pd);
  const auto table = peer.receive<RemoteSpan<Row>>();
  std::vector<std::uint32_t> storage(3000);
  auto values = callers_memory ? pd.register_memory(storage) : pd.allocate<std::uint32_t>(3000);
  auto old = pd.allocate<std::uint64_t>(1);
  const auto counter = table[2].field(&Row::counter);

  RcRequest<> request;
  EXPECT_EQ(end.run(request.read(values, table[1].field(&Row::values))), Status::success);
  EXPECT_TRUE(counts_from(values, 5));
  EXPECT_EQ(end.run(request.write(values, table[2].field(&Row::values))), Status::success);
  EXPECT_EQ(end.run(request.fetch_add(old, counter, 9)), Status::success);
  EXPECT_EQ(old[0], 0U);
  EXPECT_EQ(end.run(request.compare_swap(old, counter, 8, 50)), Status::success);
  EXPECT_EQ(old[0], 9U);
  EXPECT_EQ(end.run(request.compare_swap(old, counter, 9, 100)), Status::success);
  EXPECT_EQ(old[0], 9U);
  peer.meet();
}

TEST_P(Rc, ReachesOwnedMemoryOfASleepingProcess) { expect_one_sided_access(pd, false); }

TEST_P(Rc, ReachesCallersMemoryOfASleepingProcess) { expect_one_sided_access(pd, true); }

TEST_P(Rc, CarriesEverySizeWhole) {
  const auto [a, b] = loopback(pd);
  auto from = pd.allocate<std::uint8_t>(300'000);
  auto owned = pd.allocate<std::uint8_t>(300'000, Remote::read_write);
  std::vector<std::uint8_t> storage(300'000);
  auto callers = pd.register_memory(storage, Remote::read_write);
  count_from(from, 1);

  for (Region<std::uint8_t>* to : {&owned, &callers}) {
    for (const std::size_t size : {0U, 1U, 63U, 64U, 65U, 1000U, 4096U, 4097U, 70'001U, 262'145U}) {
      SCOPED_TRACE(size);
      const auto expect_arrival = [&] {
        EXPECT_TRUE(counts_from(to->slice(3, size), 2));
        EXPECT_EQ((*to)[2] + (*to)[3 + size], 0);
        std::ranges::fill(to->slice(3, size), 0);
      };
      b.receive(to->slice(3));
      EXPECT_EQ(a.run(RcRequest<>().send(from.slice(1, size))), Status::success);
      EXPECT_EQ(b.next().bytes(), size);
      expect_arrival();
      EXPECT_EQ(a.run(RcRequest<>().write(from.slice(1, size), to->remote().slice(3))),
                Status::success);
      expect_arrival();
    }
  }
}

TEST_P(Rc, GathersAndScattersAcrossRegions) {
  const auto [a, b] = loopback(pd, {.send_sges = 3, .receive_sges = 3});
  auto head = pd.allocate<std::uint8_t>(3);
  std::vector<std::uint8_t> storage(5);
  auto tail = pd.register_memory(storage);
  auto into = pd.allocate<std::uint8_t>(10, Remote::read);
  count_from(head, 1);
  count_from(tail, 4);

  b.receive({into.slice(8, 2), into.slice(2, 0), into.slice(0, 7)});
  ASSERT_EQ(a.run(RcRequest<3>().send({head, head.slice(0, 0), tail})), Status::success);
  EXPECT_EQ(b.next().bytes(), 8U);
  EXPECT_THAT(into, ElementsAre(3, 4, 5, 6, 7, 8, 0, 0, 1, 2));

  const std::vector<Slice<std::uint8_t>> list = {tail, head};
  ASSERT_EQ(a.run(RcRequest<3>().read(list, into.remote().slice(2))), Status::success);
  EXPECT_THAT(tail, ElementsAre(5, 6, 7, 8, 0));
  EXPECT_THAT(head, ElementsAre(0, 1, 2));
}

TEST_P(Rc, WriteWithImmediateConsumesAReceiveAndLeavesItsBufferAlone) {
  const auto [a, b] = loopback(pd);
  auto from = pd.allocate<int>(4);
  auto to = pd.allocate<int>(4, Remote::write);
  auto inbox = pd.allocate<int>(4);
  count_from(from, 1);
  b.receive(inbox, 5);

  a.post(RcRequest<>().write(from, to.remote(), 77));
  EXPECT_EQ(a.next().opcode(), Opcode::write);
  const Completion done = b.next();
  EXPECT_EQ(done.opcode(), Opcode::receive_write);
  EXPECT_EQ(done.id(), 5U);
  EXPECT_EQ(done.immediate(), 77U);
  EXPECT_EQ(done.bytes(), to.size_bytes());
  EXPECT_THAT(to, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(inbox, Each(0));
}

TEST_P(Rc, AChainCompletesInOrderAndReportsOnlySignaledRequests) {
  const auto [a, b] = loopback(pd);
  auto from = pd.allocate<int>(8);
  auto to = pd.allocate<int>(8, Remote::write);
  count_from(from, 10);
  std::array<RcRequest<>, 8> chain;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    chain[i].write(from.slice(i, 1), to.remote()[i]).id(i);
    chain[i].flags(i % 4 == 3 ? SendFlags::signaled : SendFlags::none);
    if (i > 0) chain[i - 1].chain(chain[i]);
  }

  for (int round = 0; round < 2; ++round) {
    std::ranges::fill(to, 0);
    a.qp.post(chain[0]).check();
    EXPECT_EQ(a.next().id(), 3U);
    EXPECT_EQ(a.next().id(), 7U);
    EXPECT_TRUE(counts_from(to, 10));
  }
  chain[3].unchain();
  a.qp.post(chain[0]).check();
  EXPECT_EQ(a.next().id(), 3U);
  EXPECT_TRUE(a.stays_quiet());
}

TEST_P(Rc, SignalAllReportsUnsignaledRequests) {
  const auto [a, b] = loopback(pd, {.signal_all = true});
  EXPECT_EQ(a.run(RcRequest<>().write({}, {}).flags(SendFlags::none)), Status::success);
}

TEST_P(Rc, InlineDataIsCopiedByThePost) {
  const auto [a, b] = loopback(pd);
  ASSERT_GE(a.qp.capacity().max_inline_data, 32U);
  auto from = pd.allocate<int>(8);
  auto inbox = pd.allocate<int>(8);
  count_from(from, 1);

  a.post(RcRequest<>().send(from).flags(SendFlags::inline_data | SendFlags::signaled));
  std::ranges::fill(from, -1);
  b.receive(inbox);
  EXPECT_TRUE(b.next().ok());
  EXPECT_TRUE(counts_from(inbox, 1));
}

TEST_P(Rc, AFencedWriteCarriesWhatAnEarlierReadFetched) {
  const auto [a, b] = loopback(pd);
  auto theirs = pd.allocate<int>(8, Remote::read_write);
  auto relay = pd.allocate<int>(4);
  count_from(theirs.slice(0, 4), 1);
  RcRequest<> fetch;
  RcRequest<> store;
  fetch.read(relay, theirs.remote()).flags(SendFlags::none).chain(store);
  store.write(relay, theirs.remote().slice(4));
  store.flags(SendFlags::fence | SendFlags::inline_data | SendFlags::signaled);

  EXPECT_EQ(a.run(fetch), Status::success);
  EXPECT_THAT(theirs, ElementsAre(1, 2, 3, 4, 1, 2, 3, 4));
}

TEST_P(Rc, ASendWaitsForALateReceiver) {
  const auto [a, b] = loopback(pd);
  auto message = pd.allocate<int>(2);
  message[0] = 99;
  a.post(RcRequest<>().send(message.slice(0, 1)));
  std::this_thread::sleep_for(2s);
  EXPECT_TRUE(a.stays_quiet());

  b.receive(message.slice(1));
  EXPECT_TRUE(a.next().ok());
  EXPECT_TRUE(b.next().ok());
  EXPECT_EQ(message[1], 99);
}

TEST_P(Rc, AtomicsOfSeveralProcessesLoseNoUpdate) {
  constexpr std::uint64_t rounds = 300;
  auto counter = pd.allocate<std::uint64_t>(1, Remote::atomic);
  const auto add = [target = counter.remote()](SideChannel& parent) {
    const auto pd = open_device().allocate_pd();
    const auto end = connect_across(parent, pd);
    auto old = pd.allocate<std::uint64_t>(1);
    parent.meet();
    for (std::uint64_t i = 0; i < rounds; ++i) {
      ASSERT_EQ(end.run(RcRequest<>().fetch_add(old, target, 1)), Status::success);
    }
  };
  ChildProcess first(add);
  ChildProcess second(add);
  const auto to_first = connect_across(first, pd);
  const auto to_second = connect_across(second, pd);
  first.meet();
  second.meet();
  first.join();
  second.join();
  EXPECT_EQ(counter[0], 2 * rounds);
}

TEST_P(Rc, TheHandshakeSetsEveryOption) {
  const QueuePairOptions ours{.send_depth = 33,
                              .receive_depth = 17,
                              .send_sges = 2,
                              .receive_sges = 3,
                              .inline_bytes = 48,
                              .access = Remote::read,
                              .psn = 0x123456,
                              .mtu = Mtu::bytes_2048,
                              .read_depth = 2,
                              .ack_timeout = 60ms,
                              .retries = 5,
                              .rnr_delay = 1ms,
                              .rnr_retries = 3};
  const auto [a, b] =
      loopback(pd, pd, ours, {.psn = 0x654321, .mtu = Mtu::bytes_512, .read_depth = 4});

  const ibv_qp_attr set = a.qp.query();
  EXPECT_EQ(a.qp.query_state(), QpState::ready_to_send);
  EXPECT_EQ(set.dest_qp_num, b.qp.number());
  EXPECT_EQ(set.sq_psn, 0x123456U);
  EXPECT_EQ(set.rq_psn, 0x654321U);
  EXPECT_EQ(set.path_mtu, IBV_MTU_512);
  EXPECT_EQ(set.max_rd_atomic, 2);
  EXPECT_EQ(b.qp.query().max_dest_rd_atomic, 2);
  EXPECT_EQ(set.qp_access_flags, unsigned{IBV_ACCESS_REMOTE_READ});
  EXPECT_EQ(set.timeout, 14);        // 67 ms
  EXPECT_EQ(set.min_rnr_timer, 14);  // 1.28 ms
  EXPECT_EQ(set.retry_cnt, 5);
  EXPECT_EQ(set.rnr_retry, 3);
  EXPECT_GE(a.qp.capacity().max_send_wr, 33U);
  EXPECT_GE(a.qp.capacity().max_recv_wr, 17U);
  EXPECT_GE(a.qp.capacity().max_send_sge, 2U);
  EXPECT_GE(a.qp.capacity().max_recv_sge, 3U);
  EXPECT_GE(a.qp.capacity().max_inline_data, 48U);
  EXPECT_EQ(a.qp.path().mtu, Mtu::bytes_512);
  EXPECT_EQ(a.qp.peer(), b.qp.endpoint());
  EXPECT_FALSE(a.qp.endpoint().allows_writes);
  EXPECT_TRUE(b.qp.endpoint().allows_writes);
}

TEST_P(Rc, SequenceNumbersWrap) {
  const auto [a, b] = loopback(pd, {.psn = 0xfffffe, .mtu = Mtu::bytes_256});
  auto from = pd.allocate<int>(1000);
  auto to = pd.allocate<int>(1000, Remote::write);
  count_from(from, 0);
  EXPECT_EQ(a.run(RcRequest<>().write(from, to.remote())), Status::success);
  EXPECT_TRUE(counts_from(to, 0));
}

TEST_P(Rc, AQueuePairCanBeItsOwnPeer) {
  const auto cq = context.create_cq(4);
  auto prepared = pd.create_qp(cq);
  const Endpoint self = prepared.endpoint();
  const End<> end{cq.share(), std::move(prepared).handshake(self)};
  auto memory = pd.allocate<int>(2, Remote::write);
  memory[0] = 3;
  EXPECT_EQ(end.run(RcRequest<>().write(memory.slice(0, 1), memory.remote()[1])), Status::success);
  EXPECT_EQ(memory[1], 3);
}

}  // namespace
}  // namespace verbena::test
