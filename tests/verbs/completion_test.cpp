#include <poll.h>

#include <filesystem>
#include <functional>
#include <random>
#include <thread>

#include <verbena/verbs/async_event.hpp>

#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

bool is_readable(int fd, std::chrono::milliseconds within) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return poll(&watched, 1, static_cast<int>(within.count())) == 1;
}

class Completions : public DeviceTest {
 protected:
  CompletionChannel channel = context.create_completion_channel();
};
VERBENA_ON_DEVICE(Completions);

TEST_P(Completions, PollTakesNoMoreThanFits) {
  const auto [a, b] = loopback(pd);
  std::array<Completion, 2> batch;
  const Polled none = a.cq.poll(batch);
  EXPECT_TRUE(none.empty() && !none.failed());
  for (std::uint64_t id = 0; id < 5; ++id) a.post(RcRequest<>().write({}, {}).id(id));
  std::vector<std::uint64_t> ids;
  while (ids.size() < 5) {
    const Polled polled = a.cq.wait(batch, patience);
    ASSERT_FALSE(polled.empty());
    EXPECT_LE(polled.size(), batch.size());
    for (const Completion& done : polled) ids.push_back(done.id());
  }
  EXPECT_THAT(ids, ElementsAre(0, 1, 2, 3, 4));
}

TEST_P(Completions, AWaitEndsAtItsDeadlineAndNoSooner) {
  for (const CompletionChannel* sleep_on : {&channel, static_cast<CompletionChannel*>(nullptr)}) {
    const auto cq = context.create_cq(1, {.channel = sleep_on});
    const Deadline deadline = 15ms;
    EXPECT_THAT([&] { cq.wait_one(deadline); }, ThrowsError(Errc::timeout, "deadline"));
    EXPECT_TRUE(deadline.expired());
  }
  EXPECT_FALSE(channel.wait(1ms));
}

TEST_P(Completions, AChannelReturnsTheQueueThatFiredOncePerArming) {
  const auto [a, b] = loopback(pd, pd, {}, {}, {.channel = &channel, .tag = 77});
  b.receive({});
  b.receive({});
  ASSERT_FALSE(b.cq.arm());
  EXPECT_FALSE(channel.try_wait());

  a.post(RcRequest<>());
  EXPECT_TRUE(is_readable(channel.descriptor(), patience));
  const auto fired = channel.wait(patience);
  EXPECT_TRUE(fired == b.cq);
  EXPECT_EQ(b.cq.tag(), 77U);
  a.post(RcRequest<>());
  EXPECT_FALSE(channel.wait(20ms));
}

TEST_P(Completions, ASolicitedArmSleepsThroughOtherMessages) {
  const auto [a, b] = loopback(pd, pd, {}, {}, {.channel = &channel});
  b.receive({});
  b.receive({});
  ASSERT_FALSE(b.cq.arm(Wake::on_solicited));
  EXPECT_EQ(a.run(RcRequest<>()), Status::success);
  EXPECT_FALSE(channel.wait(20ms));
  a.post(RcRequest<>().flags(SendFlags::solicited));
  EXPECT_TRUE(channel.wait(patience) == b.cq);
}

TEST_P(Completions, AWaiterWakesWheneverTheCompletionLands) {
  // The delays sweep across the moment at which the waiter stops polling and arms.
  constexpr std::uint32_t rounds = 400;
  ChildProcess peer([](SideChannel& parent) {
    const auto end = connect_across(parent, open_device().allocate_pd());
    for (std::uint32_t round = 0; round < rounds; ++round) {
      for (const Deadline delay = round * 150ns; !delay.expired();) {
      }
      ASSERT_EQ(end.run(RcRequest<>().send({}, round)), Status::success);
    }
  });
  const auto cq = context.create_cq(4, {.channel = &channel});
  auto prepared = pd.create_qp(cq);
  const Endpoint remote = peer.exchange(prepared.endpoint());
  const End<> end{cq.share(), std::move(prepared).handshake(remote)};
  peer.meet();
  for (std::uint32_t round = 0; round < rounds; ++round) {
    end.receive({});
    const Deadline deadline = patience;
    ASSERT_EQ(cq.wait_one(deadline).immediate(), round);
    ASSERT_FALSE(deadline.expired());
  }
  peer.join();
}

