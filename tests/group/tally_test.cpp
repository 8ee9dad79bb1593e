// `Node::barrier` among more ranks than cores.

#include <sched.h>

#include <random>

#include "job.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

class CrowdedBarrier : public JobTest {
 protected:
  /// On two cores, however many the host has.
  static void run_crowded(std::size_t size, std::chrono::milliseconds probe_interval,
                          const std::function<void(Node&)>& body) {
    run_ranks(size, [&](JoinOptions options) {
      cpu_set_t cores;
      ASSERT_EQ(::sched_getaffinity(0, sizeof cores, &cores), 0);
      for (std::size_t core = 0; CPU_COUNT(&cores) > 2; ++core) CPU_CLR(core, &cores);
      ASSERT_EQ(::sched_setaffinity(0, sizeof cores, &cores), 0);
      options.channel.probe_interval = probe_interval;
      Node node = Node::join(open_device().allocate_pd(), options);
      body(node);
    });
  }
};
VERBENA_ON_DEVICE(CrowdedBarrier);

// With no probes, only a release can end a sleep before the deadline.
TEST_P(CrowdedBarrier, LetsNoRankLeaveEarlyAndWakesEverySleeper) {
  const Scoreboard entered;
  for (const std::size_t size : on_shm0() ? std::vector{3U, 8U, 32U} : std::vector{4U}) {
    run_crowded(size, 1h, [&](Node& node) {
      std::mt19937 random(static_cast<unsigned>(node.rank()));
      for (int round = 1; round <= (on_shm0() ? 200 : 20); ++round) {
        // Many delays end just as the others are falling asleep.
        if (random() % (2 * size) == 0) std::this_thread::sleep_for(random() % 1500 * 1us);
        ++entered[size];
        const Deadline deadline = patience;
        node.barrier(deadline);
        ASSERT_LT(2 * (patience - deadline.remaining()), patience) << "a wake-up was lost";
        ASSERT_GE(entered[size], round * static_cast<int>(size));
      }
    });
  }
}

// A rank that finds the count whole as it falls asleep releases the others too.
TEST_P(CrowdedBarrier, ReleasesEveryRankWhenTheLastComesAsAnotherFallsAsleep) {
  if (!on_shm0()) GTEST_SKIP() << "only ranks on shm0 count their arrivals";
  constexpr int rounds = 1500;
  const Scoreboard entered;
  run_crowded(3, 1h, [&](Node& node) {
    std::mt19937 random(7);
    for (int round = 1; round <= rounds; ++round) {
      if (node.rank() == 2) {
        for (const Deadline end = patience; entered[1] < round && !end.expired();) {
        }
        for (const Deadline end = 1ms + random() % 3000 * 1ns; !end.expired();) {
        }
      }
      ++entered[node.rank()];
      node.barrier(patience);
      ASSERT_GE(entered[2], round);
    }
  });
}

TEST_P(CrowdedBarrier, NamesTheMissingRankAtEveryRankAndIsPoisoned) {
  const Scoreboard failed;
  for (const Rank late : {0U, 2U}) {
    run_crowded(4, 100ms, [&](Node& node) {
      if (node.rank() == late) failed.await(late, 3);
      // One rank's deadline is enough.
      const Error error =
          error_of([&] { node.barrier(node.rank() == 1 ? short_wait() : Deadline()); });
      EXPECT_EQ(error.code(), Errc::timeout) << error.what();
      EXPECT_EQ(error.rank(), late);
      EXPECT_THAT([&] { node.barrier(); }, ThrowsError(Errc::channel_ended, "poisoned"));
      ++failed[late];
      node.subgroup({0, 1, 2, 3}, patience).barrier(patience);
    });
  }
}

TEST_P(CrowdedBarrier, NamesADeadRankWithNoDeadline) {
  for (const Rank dead : {0U, 3U}) {
    run_crowded(4, 20ms, [&](Node& node) {
      node.barrier(patience);
      if (node.rank() == dead) vanish();
      const Error error = error_of([&] { node.barrier(); });
      EXPECT_EQ(error.code(), Errc::peer_lost) << error.what();
      EXPECT_EQ(error.rank(), dead) << error.what();
    });
  }
}

TEST_P(CrowdedBarrier, AdvancesASplitBarrier) {
  run_crowded(3, 100ms, [&](Node& node) {
    Barrier split = node.make_barrier(BarrierAlgorithm::centralized);
    for (int round = 0; round < (on_shm0() ? 300 : 10); ++round) {
      split.arrive(patience);
      node.barrier(patience);
      // The root of the split barrier takes no step while it waits on a channel.
      if (node.rank() == 0) node.receive(1, {}, patience);
      split.wait();
      if (node.rank() == 1) node.send(0, {}, patience);
    }
  });
}

TEST_P(CrowdedBarrier, LetsARankExitRightAfterTheLastOne) {
  for (std::size_t run = 0; run < (on_shm0() ? 16 : 2); ++run) {
    run_crowded(4, 1ms, [&](Node& node) {
      if (node.rank() == run % 4) std::this_thread::sleep_for(run / 4 * 1ms);
      node.barrier(patience);
      if ((node.rank() + run) % 3 != 0) vanish();
    });
  }
}

}  // namespace
}  // namespace verbena::test
