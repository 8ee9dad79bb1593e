#include <poll.h>

#include <algorithm>
#include <map>
#include <random>

#include "group/barrier_state.hpp"
#include "job.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr std::array algorithms = {BarrierAlgorithm::automatic, BarrierAlgorithm::centralized,
                                   BarrierAlgorithm::binary_tree, BarrierAlgorithm::dissemination};

class Barriers : public JobTest {};
VERBENA_ON_DEVICE(Barriers);

/// As an event loop would. A lost wake-up fails it, since nothing else ends the sleep.
void sleep_until_passed(Barrier& barrier) {
  while (!barrier.test()) {
    barrier.arm();
    pollfd event{barrier.descriptor(), POLLIN};
    ASSERT_EQ(::poll(&event, 1, Deadline(patience).poll_timeout_ms()), 1);
  }
}

// Plays the steps with each signal carrying whom its sender knows to have arrived.
TEST(BarrierSteps, TellEveryMemberOfEveryOtherAndLeaveNoSignalOver) {
  for (const BarrierAlgorithm algorithm : std::span(algorithms).subspan(1)) {
    for (std::size_t size = 1; size <= 40; ++size) {
      std::vector<std::vector<group::BarrierStep>> steps;
      std::vector<std::uint64_t> known;
      for (std::size_t member = 0; member < size; ++member) {
        steps.push_back(group::barrier_steps(algorithm, member, size));
        known.push_back(std::uint64_t{1} << member);
      }
      std::map<std::pair<std::size_t, std::size_t>, std::uint64_t> signals;
      for (std::size_t turn = 0; turn < 16 * size; ++turn) {
        const std::size_t self = turn % size;
        for (auto& mine = steps[self]; !mine.empty(); mine.erase(mine.begin())) {
          if (mine[0].action == group::BarrierStep::Action::signal) {
            ASSERT_TRUE(signals.emplace(std::pair(self, mine[0].member), known[self]).second);
            continue;
          }
          const auto signal = signals.extract({mine[0].member, self});
          if (signal.empty()) break;
          known[self] |= signal.mapped();
        }
      }
      EXPECT_THAT(known, ::testing::Each((std::uint64_t{1} << size) - 1)) << size;
      EXPECT_THAT(steps, ::testing::Each(::testing::IsEmpty())) << size;
      EXPECT_TRUE(signals.empty()) << size;
    }
  }
}

TEST_P(Barriers, LetNoRankLeaveBeforeAllHaveEntered) {
  constexpr int rounds = 20;
  const Scoreboard entered;
  run_jobs_of_each_size([&](Node& node) {
    std::mt19937 random(static_cast<unsigned>(node.rank()));
    int passed = 0;
    for (const BarrierAlgorithm algorithm : algorithms) {
      Barrier barrier = node.make_barrier(algorithm);
      for (int round = 0; round < rounds; ++round) {
        // The longer delays put the other ranks to sleep.
        if (random() % node.size() == 0) std::this_thread::sleep_for(random() % 2500 * 1us);
        ++entered[node.size()];
        if (random() % 2 == 0) {
          barrier.arrive_and_wait(patience);
        } else {
          barrier.arrive(patience);
          random() % 2 == 0 ? barrier.wait() : sleep_until_passed(barrier);
        }
        ASSERT_GE(entered[node.size()], ++passed * static_cast<int>(node.size()));
      }
    }
  });
}

TEST_P(Barriers, OnOverlappingSubsetsInvolveOnlyTheirMembers) {
  const Scoreboard entered;
  run_job(4, [&](Node& node) {
    const std::vector<std::vector<Rank>> subsets = {{3, 1}, {0, 1, 2}, {2}, {3, 0}, {1, 3}};
    for (std::size_t i = 0; i < subsets.size(); ++i) {
      if (!std::ranges::contains(subsets[i], node.rank())) continue;
      Barrier barrier = node.make_barrier(subsets[i], algorithms[i % algorithms.size()]);
      ++entered[i];
      barrier.arrive_and_wait(patience);
      EXPECT_EQ(entered[i], subsets[i].size());
    }
  });
}

TEST_P(Barriers, RefuseABadListAndASecondArrival) {
  const Scoreboard checked;
  run_job(2, [&](Node& node) {
    const Rank self = node.rank();
    EXPECT_THAT([&] { node.make_barrier({self, 2}); },
                ThrowsError(Errc::out_of_range, "no rank 2"));
    EXPECT_THAT([&] { node.make_barrier({self, self}); }, ThrowsError("listed twice"));
    EXPECT_THAT([&] { node.make_barrier({1 - self}); }, ThrowsError("is not listed"));

    Barrier barrier = node.make_barrier();
    if (self == 1) checked.await(0, 1);
    barrier.arrive(patience);
    if (self == 0) {
      EXPECT_FALSE(barrier.test());
      EXPECT_THAT([&] { barrier.arrive(); }, ThrowsError("arrived already"));
      ++checked[0];
    }
    barrier.wait();
    EXPECT_TRUE(barrier.test());
  });
}

TEST_P(Barriers, AdvanceWhileTheirRankIsInACollective) {
  run_job(4, [&](Node& node) {
    Barrier barrier = node.make_barrier(BarrierAlgorithm::centralized);
    barrier.arrive(patience);
    if (node.rank() != 0) barrier.wait();
    EXPECT_EQ(node.all_reduce(1, Reduce::sum, patience), 4);
    barrier.wait();
  });
}

