#include "shm/queues/stream_pacer.hpp"

#include <algorithm>
#include <utility>

namespace verbena::shm {
namespace {

/// Between the messages of a dense stream.
constexpr std::chrono::nanoseconds longest_gap{500};
constexpr std::uint32_t least_arrivals_per_post = 8;
/// The sender needs the first few pauses to get clear, and an interrupt can spoil any other.
constexpr std::uint32_t most_misses_in_a_row = 6;
/// After so many, the rate without them is measured again, since the cores may have moved.
constexpr std::uint32_t most_pauses_in_a_row = 512;
/// A stream that gains nothing has a trial once in twice so many messages.
constexpr std::uint32_t longest_rest = 1U << 16;

}  // namespace

bool StreamPacer::caught_up(Traffic traffic, Clock::time_point now) noexcept {
  const std::uint32_t arrivals = traffic.arrivals - last_.arrivals;
  const Clock::duration gap = (now - last_look_) / arrivals;
  const bool is_one_way = traffic.posts - last_.posts <= arrivals / least_arrivals_per_post;
  last_ = traffic;
  last_look_ = now;

  if (pauses_left_ == 0) {
    // The better of two, since one that an interrupt has spoilt would flatter the pauses.
    const bool is_dense = is_one_way && gap <= longest_gap;
    const Clock::duration earlier = std::exchange(unpaused_gap_, is_dense ? gap : unknown);
    if (!is_dense || earlier == unknown) return false;
    unpaused_gap_ = std::min(earlier, gap);
    pauses_left_ = most_pauses_in_a_row;
    misses_ = 0;
    arrivals_per_look_ = 1;
    return true;
  }

  misses_ = is_one_way && gap * 5 < unpaused_gap_ * 4 ? 0 : misses_ + 1;
  if (misses_ == most_misses_in_a_row) {
    rest(std::min(2 * last_rest_, longest_rest));
  } else if (--pauses_left_ == 0) {
    rest(shortest_rest);
  }
  return pauses_left_ != 0;
}

void StreamPacer::rest(std::uint32_t arrivals) noexcept {
  pauses_left_ = 0;
  unpaused_gap_ = unknown;
  arrivals_per_look_ = last_rest_ = arrivals;
}

void StreamPacer::wait() const noexcept {
  while (Clock::now() - last_look_ < pause) {
  }
}

}  // namespace verbena::shm
