#include <cmath>
#include <limits>
#include <random>

#include <verbena/verbs/device_memory.hpp>

#include "job.hpp"
#include "net/stranger.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

class Collectives : public JobTest {
 protected:
  /// In bytes: either side of each change of protocol or algorithm, as far as the job can afford.
  static std::vector<std::size_t> sizes_for(const Node& node) {
    std::vector<std::size_t> sizes = {0,   1,    8,    24,   25,    256,   257,  768,
                                      769, 4096, 4097, 5000, 32768, 32776, 70001};
    if (node.size() <= 5) sizes.push_back((std::size_t{4} << 16) * node.size() + 65544);
    return sizes;
  }
};
VERBENA_ON_DEVICE(Collectives);

/// What `rank` contributes. The values repeat with a period that divides no chunk.
template <class T>
std::vector<T> values_of(Rank rank, std::size_t count) {
  constexpr std::size_t period = 251;
  std::vector<T> values(count);
  for (std::size_t i = 0; i < std::min(count, period); ++i) {
    values[i] = static_cast<T>(static_cast<int>((i * 37 + rank * 101 + count) % 255) - 100);
  }
  for (std::size_t done = period; done < count; done *= 2) {
    std::memcpy(&values[done], values.data(), std::min(done, count - done) * sizeof(T));
  }
  return values;
}

template <class T>
void expect_serial_result(Node& node, Reduce operation, std::size_t count) {
  std::vector<T> expected = values_of<T>(0, count);
  const std::size_t period = std::min<std::size_t>(count, 251);
  for (Rank rank = 1; rank < node.size(); ++rank) {
    const std::vector<T> theirs = values_of<T>(rank, count);
    for (std::size_t i = 0; i < period; ++i) {
      const T a = expected[i];
      const T b = theirs[i];
      expected[i] = operation == Reduce::sum   ? static_cast<T>(a + b)
                    : operation == Reduce::min ? std::min(a, b)
                                               : std::max(a, b);
    }
  }
  for (std::size_t done = period; done < count; done *= 2) {
    std::memcpy(&expected[done], expected.data(), std::min(done, count - done) * sizeof(T));
  }
  std::vector<T> data = values_of<T>(node.rank(), count);
  node.all_reduce(data, operation, patience);
  EXPECT_TRUE(data == expected) << count << " elements of " << sizeof(T) << " bytes";
}

TEST_P(Collectives, BroadcastGivesEveryRankTheRootsData) {
  run_jobs_of_each_size([](Node& node) {
    std::vector<std::size_t> sizes = sizes_for(node);
    if (node.size() == 4 || node.size() == 5) sizes.push_back(1500001);  // Down a chain.
    for (const std::size_t size : sizes) {
      const Rank root = size % node.size();
      auto data = values_of<std::uint8_t>(node.rank(), size);
      node.broadcast(data, root, patience);
      EXPECT_TRUE(data == values_of<std::uint8_t>(root, size)) << size;
    }
  });
}

TEST_P(Collectives, BroadcastsStayInOrderWhileTheRootRunsAhead) {
  run_job(3, [](Node& node) {
    if (node.rank() == 2) std::this_thread::sleep_for(20ms);
    for (int i = 0; i < 300; ++i) {
      std::array value{node.rank() == 0 ? i : -1};
      node.broadcast(value, 0, patience);
      ASSERT_EQ(value[0], i);
    }
  });
}

TEST_P(Collectives, AllGatherPutsEachRanksDataInItsPlace) {
  run_jobs_of_each_size([](Node& node) {
    for (const std::size_t size : {0U, 1U, 249U, 3000U, node.size() > 8 ? 8193U : 270001U}) {
      std::vector<std::uint8_t> all(size * node.size());
      node.all_gather(values_of<std::uint8_t>(node.rank(), size), all, patience);
      for (Rank rank = 0; rank < node.size(); ++rank) {
        const std::uint8_t* block = all.data() + rank * size;
        EXPECT_TRUE(std::vector(block, block + size) == values_of<std::uint8_t>(rank, size))
            << size;
      }
    }
    auto in_place = node.pd().allocate<Rank>(node.size());
    in_place[node.rank()] = node.rank();
    node.all_gather(in_place.slice(node.rank(), 1), in_place, patience);
    for (Rank rank = 0; rank < node.size(); ++rank) EXPECT_EQ(in_place[rank], rank);
  });
}

TEST_P(Collectives, AllReduceEqualsASerialComputation) {
  run_jobs_of_each_size([](Node& node) {
    for (const std::size_t size : sizes_for(node)) {
      expect_serial_result<std::uint8_t>(node, Reduce::sum, size);
      expect_serial_result<double>(node, Reduce::max, size / sizeof(double));
    }
    EXPECT_EQ(node.all_reduce(node.rank() + 1), node.size() * (node.size() + 1) / 2);
  });
}