TEST_P(Barriers, WakeTheirSleeperThoughAnotherTookTheEvent) {
  const Scoreboard stage;
  run_ranks(2, [&](JoinOptions options) {
    options.channel.probe_interval = 1h;
    Node node = Node::join(open_device().allocate_pd(), options);
    Barrier first = node.make_barrier();
    Barrier second = node.make_barrier();
    if (node.rank() == 1) {
      stage.await(0, 1);
      first.arrive_and_wait(patience);
      stage[0] = 2;
      stage.await(0, 3);
      return second.arrive_and_wait(patience);
    }
    first.arrive();
    second.arrive();
    first.arm();
    stage[0] = 1;
    stage.await(0, 2);
    second.arm();
    pollfd event{first.descriptor(), POLLIN};
    EXPECT_EQ(::poll(&event, 1, Deadline(patience).poll_timeout_ms()), 1);
    EXPECT_TRUE(first.test());
    stage[0] = 3;
    sleep_until_passed(second);
  });
}

TEST_P(Barriers, AreNotHeldUpByAStalledSend) {
  run_job(2, [&](Node& node) {
    auto buffer = node.pd().allocate<int>(2);
    buffer[0] = 7;
    Pending<> stalled = node.post_send(1 - node.rank(), buffer.slice(0, 1));
    EXPECT_FALSE(stalled.test());
    node.barrier(patience);
    EXPECT_EQ(node.all_reduce(1, Reduce::sum, patience), 2);
    node.receive(1 - node.rank(), buffer.slice(1), patience);
    stalled.wait(patience);
    EXPECT_EQ(buffer[1], 7);
    node.barrier(patience);
  });
}

TEST_P(Barriers, NameTheMissingRanksAtTheDeadlineAndArePoisoned) {
  const Scoreboard done;
  run_job(5, [&](Node& node) {
    const bool is_late = node.rank() == 1 || node.rank() == 4;
    std::vector<Barrier> barriers;
    barriers.reserve(algorithms.size());
    for (const BarrierAlgorithm algorithm : algorithms)
      barriers.push_back(node.make_barrier(algorithm));
    if (is_late) done.await(0, 3);
    // One rank's deadline is enough.
    for (Barrier& barrier : barriers) barrier.arrive(node.rank() == 2 ? short_wait() : Deadline());
    for (Barrier& barrier : barriers) {
      const Error error =
          error_of([&] { node.rank() == 2 ? sleep_until_passed(barrier) : barrier.wait(); });
      EXPECT_EQ(error.code(), Errc::timeout);
      EXPECT_THAT(error.what(), HasSubstr("no word from ranks 1 and 4 by"));
      EXPECT_EQ(error.rank(), 1);
      EXPECT_TRUE(barrier.is_poisoned());
      EXPECT_THAT([&] { barrier.arrive_and_wait(); }, ThrowsError(Errc::channel_ended, "poisoned"));
    }
    ++done[0];
    node.barrier(patience);
  });
}

TEST_P(Barriers, NameADeadRankAtEveryOtherWithNoDeadline) {
  for (const BarrierAlgorithm algorithm : std::span(algorithms).subspan(1)) {
    run_job(4, [&](Node& node) {
      Barrier barrier = node.make_barrier(algorithm);
      barrier.arrive_and_wait(patience);
      if (node.rank() == 3) vanish();
      const Error error = error_of([&] { barrier.arrive_and_wait(); });
      EXPECT_EQ(error.code(), Errc::peer_lost) << error.what();
      EXPECT_EQ(error.rank(), 3) << error.what();
      EXPECT_THAT(error.what(), HasSubstr("rank 3 (" + node.hostname(3)));
    });
  }
}

TEST_P(Barriers, FailTheOthersWhenAbandonedMidway) {
  run_job(3, [&](Node& node) {
    Barrier cancelled = node.make_barrier();
    Barrier dropped = node.make_barrier();
    if (node.rank() == 1) {
      cancelled.arrive();
      cancelled.cancel();
      dropped.arrive();
      dropped = {};
    }
    EXPECT_EQ(node.exchange(1, patience).size(), 3);
    for (Barrier* barrier : {&cancelled, &dropped}) {
      if (node.rank() == 1) break;
      EXPECT_THAT([&] { barrier->arrive_and_wait(patience); },
                  ThrowsError(Errc::cancelled, "rank 1 gave up"));
    }
    node.barrier(patience);
  });
}

TEST_P(Barriers, LetARankExitRightAfterTheLastOne) {
  for (std::size_t run = 0; run < (on_shm0() ? 16 : 4); ++run) {
    run_job(4, [&](Node& node) {
      Barrier barrier = node.make_barrier(algorithms[run % algorithms.size()]);
      barrier.arrive(patience);
      if (node.rank() == run / 4) std::this_thread::sleep_for(5ms);
      barrier.wait();
      if ((node.rank() + run) % 2 == 0) vanish();
    });
  }
}

TEST_P(Barriers, EndWellThoughThePeerHasBeenGoneForManyProbes) {
  const Scoreboard gone;
  run_ranks(3, [&](JoinOptions options) {
    options.channel.probe_interval = 1ms;
    Node node = Node::join(open_device().allocate_pd(), options);
    Barrier barrier = node.make_barrier(BarrierAlgorithm::centralized);
    barrier.arrive(patience);
    if (node.rank() == 2) {
      gone.await(0, 2);
      std::this_thread::sleep_for(20ms);
    }
    barrier.wait();
    ++gone[0];
    vanish();
  });
}

}  // namespace
}  // namespace verbena::test
