#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace verbena::net {

/// The pauses between attempts to reach a listener that is not there yet.
class Backoff {
 public:
  std::chrono::microseconds next() noexcept {
    return std::exchange(pause_, std::min(pause_ + pause_ / 4, longest));
  }

 private:
  static constexpr std::chrono::microseconds longest = std::chrono::milliseconds(100);

  std::chrono::microseconds pause_ = std::chrono::milliseconds(1);
};

}  // namespace verbena::net
