#include "measure.hpp"

#include <algorithm>
#include <stdexcept>
#include <thread>

namespace verbena::bench {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

constexpr double warm_up_share = 0.2;
constexpr double mean_share = 0.65;
constexpr double lap_share = 0.15;
constexpr std::size_t most_laps = 100'000;

/// Cuts a stretch of time into passes, whose lengths it learns from the passes before.
class Pacer {
 public:
  Pacer(Workload& workload, const Coordination& coordination)
      : workload_(workload), coordination_(coordination) {}

  /// Returns how many operations it ran: from `least` to `most`, as near `duration` as that allows.
  std::uint64_t run(Seconds duration, Stopwatch& watch, std::uint64_t least,
                    std::uint64_t most = UINT64_MAX) {
    const auto end = Clock::now() + duration;
    std::uint64_t done = 0;
    while (true) {
      const Seconds left = end - Clock::now();
      std::uint64_t wish = left > duration / 10 ? std::min(fitting(left), most - done) : 0;
      if (done < least) wish = std::max(wish, least - done);
      const std::uint64_t count = coordination_.agree(wish);
      if (count == 0) return done;

      const auto start = Clock::now();
      workload_.pass(count, watch);
      rate_ = static_cast<double>(count) / Seconds(Clock::now() - start).count();
      longest_ = std::max(longest_, count);
      done += count;
    }
  }

 private:
  /// A short pass says little about a long one, so passes grow by steps.
  [[nodiscard]] std::uint64_t fitting(Seconds time) const {
    const double limit = 16.0 * static_cast<double>(longest_);
    return static_cast<std::uint64_t>(std::min(rate_ * time.count(), limit));
  }

  Workload& workload_;
  const Coordination& coordination_;
  double rate_ = 0;
  std::uint64_t longest_ = 0;
};

Microseconds clock_cost() {
  constexpr int reads = 64;
  Microseconds least = Microseconds::max();
  for (int attempt = 0; attempt < 8; ++attempt) {
    const auto start = Clock::now();
    auto end = start;
    for (int i = 0; i < reads; ++i) end = Clock::now();
    least = std::min(least, Microseconds(end - start) / reads);
  }
  return least;
}

Microseconds percentile(std::vector<Clock::duration>& laps, std::ptrdiff_t percent) {
  if (laps.empty()) return {};
  const auto place = laps.begin() + std::ssize(laps) * percent / 100;
  std::ranges::nth_element(laps, place);
  return *place;
}

}  // namespace

Stopwatch::Stopwatch(std::uint64_t lap_operations, std::size_t most_laps)
    : lap_operations_(lap_operations), until_lap_(lap_operations), laps_(most_laps) {}

void Stopwatch::stop() {
  elapsed_ += Clock::now() - started_;
  until_lap_ = lap_operations_;
}

void Stopwatch::take_lap() {
  const auto now = Clock::now();
  if (laps_taken_ < laps_.size()) laps_[laps_taken_++] = now - lap_started_;
  lap_started_ = now;
  until_lap_ = lap_operations_;
}

std::vector<Clock::duration> Stopwatch::laps() const {
  return {laps_.begin(), laps_.begin() + static_cast<std::ptrdiff_t>(laps_taken_)};
}

Timing measure(Workload& workload, Seconds duration, const Coordination& coordination) {
  const Metering metering = workload.metering();
  const auto cache_line_ns = [&] {
    return coordination.cache_line_ns ? coordination.cache_line_ns() : 0.0;
  };
  Pacer pacer(workload, coordination);
  Stopwatch unused;
  Stopwatch whole;
  Stopwatch lapped(metering.lap_operations, most_laps);
  Timing timing;

  // First touches of the buffers are far slower than the rest, and must not use up the warm-up.
  pacer.run({}, unused, metering.warm_up_operations);
  pacer.run(duration * warm_up_share, unused, 1);
  timing.cache_line_before_ns = cache_line_ns();
  const std::uint64_t operations = pacer.run(duration * mean_share, whole, 1);
  timing.cache_line_after_ns = cache_line_ns();
  pacer.run(duration * lap_share, lapped, metering.lap_operations,
            metering.lap_operations * most_laps);

  const auto per_message = [&](Microseconds time, std::uint64_t count) {
    return std::max(time.count(), 0.0) / static_cast<double>(count) / metering.messages;
  };
  const Microseconds overhead = metering.clock_is_hidden ? Microseconds() : clock_cost();
  std::vector<Clock::duration> laps = lapped.laps();
  timing.mean_us = per_message(whole.elapsed(), operations);
  timing.p50_us = per_message(percentile(laps, 50) - overhead, metering.lap_operations);
  timing.p99_us = per_message(percentile(laps, 99) - overhead, metering.lap_operations);
  return timing;
}

void Patience::look_up() {
  const auto now = Clock::now();
  if (since_ == Clock::time_point()) since_ = now;
  if (now - since_ > std::chrono::minutes(1)) {
    throw std::runtime_error("what the other side should have sent did not arrive in a minute");
  }
  std::this_thread::yield();
}

}  // namespace verbena::bench
