// Peers die, freeze and fork, and hosts forbid system calls.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <set>
#include <thread>
#include <tuple>

#include <verbena/channel/prepared_channel.hpp>

#include "shm/device.hpp"
#include "shm/memory_kinds.hpp"
#include "support/census.hpp"
#include "support/forbid.hpp"

namespace verbena::test {
namespace {

/// Any wait for this would outlast the test.
const QueuePairOptions endless_retries{.ack_timeout = 0ns};

TEST(ShmSurvival, AllocatedMemoryIsServedWhileItsOwnerIsStopped) {
  ChildProcess owner([](SideChannel& parent) {
    const auto pd = open_shm0();
    const auto end = connect_across(parent, pd);
    // In a segment of the heap that did not exist when the two connected.
    auto memory = pd.allocate<std::uint64_t>(20'000'000, Remote::all);
    parent.send(memory.remote().slice(19'000'000, 2));
    parent.meet();
    EXPECT_THAT(memory.slice(19'000'000, 2), ElementsAre(4, 2));
  });
  const auto pd = open_shm0();
  const auto end = connect_across(owner, pd);
  const auto theirs = owner.receive<RemoteWords>();
  owner.stop();
  auto mine = pd.allocate<std::uint64_t>(2);
  count_from(mine, 1);
  EXPECT_EQ(end.run(RcRequest<>().write(mine, theirs)), Status::success);
  EXPECT_EQ(end.run(RcRequest<>().fetch_add(mine, theirs, 3)), Status::success);
  EXPECT_EQ(end.run(RcRequest<>().read(mine, theirs)), Status::success);
  EXPECT_THAT(mine, ElementsAre(4, 2));
  owner.resume();
  owner.meet();
}

TEST(ShmSurvival, APeerThatIsStoppedBeforeThisSidesHandshakeIsNotTakenForDead) {
  ChildProcess peer([](SideChannel& parent) {
    const auto end = connect_across(parent, open_shm0());
    parent.meet();
  });
  const auto pd = open_shm0();
  End<> end{pd.context().create_cq(4)};
  auto prepared = pd.create_qp(end.cq, {.ack_timeout = 10us});
  const Endpoint remote = peer.exchange(prepared.endpoint());
  peer.meet();
  peer.stop();
  end.qp = std::move(prepared).handshake(remote);
  end.post(RcRequest<>().write({}, {}));
  EXPECT_TRUE(end.stays_quiet());
  peer.resume();
  EXPECT_EQ(end.next().status(), Status::success);
  peer.meet();
}

/// Connects to a child that does `last_act`, and expects a send that waits for it to fail.
void expect_death_to_be_noticed(const std::function<void(SideChannel&)>& last_act, bool then_kill) {
  ChildProcess peer([&](SideChannel& parent) {
    const auto pd = open_shm0();
    const auto end = connect_across(parent, pd);
    parent.meet();
    last_act(parent);
  });
  const auto pd = open_shm0();
  const auto end = connect_across(peer, pd, endless_retries);
  end.post(RcRequest<>());
  peer.meet();
  if (then_kill) {
    peer.meet();
    peer.kill();
  }
  EXPECT_EQ(end.next().status(), Status::retry_exceeded);
  peer.kill();
}

TEST(ShmSurvival, ADeathIsNoticedThoughAForkedChildLivesOn) {
  expect_death_to_be_noticed(
      [](SideChannel& parent) {
        if (::fork() != 0) parent.meet();
        // Both wait here until they are killed, or the test hangs up.
        try {
          parent.receive<bool>();
        } catch (const std::exception&) {
          ::_exit(0);
        }
      },
      true);
}

TEST(ShmSurvival, AnExecCountsAsADeath) {
  expect_death_to_be_noticed([](SideChannel&) { ::execlp("sleep", "sleep", "60", nullptr); },
                             false);
}

TEST(ShmSurvival, ASendThatSucceededOutlivesItsSender) {
  ChildProcess sender([](SideChannel& parent) {
    const auto pd = open_shm0();
    auto message = pd.allocate<std::uint64_t>(100);
    count_from(message, 1);
    const auto end = connect_across(parent, pd);
    EXPECT_EQ(end.run(RcRequest<>().send(message)), Status::success);
  });
  const auto pd = open_shm0();
  auto into = pd.allocate<std::uint64_t>(100);
  const auto end = connect_across(sender, pd);
  end.receive(into);
  sender.join();
  EXPECT_TRUE(end.next().ok());
  EXPECT_TRUE(counts_from(into, 1));
}

TEST(ShmSurvival, TheCommonLineOutlivesEitherEnd) {
  const auto pd = open_shm0();
  const auto line_of = [](const End<>& end) {
    return shm::control_table().common_line(end.qp.native());
  };
  for (const std::size_t leaver : {0U, 1U}) {
    std::array<End<>, 2> ends;
    std::tie(ends[0], ends[1]) = loopback(pd);
    for (const End<>& end : ends) ASSERT_EQ(end.run(RcRequest<>().write({}, {})), Status::success);
    const abi::CommonLine* const line = line_of(ends.at(1 - leaver));
    ASSERT_NE(line, nullptr);
    EXPECT_EQ(line->words[7], 0U);
    line_of(ends.at(leaver))->words[7] = 42;
    ends.at(leaver).qp = {};
    // These would take the leaver's inbox, if it were free.
    for (int i = 0; i < 8; ++i) EXPECT_TRUE(pd.create_qp(ends.at(leaver).cq));
    EXPECT_EQ(line->words[7], 42U);
  }
}

TEST(ShmSurvival, AnAnswerOutlivesTheQueuePairThatGaveIt) {
  const auto pd = open_shm0();
  Words source(pd, Kind::caller, 100, Remote::read);
  count_from(source.region, 1);
  auto into = pd.allocate<std::uint64_t>(100);
  for (int round = 0; round < 50; ++round) {
    auto [reader, target] = loopback(pd);
    std::ranges::fill(into, 0);
    reader.post(RcRequest<>().read(into, source.region.remote()));
    target = {};
    ASSERT_TRUE(reader.next().ok());
    ASSERT_TRUE(counts_from(into, 1));
  }
}

/// A process that freezes in the middle of copying a send or write of ones, until it is told to go
/// on. It does so by making a page of its source fault.
class FrozenWriter : public ChildProcess {
 public:
  static constexpr std::size_t words = 16'384;

