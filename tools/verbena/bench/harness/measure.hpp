#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

namespace verbena::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// How a workload's operations turn into figures.
struct Metering {
  /// Operations to a lap. Percentiles are of laps, so streams read the clock seldom.
  std::uint64_t lap_operations = 1;
  /// Messages to an operation: 2 makes a round trip into a one-way time.
  int messages = 1;
  /// Whether the clock is read while a message is under way, where it delays nothing.
  bool clock_is_hidden = false;
  /// Operations after which every buffer has been touched.
  std::uint64_t warm_up_operations = 1;
};

class Stopwatch {
 public:
  /// Takes no laps, and so never reads the clock between `start` and `stop`.
  Stopwatch() = default;
  Stopwatch(std::uint64_t lap_operations, std::size_t most_laps);

  void start() { started_ = lap_started_ = Clock::now(); }
  void stop();

  /// Marks the end of one operation.
  void tick() {
    if (--until_lap_ == 0) [[unlikely]]
      take_lap();
  }

  [[nodiscard]] Seconds elapsed() const { return elapsed_; }
  [[nodiscard]] std::vector<Clock::duration> laps() const;

 private:
  void take_lap();

  std::uint64_t lap_operations_ = UINT64_MAX;
  std::uint64_t until_lap_ = UINT64_MAX;
  Clock::time_point started_;
  Clock::time_point lap_started_;
  Seconds elapsed_{};
  std::vector<Clock::duration> laps_;
  std::size_t laps_taken_ = 0;
};

/// One process's part in a test at one size.
class Workload {
 public:
  virtual ~Workload() = default;

  [[nodiscard]] virtual Metering metering() const = 0;
  /// Does `count` operations. On the leading process it also starts `watch`, ticks it once for
  /// each operation, and stops it when all have been delivered.
  virtual void pass(std::uint64_t count, Stopwatch& watch) = 0;
};

/// Times for one message.
struct Timing {
  double mean_us = 0;
  double p50_us = 0;
  double p99_us = 0;
  /// Core to core, just before and after the mean was taken; 0 if not measured.
  double cache_line_before_ns = 0;
  double cache_line_after_ns = 0;
};

/// What the processes of a test do together between passes. All of them call each function.
struct Coordination {
  /// Returns the leader's argument to every process: a broadcast.
  std::function<std::uint64_t(std::uint64_t)> agree;
  /// Optional.
  std::function<double()> cache_line_ns;
};

/// Warms up, takes the mean with no clock in the loop, then takes laps for the percentiles, in
/// about `duration` altogether. Every process calls it; the leader's result is the one that counts.
Timing measure(Workload& workload, Seconds duration, const Coordination& coordination);

/// Keeps a polling loop from spinning for ever, or from starving a peer on the same core.
class Patience {
 public:
  /// Call once for each fruitless poll. Throws after a minute of them.
  void spend() {
    if (++polls_ % polls_per_look == 0) [[unlikely]]
      look_up();
  }

 private:
  static constexpr std::uint32_t polls_per_look = 1U << 16;

  void look_up();

  std::uint32_t polls_ = 0;
  Clock::time_point since_;
};

}  // namespace verbena::bench
