#pragma once

#include <chrono>
#include <cstdint>

namespace verbena::shm {

/// Decides whether a receiver that has caught up with a stream pauses before it looks again.
///
/// One that stays at the sender's heels keeps taking the lines that the sender is about to write,
/// which can cut the rate to a third between far cores. A pause also delays messages, so it is only
/// tried on a dense stream with hardly any replies, and kept only while it is seen to raise the
/// rate.
class StreamPacer {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::nanoseconds pause{2000};

  /// Counts that wrap.
  struct Traffic {
    std::uint32_t arrivals;
    std::uint32_t posts;
  };

  explicit StreamPacer(Traffic start) noexcept : last_(start) {}

  [[nodiscard]] bool wants_to_know(std::uint32_t arrivals) const noexcept {
    return arrivals - last_.arrivals >= arrivals_per_look_;
  }
  /// For when the receiver has caught up, if `wants_to_know`. Returns whether it is to pause.
  bool caught_up(Traffic traffic, Clock::time_point now) noexcept;

  /// Spins for what is left of that pause.
  void wait() const noexcept;

 private:
  static constexpr std::uint32_t shortest_rest = 128;
  static constexpr Clock::duration unknown = Clock::duration::max();

  void rest(std::uint32_t arrivals) noexcept;

  Traffic last_;
  /// One while it pauses.
  std::uint32_t arrivals_per_look_ = shortest_rest;
  std::uint32_t last_rest_ = shortest_rest;
  std::uint32_t pauses_left_ = 0;
  std::uint32_t misses_ = 0;
  Clock::time_point last_look_;
  Clock::duration unpaused_gap_ = unknown;
};

}  // namespace verbena::shm
