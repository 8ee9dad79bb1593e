#include "group/mesh/hatch.hpp"

#include <sched.h>
#include <sys/syscall.h>

#include <cstring>
#include <numeric>
#include <random>

#include "group/mesh/team.hpp"
#include "job.hpp"

namespace {

bool pretends_many_cores = false;

}  // namespace

/// Hatches open only where each rank has a core.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" int sched_getaffinity(pid_t process, std::size_t bytes, cpu_set_t* cores) noexcept {
  std::memset(cores, pretends_many_cores ? 0xff : 0, bytes);
  if (pretends_many_cores) return 0;
  return ::syscall(SYS_sched_getaffinity, process, bytes, cores) < 0 ? -1 : 0;
}

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using group::Hatch;
using group::Label;
using Payload = Hatch::Payload;
using ::testing::ElementsAre;

class HatchSides : public ::testing::Test {
 protected:
  static bool never() { return false; }

  /// Whether the second side's swap succeeds while the first waits with `label`.
  bool meets(Label theirs, std::size_t their_bytes) {
    Payload mine{1, 2, 3};
    Payload other{4, 5, 6};
    bool is_answered = false;
    const bool has_swapped = first.swap(label, 8, mine, [&] {
      is_answered = second.swap(theirs, their_bytes, other, never);
      return false;
    });
    EXPECT_EQ(has_swapped, is_answered);
    EXPECT_EQ(mine, has_swapped ? (Payload{4, 5, 6}) : (Payload{1, 2, 3}));
    EXPECT_EQ(other, has_swapped ? (Payload{1, 2, 3}) : (Payload{4, 5, 6}));
    return has_swapped;
  }

  detail::CommonLine line{};
  Hatch first{&line, false};
  Hatch second{&line, true};
  const Label label{7, 1, Label::round_mask};
};

TEST_F(HatchSides, SwapOnlyForTheSameTeamCallRoundAndSize) {
  EXPECT_TRUE(meets(label, 8));
  EXPECT_FALSE(meets({8, 1, Label::round_mask}, 8));
  EXPECT_FALSE(meets({7, 2, Label::round_mask}, 8));
  EXPECT_FALSE(meets({7, 1, 0}, 8));
  EXPECT_FALSE(meets(label, 0));
  EXPECT_FALSE(meets(label, Hatch::max_bytes));
  EXPECT_TRUE(meets(label, 8));
}

TEST_F(HatchSides, DoNotAnswerAnOfferThatWasWithdrawn) {
  Payload payload{1};
  EXPECT_FALSE(first.swap(label, 8, payload, never));
  EXPECT_FALSE(second.swap(label, 8, payload, never));
  const auto fail = []() -> bool { throw std::bad_alloc(); };
  EXPECT_THROW(static_cast<void>(first.swap(label, 8, payload, fail)), std::bad_alloc);
  EXPECT_FALSE(second.swap(label, 8, payload, never));
}

// A round may hold several swaps, so only the serial number tells the next offer from one's own.
TEST_F(HatchSides, FindTheirAnswerBehindTheOthersNextOffer) {
  std::array<Payload, 2> mine{{{1}, {2}}};
  std::array<Payload, 2> other{{{3}, {4}}};
  std::atomic<bool> has_offered_next = false;
  std::jthread second_side;
  EXPECT_TRUE(first.swap(label, 8, mine[0], [&] {
    second_side = std::jthread([&] {
      EXPECT_TRUE(second.swap(label, 8, other[0], never));
      EXPECT_TRUE(second.swap(label, 8, other[1], [&, end = Deadline(patience)] {
        has_offered_next = true;
        return !end.expired();
      }));
    });
    while (!has_offered_next) std::this_thread::yield();
    return false;
  }));
  EXPECT_TRUE(first.swap(label, 8, mine[1], never));
  second_side.join();
  EXPECT_THAT(mine, ElementsAre(Payload{3}, Payload{4}));
  EXPECT_THAT(other, ElementsAre(Payload{1}, Payload{2}));
}

TEST_F(HatchSides, AgreeOnEverySwapHoweverSoonTheyGiveUp) {
  constexpr std::uint64_t rounds = 20'000;
  std::array<std::atomic<std::uint64_t>, 2> last_letter{};
  const auto run = [&](Hatch& hatch, std::uint64_t side, std::vector<bool>& outcomes) {
    std::mt19937 random(static_cast<unsigned>(side));
    const Deadline end = patience;
    for (std::uint64_t round = 1; round <= rounds; ++round) {
      Payload payload{round, side, ~round};
      auto looks = random() % 16;
      const auto is_patient = [&] { return looks-- != 0; };
      outcomes.push_back(hatch.swap(label, Hatch::max_bytes, payload, is_patient));
      ASSERT_THAT(payload, ElementsAre(round, outcomes.back() ? 1 - side : side, ~round));
      if (outcomes.back()) continue;
      last_letter.at(side) = round;
      while (last_letter.at(1 - side) < round && !end.expired()) std::this_thread::yield();
    }
  };
  std::array<std::vector<bool>, 2> outcomes;
  std::jthread second_side([&] { run(second, 1, outcomes[1]); });
  run(first, 0, outcomes[0]);
  second_side.join();
  EXPECT_EQ(outcomes[0], outcomes[1]);
}