TEST_P(Completions, ResizingKeepsWhatIsQueued) {
  const auto [a, b] = loopback(pd);
  b.receive({}, 3);
  EXPECT_EQ(a.run(RcRequest<>()), Status::success);
  b.cq.resize(2000);
  EXPECT_GE(b.cq.capacity(), 2000U);
  EXPECT_EQ(b.next().id(), 3U);
}

TEST_P(Completions, ObjectsGoInAnyOrderWithEventsUnread) {
  const auto open_descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto build_and_destroy = [](unsigned seed) {
    Context context = open_device();
    ProtectionDomain pd = context.allocate_pd();
    CompletionChannel channel = context.create_completion_channel();
    SharedReceiveQueue srq = pd.create_srq();
    auto [a, b] = loopback(pd, pd, {}, {.srq = &srq}, {.channel = &channel});
    auto buffer = pd.allocate<int>(4, {.windows = true});
    MemoryWindow window = pd.allocate_window(WindowType::type2);
    for (int i = 0; i < 2; ++i) srq.post(ReceiveRequest<>().receive(buffer)).check();
    srq.arm_limit(2);
    ASSERT_FALSE(a.cq.arm() || b.cq.arm());
    window.bind(a.qp, buffer.all(), Remote::read);
    a.post(RcRequest<>());
    ASSERT_TRUE(is_readable(channel.descriptor(), patience));

    const auto drop = [](auto& handle) -> std::function<void()> { return [&] { handle = {}; }; };
    std::vector steps = {drop(context), drop(pd),   drop(channel), drop(srq),    drop(a.cq),
                         drop(a.qp),    drop(b.cq), drop(b.qp),    drop(buffer), drop(window)};
    std::ranges::shuffle(steps, std::mt19937(seed));
    for (const auto& step : steps) step();
  };
  build_and_destroy(0);  // Opens whatever the device keeps for the life of the process.
  const auto before = open_descriptors();
  for (unsigned seed = 1; seed <= 25; ++seed) build_and_destroy(seed);
  EXPECT_EQ(open_descriptors(), before);
}

TEST_P(Completions, AQueueMayBeDestroyedWhileAnotherThreadTakesItsEvent) {
  std::atomic<int> fired = 0;
  const std::jthread taker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) fired += channel.wait(1ms) ? 1 : 0;
  });
  const Deadline deadline = patience;
  for (int round = 0; round < 20 || (fired == 0 && !deadline.expired()); ++round) {
    const auto [a, b] = loopback(pd, pd, {}, {}, {.channel = &channel});
    ASSERT_FALSE(a.cq.arm());
    a.post(RcRequest<>().write({}, {}));
    std::this_thread::sleep_for(round * 5us);
  }
  EXPECT_GT(fired, 0);
}

class Events : public DeviceTest {
 protected:
  AsyncEvents events{context};
};
VERBENA_ON_DEVICE(Events);

TEST_P(Events, AnOverrunIsReported) {
  const auto cq = context.create_cq(1);
  auto prepared = pd.create_qp(cq);
  const Endpoint self = prepared.endpoint();
  const auto qp = std::move(prepared).handshake(self);
  EXPECT_FALSE(events.try_wait());
  for (std::uint32_t i = 0; i <= cq.capacity(); ++i) qp.post(RcRequest<>().write({}, {})).check();

  EXPECT_TRUE(is_readable(events.descriptor(), patience));
  const AsyncEvent event = next_event(events);
  EXPECT_EQ(std::get<CqEvent>(event).cq, cq.native());
  EXPECT_EQ(to_string(event), "CQ error");
}

TEST_P(Events, TheTargetLearnsOfAnAccessViolation) {
  if (on_soft_roce()) GTEST_SKIP() << "Soft-RoCE reports none";
  const auto [a, b] = loopback(pd);
  auto memory = pd.allocate<int>(1, Remote::read);
  EXPECT_EQ(a.run(RcRequest<>().write(memory, memory.remote())), Status::remote_access);
  const AsyncEvent event = next_event(events);
  EXPECT_EQ(std::get<QpEvent>(event).kind, QpEvent::Kind::access_violation);
  EXPECT_EQ(std::get<QpEvent>(event).qp, b.qp.native());
  EXPECT_THAT(to_string(event), HasSubstr("queue pair " + std::to_string(b.qp.number())));
  EXPECT_EQ(b.qp.query_state(), QpState::error);
}

}  // namespace
}  // namespace verbena::test