  FrozenWriter() : ChildProcess(run) {}

  /// A write to `target`, or if that is empty, a send.
  void start_and_freeze(RemoteWords target) {
    send(target);
    meet();
  }
  Status thaw() {
    meet();
    return receive<Status>();
  }

 private:
  static void run(SideChannel& parent) {
    constexpr std::size_t bytes = words * 8;
    static auto* const source = static_cast<std::uint64_t*>(
        ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    static SideChannel& side = parent;
    std::fill_n(source, words, 1);
    const auto pd = open_shm0();
    auto region = pd.register_memory(std::span(source, words));
    const auto end = connect_across(parent, pd);
    const auto target = parent.receive<RemoteWords>();

    ::mprotect(source + words / 2, bytes / 2, PROT_NONE);
    std::signal(SIGSEGV, [](int) {
      side.meet();  // NOLINT(bugprone-signal-handler): it interrupts only a copy.
      side.meet();  // NOLINT(bugprone-signal-handler)
      ::mprotect(source, bytes, PROT_READ | PROT_WRITE);  // NOLINT(bugprone-signal-handler)
    });
    RcRequest<> request;
    parent.send(end.run(target.empty() ? request.send(region) : request.write(region, target)));
  }
};

TEST(ShmSurvival, AWriterThatWasFrozenInMidCopyChangesNothingAfterRevocation) {
  FrozenWriter writer;
  const auto pd = open_shm0();
  auto memory = pd.allocate<std::uint64_t>(2 * FrozenWriter::words, Remote::write);
  std::ranges::fill(memory, 7);
  const auto end = connect_across(writer, pd);
  writer.start_and_freeze(memory.remote().slice(3, FrozenWriter::words));

  memory.revoke();
  const std::vector revoked(memory.begin(), memory.end());
  EXPECT_EQ(revoked[3], 1U);
  EXPECT_THAT(memory.slice(3 + FrozenWriter::words / 2), Each(7));
  EXPECT_EQ(writer.thaw(), Status::remote_access);
  EXPECT_TRUE(std::ranges::equal(memory, revoked));
}

TEST(ShmSurvival, ACancelledReceiveStaysQuietAndItsRegionServesOtherPeers) {
  FrozenWriter writer;
  const auto pd = open_shm0();
  auto memory = pd.allocate<std::uint64_t>(FrozenWriter::words, Remote::write);
  const auto end = connect_across(writer, pd);
  end.receive(memory);
  writer.start_and_freeze({});

  ASSERT_FALSE(end.qp.set_error());
  EXPECT_EQ(end.next().status(), Status::flushed);
  const auto [other, target] = loopback(pd);
  auto news = pd.allocate<std::uint64_t>(FrozenWriter::words);
  count_from(news, 100);
  EXPECT_EQ(other.run(RcRequest<>().write(news, memory.remote())), Status::success);
  EXPECT_NE(writer.thaw(), Status::success);
  EXPECT_TRUE(counts_from(memory, 100));
}

TEST(ShmSurvival, MemoryThatAFrozenWriterHoldsIsNotHandedOutAgain) {
  FrozenWriter writer;
  const auto pd = open_shm0();
  auto memory = pd.allocate<std::uint64_t>(FrozenWriter::words, Remote::write);
  const auto end = connect_across(writer, pd);
  writer.start_and_freeze(memory.remote());

  memory = {};
  memory = pd.allocate<std::uint64_t>(FrozenWriter::words);
  EXPECT_EQ(writer.thaw(), Status::remote_access);
  EXPECT_EQ(std::ranges::count(memory, 0), FrozenWriter::words);
}

TEST(ShmSurvival, AFrozenWriterChangesNothingAfterItsWindowIsInvalidated) {
  for (const WindowType type : {WindowType::type1, WindowType::type2}) {
    FrozenWriter writer;
    const auto pd = open_shm0();
    auto memory = pd.allocate<std::uint64_t>(FrozenWriter::words, {.windows = true});
    const auto window = pd.allocate_window(type);
    const auto end = connect_across(writer, pd);
    const auto lease = window.bind(end.qp, memory.all(), Remote::write);
    ASSERT_TRUE(end.next().ok());
    writer.start_and_freeze(lease);

    window.invalidate(end.qp);
    ASSERT_TRUE(end.next().ok());
    count_from(memory, 100);
    EXPECT_EQ(writer.thaw(), Status::remote_access);
    EXPECT_TRUE(counts_from(memory, 100));
  }
}

TEST(ShmSurvival, AFrozenWriterChangesNothingAfterTheCallersMemoryIsDeregistered) {
  FrozenWriter writer;
  const auto pd = open_shm0();
  Words memory(pd, Kind::caller, FrozenWriter::words, Remote::write);
  const auto end = connect_across(writer, pd);
  writer.start_and_freeze(memory.region.remote());

  memory.region = {};
  count_from(memory.storage, 100);
  EXPECT_EQ(writer.thaw(), Status::remote_access);
  EXPECT_TRUE(counts_from(memory.storage, 100));
}

/// As when the process has reached `vm.max_map_count`.
void forbid_replacing_pages() { forbid(SYS_mmap, ENOMEM, MAP_PRIVATE | MAP_FIXED); }

TEST(ShmSurvival, ARevocationThatCannotShutAFrozenWriterOutSaysSoUntilItCan) {
  FrozenWriter writer;
  const auto pd = open_shm0();
  auto memory = pd.allocate<std::uint64_t>(FrozenWriter::words, Remote::write);
  const auto end = connect_across(writer, pd);
  writer.start_and_freeze(memory.remote());

  std::thread([&] {
    forbid_replacing_pages();
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT([&] { memory.revoke(); }, ThrowsError(errno_code(EBUSY), "may still write"));
      EXPECT_EQ(end.qp.set_error(), std::errc::device_or_resource_busy);
    }
  }).join();
  memory.revoke();
  count_from(memory, 100);
  EXPECT_NE(writer.thaw(), Status::success);
  EXPECT_TRUE(counts_from(memory, 100));
}

TEST(ShmSurvival, AChannelThatCannotShutAFrozenSenderOutSaysSoAndItsMemoryIsNotReused) {
  FrozenWriter writer;
  const auto pd = open_shm0();
  auto memory = pd.allocate<std::uint64_t>(FrozenWriter::words);
  PreparedChannel prepared(pd);
  const Endpoint remote = writer.exchange(prepared.endpoint().queue_pair);
  Channel channel = std::move(prepared).handshake(remote);
  writer.meet();
  std::thread([&] {
    forbid_replacing_pages();
    {
      auto arrival = channel.post_receive(memory);
      writer.start_and_freeze({});
      EXPECT_THAT([&] { arrival.wait(0s); }, ThrowsError(Errc::timeout, "may still write"));
    }
    memory = {};
  }).join();
  memory = pd.allocate<std::uint64_t>(FrozenWriter::words);
  EXPECT_NE(writer.thaw(), Status::success);
  EXPECT_EQ(std::ranges::count(memory, 0), FrozenWriter::words);
}

// Every counter of a queue starts 1024 short of its wrap, and a key's generation at its last value.
TEST(ShmSurvival, RequestsAndKeysWorkAcrossTheWrapOfTheirCounters) {
  const auto pd = open_shm0();
  const auto srq = pd.create_srq();
  const auto [from, to] = loopback(pd, pd, {}, {.srq = &srq});
  auto mine = pd.allocate<std::uint64_t>(2);
  std::set<std::uint32_t> keys;
  for (std::uint64_t round = 0; round < 2200; ++round) {
    Words theirs(pd, round % 2 == 0 ? Kind::owned : Kind::caller, 1, Remote::all);
    ASSERT_TRUE(keys.insert(theirs.region.remote().rkey()).second);
    mine[0] = round;
    ReceiveRequest<>().receive(theirs.region).post_on(srq).check();
    ASSERT_EQ(from.run(RcRequest<>().send(mine.slice(0, 1))), Status::success);
    ASSERT_TRUE(to.next().ok());
    ASSERT_EQ(from.run(RcRequest<>().fetch_add(mine, theirs.region.remote(), 1)), Status::success);
    ASSERT_EQ(from.run(RcRequest<>().read(mine.slice(1), theirs.region.remote())), Status::success);
    ASSERT_THAT(mine, ElementsAre(round, round + 1));
  }
}

TEST(ShmSurvival, AChildCannotUseOrHarmWhatItInherits) {
  const auto pd = open_shm0();
  auto memory = pd.allocate<std::uint64_t>(2);
  memory[0] = 5;
  auto ends = loopback(pd);
  ends.second.receive(memory.slice(1));
  ChildProcess([&](SideChannel&) {
    EXPECT_EQ(RcRequest<>().post_on(ends.first.qp).error(), std::errc::operation_not_permitted);
    auto own = open_shm0().allocate<std::uint64_t>(2);
    ends = {};
    memory = {};
    own[0] = 6;
  }).join();
  EXPECT_EQ(ends.first.run(RcRequest<>().send(memory.slice(0, 1))), Status::success);
  EXPECT_TRUE(ends.second.next().ok());
  EXPECT_THAT(memory, ElementsAre(5, 5));
}

TEST(ShmSurvival, NothingIsLeftOnceTheLastHandleIsGone) {
  ChildProcess([](SideChannel&) {
    ChildProcess victim([](SideChannel& parent) {
      const auto pd = open_shm0();
      const auto end = connect_across(parent, pd);
      parent.meet();
    });
    const Census before = take_census();
    {
      const auto pd = open_shm0();
      const auto memory = pd.allocate(4096);
      const auto end = connect_across(victim, pd);
      EXPECT_GT(take_census().device_mappings, before.device_mappings);
      victim.kill();
      EXPECT_EQ(end.run(RcRequest<>()), Status::retry_exceeded);
    }
    EXPECT_EQ(take_census(), before);
  }).join();
}

TEST(ShmSurvival, WorksWhereMembarrierAndCrossProcessCopiesAreForbidden) {
  ChildProcess([](SideChannel&) {
    forbid(SYS_membarrier);
    forbid(SYS_process_vm_readv);
    forbid(SYS_process_vm_writev);
    ::execl("/proc/self/exe", "shm_test", "--gtest_filter=ShmProgress.*", "--gtest_brief=1",
            nullptr);
    FAIL() << "the test cannot start itself";
  }).join();
}

}  // namespace
}  // namespace verbena::test