class Hatches : public JobTest {
 protected:
  static void run_roomy(std::size_t size, const std::function<void(Node&)>& body) {
    run_ranks(size, [&](JoinOptions options) {
      pretends_many_cores = true;
      options.channel.probe_interval = 20ms;
      Node node = Node::join(open_device().allocate_pd(), options);
      body(node);
    });
  }
};
VERBENA_ON_DEVICE(Hatches);

TEST_P(Hatches, JoinTheTwoEndsOfAMeshOnTheEmbeddedDeviceAlone) {
  std::array meshes{group::Mesh(pd, 0, 2, {}), group::Mesh(pd, 1, 2, {})};
  const Endpoint of_first = meshes[0].endpoint(1);
  meshes[0].connect(1, meshes[1].endpoint(0));
  meshes[1].connect(0, of_first);
  for (group::Mesh& mesh : meshes) {
    mesh.send(1 - mesh.rank(), {});
    mesh.open_hatches();
    ASSERT_EQ(static_cast<bool>(mesh.hatch(1 - mesh.rank())), on_shm0());
  }
  if (!on_shm0()) return;
  std::array<Payload, 2> payloads{{{1}, {2}}};
  EXPECT_TRUE(meshes[0].hatch(1).swap({}, 8, payloads[0], [&] {
    return !meshes[1].hatch(0).swap({}, 8, payloads[1], [] { return false; });
  }));
  EXPECT_THAT(payloads, ElementsAre(Payload{2}, Payload{1}));
}

// Many delays end just as the other rank gives up on the hatch.
TEST_P(Hatches, GiveTheSameResultsAsLetters) {
  const Scoreboard entered;
  for (const std::size_t size : on_shm0() ? std::vector{2U, 4U, 6U} : std::vector{2U}) {
    run_roomy(size, [&](Node& node) {
      std::mt19937 random(static_cast<unsigned>(node.rank()));
      const auto dawdle = [&] {
        const auto delay = (random() % 4 == 0 ? 98us : 0us) + random() % 4000 * 1ns;
        for (const Deadline end = delay; !end.expired();) {
        }
      };
      Barrier split = node.make_barrier();
      for (unsigned round = 1; round <= (on_shm0() ? 2400 / size : 20); ++round) {
        dawdle();
        ++entered[size];
        node.barrier(patience);
        ASSERT_GE(entered[size], round * size);

        dawdle();
        const std::size_t bytes = 1 + round % (Hatch::max_bytes + 2);
        const auto bytes_from = [&](std::size_t first) {
          std::vector<std::uint8_t> values(bytes);
          std::ranges::iota(values, static_cast<std::uint8_t>(round % 200 + first));
          return values;
        };
        std::vector<std::uint8_t> values = bytes_from(node.rank());
        node.all_reduce(values, Reduce::max, patience);
        ASSERT_EQ(values, bytes_from(size - 1));

        dawdle();
        const std::vector<Rank> all = node.exchange(round + node.rank(), patience);
        for (Rank rank = 0; rank < size; ++rank) ASSERT_EQ(all[rank], round + rank);

        // A rank that splits a barrier meets one that does not.
        if (random() % 2 == 0) {
          split.arrive_and_wait(patience);
        } else {
          split.arrive(patience);
          split.wait();
        }
      }
    });
  }
}

TEST_P(Hatches, LetEitherRankExitRightAfterASwap) {
  for (Rank run = 0; run < (on_shm0() ? 16 : 2); ++run) {
    run_roomy(2, [&](Node& node) {
      for (Rank round = 0; round < 100 + run / 2; ++round) {
        ASSERT_EQ(node.all_reduce(round + node.rank(), Reduce::sum, patience), 2 * round + 1);
      }
      if (node.rank() == run % 2) vanish();
      const Error error = error_of([&] { node.barrier(patience); });
      EXPECT_EQ(error.code(), Errc::peer_lost) << error.what();
    });
  }
}

TEST_P(Hatches, DoNotHideADisagreementFromARankThatOnlyListens) {
  run_roomy(2, [](Node& node) {
    std::array<int, 1> value{};
    const auto call = [&] {
      node.rank() == 0 ? node.all_reduce(value, Reduce::sum, patience)
                       : node.broadcast(value, 0, patience);
    };
    EXPECT_THAT(call, ThrowsError(Errc::invalid_argument, "disagree"));
  });
}

}  // namespace
}  // namespace verbena::test