TEST_P(Collectives, AllReduceKnowsEveryTypeAndOperation) {
  run_job(3, [](Node& node) {
    const auto check = [&]<class... T>(T...) {
      for (const Reduce operation : {Reduce::sum, Reduce::min, Reduce::max}) {
        (expect_serial_result<T>(node, operation, 301), ...);
      }
    };
    check(std::int8_t{}, std::uint8_t{}, std::int16_t{}, std::uint16_t{}, std::int32_t{},
          std::uint32_t{}, std::int64_t{}, std::uint64_t{}, float{}, double{});
    constexpr int most = std::numeric_limits<int>::max();
    EXPECT_EQ(node.all_reduce(most), most - 2);
  });
}

TEST_P(Collectives, AllReduceGivesEveryRankTheSameBits) {
  run_job(4, [](Node& node) {
    for (const std::size_t count : {3U, 500U, 20000U}) {
      std::mt19937 random(static_cast<unsigned>(node.rank()));
      std::vector<float> sums(count);
      for (float& value : sums) value = std::normal_distribution<float>(0, 1e6)(random);
      node.all_reduce(sums, Reduce::sum, patience);
      const auto bytes = std::as_bytes(std::span(sums));
      const Bytes mine(bytes.begin(), bytes.end());
      for (const Bytes& theirs : node.exchange(mine, patience)) EXPECT_TRUE(theirs == mine);
    }
    for (Rank odd_one = 0; odd_one < node.size(); ++odd_one) {
      const bool is_odd = node.rank() == odd_one;
      EXPECT_TRUE(std::isnan(node.all_reduce(is_odd ? std::nan("") : 1.0, Reduce::min)));
      EXPECT_TRUE(std::isnan(node.all_reduce(is_odd ? std::nanf("") : 1.0F, Reduce::max)));
      EXPECT_TRUE(std::signbit(node.all_reduce(is_odd ? -0.0 : 0.0, Reduce::min)));
      EXPECT_FALSE(std::signbit(node.all_reduce(is_odd ? 0.0 : -0.0, Reduce::max)));
    }
  });
}

TEST_P(Collectives, ExchangeTakesValuesOfDifferentSizes) {
  run_jobs_of_each_size([](Node& node) {
    for (const std::size_t longest : {0U, 40U, 5000U, 100000U}) {
      const auto text_of = [&](Rank rank) {
        return std::string(rank % 3 == 1 ? 0 : longest / (rank + 1), static_cast<char>('0' + rank));
      };
      const std::vector<std::string> all = node.exchange(text_of(node.rank()), patience);
      ASSERT_EQ(all.size(), node.size());
      for (Rank rank = 0; rank < node.size(); ++rank) EXPECT_TRUE(all[rank] == text_of(rank));
    }
  });
}

TEST_P(Collectives, RefuseBadArgumentsAndGoOn) {
  run_job(2, [](Node& node) {
    std::array<int, 3> data{};
    EXPECT_THAT([&] { node.broadcast(data, 2); }, ThrowsError(Errc::out_of_range, "no peer 2"));
    EXPECT_THAT([&] { node.all_gather(std::array{1}, data); }, ThrowsError("the output has 12"));
    EXPECT_EQ(node.all_reduce(1, Reduce::sum, patience), 2);
  });
}

TEST_P(Collectives, RefuseMemoryThatTheCpuCannotReach) {
  VERBENA_NEEDS(device_memory);
  run_job(2, [](Node& node) {
    auto opaque = node.pd().register_memory(node.pd().context().allocate_device_memory(8));
    const Slice<int> numbers = opaque.all().as<int>();
    const auto refusal = ThrowsError(Errc::invalid_argument, "the CPU cannot reach");
    EXPECT_THAT([&] { node.broadcast(numbers, 0); }, refusal);
    EXPECT_THAT([&] { node.all_reduce(numbers); }, refusal);
    EXPECT_THAT([&] { node.all_gather(std::array{1}, numbers); }, refusal);
    EXPECT_THAT([&] { node.all_gather(numbers, std::array<int, 4>{}); }, refusal);
    EXPECT_EQ(node.all_reduce(1, Reduce::sum, patience), 2);
  });
}

TEST_P(Collectives, TellRanksThatDisagree) {
  run_job(2, [](Node& whole) {
    const bool is_first = whole.rank() == 0;
    const auto expect_disagreement = [&](const std::function<void(Node&)>& call) {
      Node node = whole.subgroup({0, 1}, patience);
      EXPECT_THAT([&] { call(node); }, ThrowsError(Errc::invalid_argument, "disagree"));
      EXPECT_THAT([&] { node.exchange(1); }, ThrowsError(Errc::channel_ended, "poisoned"));
    };
    expect_disagreement([&](Node& node) { node.all_reduce(std::vector<int>(is_first ? 2 : 3)); });
    expect_disagreement(
        [&](Node& node) { node.all_reduce(std::vector<int>(is_first ? 2 : 99999)); });
    expect_disagreement([&](Node& node) {
      node.all_reduce(std::vector<int>(1), is_first ? Reduce::min : Reduce::max);
    });
    expect_disagreement([&](Node& node) {
      is_first ? node.all_reduce(std::vector<int>(1)) : node.all_reduce(std::vector<float>(1));
    });
  });
}

