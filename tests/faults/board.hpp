#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "faults/plan.hpp"

namespace verbena::faults {

enum class Stage {
  setting_up,
  playing,
  quiet,     ///< It has stopped, taken its memory back, and waits with its connections as they are.
  released,  ///< It may check that memory and exit.
};

/// Lets all ranks stop after the same round, with no word among them.
class Frontier {
 public:
  bool may_begin(std::uint64_t round) noexcept {
    std::uint64_t seen = word_;
    while (seen < round && !word_.compare_exchange_weak(seen, round)) {
    }
    return (seen & closed) == 0 || round <= (seen & ~closed);
  }
  /// Leaves a few rounds that nobody has begun.
  void close() noexcept {
    if ((word_ & closed) == 0) word_ += closed + 3;
  }
  [[nodiscard]] bool is_closed() const noexcept { return (word_ & closed) != 0; }

 private:
  static constexpr std::uint64_t closed = 1ULL << 63;

  std::atomic<std::uint64_t> word_;
};

/// What the referee and the ranks share, outside the library.
struct Board {
  struct Note {
    std::array<std::byte, 1024> bytes;
    std::atomic<std::size_t> size;
  };
  struct Seat {
    std::atomic<Stage> stage;
    std::atomic<std::uint64_t> round;
    std::atomic<std::uint64_t> bytes_checked;
    std::atomic<std::uint64_t> errors;
    std::atomic<bool> is_posting;
    std::uint16_t port;
    std::array<Note, 6> notes;
  };

  std::array<Seat, most_ranks> seats;
  Frontier frontier;
  std::atomic<bool> fault_has_begun;
  std::atomic<bool> fault_has_landed;
  std::atomic<bool> has_forked;
  std::atomic<pid_t> orphan;
};

inline void nap() { std::this_thread::sleep_for(std::chrono::microseconds(250)); }

}  // namespace verbena::faults
