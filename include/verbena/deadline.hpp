#pragma once

#include <algorithm>
#include <chrono>
#include <compare>
#include <limits>

namespace verbena {

/// When a wait gives up. It converts from a duration, counted from now, or from a point in time.
/// The default is never. Earlier deadlines compare less, so `std::min` picks the sooner of two.
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  constexpr Deadline() noexcept = default;
  constexpr Deadline(Clock::time_point when) noexcept : when_(when) {}

  /// A timeout of zero or less has expired; one of a century or more is never.
  template <class Rep, class Period>
  Deadline(std::chrono::duration<Rep, Period> timeout) noexcept {
    const std::chrono::duration<double> seconds = timeout;
    if (seconds <= seconds.zero()) {
      when_ = Clock::time_point{};
    } else if (seconds < std::chrono::years(100)) {
      when_ = Clock::now() + std::chrono::ceil<Clock::duration>(timeout);
    }
  }

  static constexpr Deadline never() noexcept { return {}; }

  constexpr bool is_never() const noexcept { return when_ == Clock::time_point::max(); }
  constexpr Clock::time_point when() const noexcept { return when_; }

  /// Reads the clock only if there is a deadline.
  bool expired() const noexcept { return !is_never() && Clock::now() >= when_; }

  /// Zero once expired.
  Clock::duration remaining() const noexcept {
    if (is_never()) return Clock::duration::max();
    const auto now = Clock::now();
    return when_ > now ? when_ - now : Clock::duration::zero();
  }

  /// The timeout for poll(2) and epoll_wait(2): rounded up, and -1 for never.
  int poll_timeout_ms() const noexcept {
    if (is_never()) return -1;
    const auto count = std::chrono::ceil<std::chrono::milliseconds>(remaining()).count();
    return static_cast<int>(std::min<decltype(+count)>(count, std::numeric_limits<int>::max()));
  }

  friend constexpr auto operator<=>(const Deadline&, const Deadline&) = default;

 private:
  Clock::time_point when_ = Clock::time_point::max();
};

/// A deadline that has always passed: the call polls once and returns.
inline constexpr Deadline no_wait{Deadline::Clock::time_point{}};

}  // namespace verbena
