// The pacer against model streams, on a clock of the test's own.

#include "shm/queues/stream_pacer.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace verbena::shm {
namespace {

using namespace std::chrono_literals;

/// The time between two messages, while the receiver is at the sender's heels and while it is not.
struct Stream {
  std::chrono::nanoseconds crowded;
  std::chrono::nanoseconds free;
  std::uint32_t arrivals_per_reply = ~0U;
};

class Pacing : public testing::Test {
 protected:
  /// Returns the share of the messages that came during a pause.
  double receive(const Stream& stream, std::uint32_t messages) {
    std::uint32_t delayed = 0;
    for (std::uint32_t done = 0; done < messages;) {
      const auto per_pause = static_cast<std::uint32_t>(StreamPacer::pause / stream.free);
      const std::uint32_t count = is_pausing ? std::max(per_pause, 1U) : 1;
      now += count * (is_pausing ? stream.free : stream.crowded);
      delayed += is_pausing ? count : 0;
      traffic.posts +=
          (done + count) / stream.arrivals_per_reply - done / stream.arrivals_per_reply;
      traffic.arrivals += count;
      done += count;
      is_pausing = pacer.wants_to_know(traffic.arrivals) && pacer.caught_up(traffic, now);
    }
    return static_cast<double>(delayed) / messages;
  }

  StreamPacer::Traffic traffic{-1000U, -10U};
  StreamPacer pacer{traffic};
  StreamPacer::Clock::time_point now{1h};
  bool is_pausing = false;
};

constexpr Stream contended{.crowded = 100ns, .free = 40ns};

TEST_F(Pacing, KeepsPausingWhileThatRaisesTheRate) {
  EXPECT_GT(receive(contended, 1'000'000), .98);
}

TEST_F(Pacing, AllowsForTheCreditsThatAReceiverSends) {
  EXPECT_GT(receive({.crowded = 100ns, .free = 40ns, .arrivals_per_reply = 32}, 1'000'000), .98);
}

TEST_F(Pacing, HardlyDelaysAStreamThatGainsNothing) {
  receive({.crowded = 100ns, .free = 100ns}, 300'000);
  EXPECT_LT(receive({.crowded = 100ns, .free = 100ns}, 1'000'000), .001);
  EXPECT_LT(receive({.crowded = 25ns, .free = 125ns}, 1'000'000), .001) << "a narrow window";
}

TEST_F(Pacing, NeverDelaysASparseStreamOrAConversation) {
  EXPECT_EQ(receive({.crowded = 600ns, .free = 100ns}, 100'000), 0);
  EXPECT_EQ(receive({.crowded = 100ns, .free = 40ns, .arrivals_per_reply = 4}, 100'000), 0);
}

TEST_F(Pacing, StopsWithinSixMessagesOfTheEndOfAStream) {
  receive(contended, 10'000);
  ASSERT_TRUE(is_pausing);
  receive({.crowded = 10us, .free = 10us}, 6);
  EXPECT_EQ(receive({.crowded = 10us, .free = 10us}, 100'000), 0);
}

TEST_F(Pacing, FollowsCoresThatMove) {
  receive(contended, 100'000);
  receive({.crowded = 25ns, .free = 25ns}, 500'000);
  EXPECT_LT(receive({.crowded = 25ns, .free = 25ns}, 1'000'000), .01);
  receive(contended, 300'000);  // The first trial may still compare with the near cores.
  EXPECT_GT(receive(contended, 1'000'000), .98);
}

}  // namespace
}  // namespace verbena::shm