TEST_P(Collectives, LetSurvivorsGoOnInASubgroup) {
  run_job(4, [](Node& node) {
    std::vector<int> large(200000, 1);
    node.all_reduce(large, Reduce::sum, patience);
    if (node.rank() == 0) vanish();

    const Error error = error_of([&] { node.all_reduce(large); });
    EXPECT_EQ(error.code(), Errc::peer_lost) << error.what();
    EXPECT_EQ(error.rank(), 0);
    // Channels between survivors end too, as a scope that was waiting on all of them leaves them.
    auto word = node.pd().allocate<Rank>(2);
    EXPECT_THAT([&] { node.receive(node.rank() % 3 + 1, word, 1ms); }, ThrowsError());

    const Rank old_rank = node.rank();
    node = node.subgroup({3, 1, 2}, patience);
    ASSERT_EQ(node.size(), 3);
    EXPECT_EQ(node.rank(), old_rank - 1);
    expect_serial_result<int>(node, Reduce::sum, large.size());
    word[0] = node.rank();
    node.scope(
        [&](MultiScope& scope) {
          scope.receive((node.rank() + 1) % 3, word.slice(1));
          scope.send((node.rank() + 2) % 3, word.slice(0, 1));
        },
        patience);
    EXPECT_EQ(word[1], (node.rank() + 1) % 3);
    node.barrier(patience);
  });
}

TEST_P(Collectives, AreNotDisturbedByALateRankOfOneThatTimedOut) {
  const Scoreboard stage;
  run_job(3, [&](Node& node) {
    std::vector<int> large(200000, -1);
    if (node.rank() == 2) stage.await(0, 2);
    const Error error = error_of([&] { node.all_reduce(large, Reduce::sum, short_wait()); });
    EXPECT_EQ(error.code(), Errc::timeout);
    EXPECT_EQ(error.rank(), 2);
    EXPECT_THAT(error.what(), HasSubstr("no word from rank 2"));
    if (node.rank() != 2) {
      Node pair = node.subgroup({0, 1}, patience);
      ++stage[0];
      for (int i = 0; i < 5; ++i) expect_serial_result<int>(pair, Reduce::sum, large.size());
    }
    Node again = node.subgroup({0, 1, 2}, patience);
    expect_serial_result<int>(again, Reduce::sum, large.size());
  });
}

TEST_P(Collectives, SubgroupsNestAndNameAMissingRankAsTheCallerDid) {
  const Scoreboard done;
  run_job(4, [&](Node& node) {
    Node half = node.subgroup({node.rank() % 2, node.rank() % 2 + 2}, patience);
    EXPECT_EQ(half.all_reduce(node.rank()), node.rank() % 2 == 0 ? 2 : 4);
    EXPECT_EQ(half.subgroup({half.rank()}).all_reduce(node.rank()), node.rank());
    if (node.rank() != 1) return done.await(0, 1);
    EXPECT_EQ(error_of([&] { std::ignore = node.subgroup({1, 3}, 20ms); }).rank(), 3);
    ++done[0];
  });
}

void expect_sums_on_a_slow_device(bool takes_snapshots, rlim_t locked_bytes) {
  const Imitation devices{{.name = "slow0",
                           .max_inline_bytes = 0,
                           .pins_memory = true,
                           .optional_features = takes_snapshots,
                           .delay = 20us}};
  const os::ReservedPort port;
  const auto rank_body = [&](Rank rank) {
    return [&, rank](SideChannel&) {
      const ScopedLimit locked(RLIMIT_MEMLOCK, locked_bytes);
      Node node =
          Node::join(open("slow0").allocate_pd(),
                     {.rank = rank, .size = 2, .root = loopback(port), .secret = job_secret()});
      expect_serial_result<int>(node, Reduce::sum, 3);
      expect_serial_result<int>(node, Reduce::sum, 1 << 20);
      node.barrier(patience);
    };
  };
  const ChildProcess first(rank_body(0));
  const ChildProcess second(rank_body(1));
}

TEST(CollectivesOnImitations, WorkWithoutInlineDataAndUnderALockedMemoryLimit) {
  expect_sums_on_a_slow_device(true, 1 << 20);
}

TEST(CollectivesOnImitations, StageTheirChunksWithinAMebibyteAsOnANic) {
  constexpr rlim_t for_two_peers = 128 << 10;
  expect_sums_on_a_slow_device(false, (1 << 20) + for_two_peers);
}

}  // namespace
}  // namespace verbena::test
