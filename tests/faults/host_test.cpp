// What the host does around a program: forks, containers, and ports that go down.

#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <future>
#include <numeric>

#include <verbena/channel/messenger.hpp>
#include <verbena/verbs/async_event.hpp>

#include "faults/fixture.hpp"
#include "support/census.hpp"
#include "support/forbid.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

/// Destroys the objects in a forked child, as returning from `main` there would.
void destroy_in_a_child(auto&... objects) {
  ChildProcess([&](SideChannel&) { ([](auto) {}(std::move(objects)), ...); }).join();
}

using Forks = JobTest;
VERBENA_ON_DEVICE(Forks);

TEST_P(Forks, LeaveTheParentsTransfersIntact) {
  auto ends = channel_pair(pd, pd);
  constexpr std::size_t count = 20'000;
  auto source = pd.allocate<std::uint64_t>(2 * count);
  std::ranges::iota(source, 1);
  auto owned = pd.allocate<std::uint64_t>(count);
  std::vector<std::uint64_t> storage(count);
  auto callers = pd.register_memory(storage);
  auto first = ends.second.post_receive(owned);
  auto second = ends.second.post_receive(callers);

  auto departure = ends.first.post_send(source.slice(0, count));
  // NOLINTNEXTLINE(bugprone-command-processor): its fork is what is tested.
  EXPECT_EQ(std::system("exit 0"), 0);
  ChildProcess child([](SideChannel& parent) { parent.meet(); });
  // If the child shared the pinned pages, this would leave them to it and the device.
  std::ranges::fill(storage, 0);
  ends.first.send(source.slice(count), patience);
  first.wait(patience);
  second.wait(patience);
  EXPECT_TRUE(std::ranges::equal(owned, source.slice(0, count)));
  EXPECT_TRUE(std::ranges::equal(storage, source.slice(count)));
  child.meet();
}

TEST_P(Forks, DoNotHideTheParentsDeath) {
  ChildProcess peer([](SideChannel& test) {
    const Channel channel = channel_over(test, open_device().allocate_pd());
    if (::fork() != 0) ::pause();
    // The child lives until the test hangs up.
    try {
      test.meet();
      test.receive<bool>();
    } catch (const std::exception&) {
      ::_exit(0);
    }
  });
  Channel channel = channel_over(peer, pd, {.peer = "the parent", .probe_interval = 10ms});
  peer.meet();
  peer.kill();
  EXPECT_THAT([&] { channel.receive({}, 20s); }, ThrowsError(Errc::peer_lost, "the parent"));
}

TEST_P(Forks, LetTheChildDestroyHandlesWithRequestsInFlight) {
  auto ends = channel_pair(pd, pd);
  auto word = pd.allocate<std::uint64_t>(1, Remote::atomic);
  word[0] = 5;
  auto old = ends.first.post_fetch_add(word.remote(), 1);
  auto arrival = ends.second.post_receive();

  auto pair = channel_pair(pd, pd);
  Messenger sender(std::move(pair.first), {.ring_bytes = 4096});
  Messenger receiver(std::move(pair.second), {.ring_bytes = 4096});
  auto large = pd.allocate(50'000);
  Bytes landed(large.size());
  PendingSend departure = sender.start_send_in_place(large);
  PendingReceive message = receiver.start_receive(landed);
  while (!receiver.receive_is_midway())
    ASSERT_FALSE(departure.test() || message.test().has_message());

  destroy_in_a_child(old, arrival, ends, departure, message, sender, receiver);
  EXPECT_EQ(old.wait(patience), 5U);
  ends.first.send({}, patience);
  EXPECT_EQ(arrival.wait(patience).bytes, 0U);
  while (!departure.test()) static_cast<void>(message.test());
  EXPECT_EQ(message.wait(patience), large.size());
}

TEST_P(Forks, LetTheChildDestroyANodeInTheMiddleOfABarrier) {
  const Scoreboard board;
  run_job(2, [&](Node& node) {
    Barrier barrier = node.make_barrier();
    if (node.rank() == 1) board.await(0, 1);
    barrier.arrive(patience);
    if (node.rank() == 0) destroy_in_a_child(barrier, node);
    board[0] = 1;
    barrier.wait();
    EXPECT_EQ(node.all_reduce(1, Reduce::sum, patience), 2);
  });
}

TEST_P(Forks, LetTheChildDestroyAListenerAndAConnectionInTheMaking) {
  Listener listener(pd, any_port, {.secret = job_secret()});
  Connector connector(pd, {"localhost", listener.address().port}, {.secret = job_secret()});
  std::optional<Channel> client = connector.try_finish();
  destroy_in_a_child(listener, connector);
  auto server = std::async([&] { return listener.accept(patience); });
  if (!client) client = connector.finish(patience);
  EXPECT_TRUE(server.get().is_open());
}

TEST_P(Forks, LetTheChildDestroyAnRdmaCmListenerAndItsChannels) {
  if (!on_soft_roce()) GTEST_SKIP() << "it needs the guest's address";
  constexpr auto setup = verbena::Setup::rdma_cm;
  Listener listener(pd, {"192.0.2.1", 0}, {.secret = job_secret(), .setup = setup});
  auto ends = connect_to_own(listener, pd, setup);
  destroy_in_a_child(listener, ends);
  expect_working(ends);
  ends = connect_to_own(listener, pd, setup);
}

using Survivors = JobTest;
VERBENA_ON_DEVICE(Survivors);

TEST_P(Survivors, InABarrierLearnOfADeathThatEndedAnothersCollective) {
  run_job(3, [](Node& node) {
    Barrier barrier = node.make_barrier(BarrierAlgorithm::centralized);
    barrier.arrive_and_wait(patience);
    if (node.rank() == 2) vanish();
    // As if the broadcast had reached rank 1, which now waits for rank 0 alone.
    const Error error = error_of([&] {
      node.rank() == 0 ? node.broadcast(Bytes(1), 2) : barrier.arrive_and_wait(patience);
    });
    EXPECT_EQ(error.code(), Errc::peer_lost) << error.what();
    EXPECT_EQ(error.rank(), 2U) << error.what();
    EXPECT_EQ(node.subgroup({0, 1}, patience).all_reduce(1, Reduce::sum, patience), 2);
  });
}

/// Moves more than /dev/shm could hold, into both kinds of memory, and kills the peer.
void work_in_a_container() {
  constexpr std::size_t count = (65 << 20) / sizeof(std::uint64_t);
  constexpr std::size_t some = 100'000;
  ChildProcess peer([](SideChannel& parent) {
    const auto pd = open("shm0").allocate_pd();
    std::vector<std::uint64_t> storage(some, 7);
    const auto callers = pd.register_memory(storage, Remote::read);
    const auto owned = pd.allocate<std::uint64_t>(count, Remote::read_write);
    const Channel channel = channel_over(parent, pd);
    parent.send(std::pair(callers.remote(), owned.remote()));
    parent.meet();
  });
  const auto pd = open("shm0").allocate_pd();
  Channel channel = channel_over(peer, pd);
  using Words = RemoteSpan<std::uint64_t>;
  const auto [callers, owned] = peer.receive<std::pair<Words, Words>>();
  std::vector<std::uint64_t> storage(some);
  auto mine = pd.register_memory(storage);
  channel.read(mine, callers, patience);
  for (std::size_t done = 0; done + some <= count; done += some) {
    channel.write(mine, owned.slice(done, some), patience);
  }
  std::ranges::fill(storage, 0);
  channel.read(mine, owned.slice(count - 2 * some, some), patience);
  EXPECT_EQ(std::ranges::count(storage, 7), some);

  peer.kill();
  EXPECT_THAT([&] { channel.read(mine, owned, patience); }, ThrowsError(Errc::peer_lost));
  struct statvfs shm{};
  ASSERT_EQ(::statvfs("/dev/shm", &shm), 0);
  EXPECT_EQ(shm.f_bfree * shm.f_frsize, 64U << 20);
  EXPECT_EQ(count_entries("/dev/shm"), 0U);
}

TEST(ShmContainer, WithASmallDevShmAndNoCrossProcessCopiesWorksAndKeepsNothing) {
  if (std::getenv("IN_A_CONTAINER") != nullptr) return work_in_a_container();
  // NOLINTNEXTLINE(bugprone-command-processor): a constant command.
  if (std::system("unshare -rmn true") != 0) GTEST_SKIP() << "user namespaces are forbidden here";
  ChildProcess([](SideChannel&) {
    for (const int call : {SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd}) {
      forbid(static_cast<std::uint32_t>(call));
    }
    const std::string script =
        "mount -t tmpfs -o size=64m tmpfs /dev/shm && IN_A_CONTAINER=1 exec " +
        std::string("\"$0\" --gtest_filter='ShmContainer.*' --gtest_brief=1");
    ::execlp("unshare", "unshare", "-rmn", "sh", "-c", script.c_str(), program_invocation_name,
             nullptr);
    FAIL() << "unshare cannot be started";
  }).join();
}

TEST(ShmPort, ThatGoesDownIsReportedFailsChannelsByNameAndServesNewOnesOnceItIsBack) {
  const Imitation devices{{.name = "nic0"}, {.name = "nic1"}};
  const auto here = open("nic0").allocate_pd();
  const auto there = open("nic1").allocate_pd();
  const AsyncEvents events(here.context());
  const auto set_port = [&](ibv_port_state state) {
    shm::set_port_state(here.context().device().native(), state);
    const std::optional<AsyncEvent> event = events.wait(patience);
    return event ? to_string(*event) : "no event";
  };
  const auto quick = [](const char* peer) {
    return ChannelOptions{.peer = peer, .probe_interval = 1ms, .queue_pair = {.ack_timeout = 1ms}};
  };
  Listener listener(here, any_port, {.secret = job_secret()});
  auto [near, far] = channel_pair(here, there, quick("far"), quick("near"));
  auto idle = connect_to_own(listener, there);

  EXPECT_THAT(set_port(IBV_PORT_DOWN), ::testing::HasSubstr("port 1"));
  EXPECT_THAT([&] { near.send({}, patience); }, ThrowsError(Errc::peer_lost, "to far", "nic0"));
  EXPECT_THAT([&] { far.receive({}, patience); }, ThrowsError(Errc::peer_lost, "from near"));
  EXPECT_THAT([&] { connect_to_own(listener, there); }, ThrowsError(Errc::port_down, "nic0"));

  EXPECT_EQ(set_port(IBV_PORT_ACTIVE), "port 1: port active");
  expect_working(idle);
  auto fresh = connect_to_own(listener, there);
  expect_working(fresh);
}

}  // namespace
}  // namespace verbena::test
