#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "os/copy.hpp"
#include "shm/system/sanitizers.hpp"

namespace verbena::shm {

using os::Order;

/// Stores two neighbouring fields at once. Stores, not instructions, set the pace of a post.
template <class First, class Second>
[[gnu::always_inline]] inline void store_pair(First& to, First first, Second second) noexcept {
  static_assert(sizeof first == 4 && sizeof second == 4);
  // Or g++ may spill it as four bytes and load it as eight, which waits for all earlier stores.
  if (!__builtin_constant_p(second)) asm("" : "+r"(second));
  const auto word = std::bit_cast<std::uint64_t>(
      std::array{static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(second)});
  void* both = &to;
  std::memcpy(both, &word, sizeof word);
}

template <Order order = Order::any>
VERBENA_PAST_THE_GUARD inline void copy_small(std::byte* to, const std::byte* from,
                                              std::size_t bytes) noexcept {
  os::copy_small<order>(to, from, bytes);
}

/// The ranges may overlap, as they do when a queue pair is connected to one in its own process.
[[gnu::always_inline]] inline void copy(std::byte* to, const std::byte* from,
                                        std::size_t bytes) noexcept {
  if (bytes <= os::small_copy_bytes) return copy_small(to, from, bytes);
#ifndef VERBENA_DEVICE_IS_SANITIZED
  if (os::suits_vectors(to, from, bytes)) return os::copy_by_vectors(to, from, bytes);
#endif
  move_past_the_guard(to, from, bytes);
}

/// Copies so that whoever sees the last byte sees all the others. Programs poll on the last byte
/// of an RDMA write, and `memcpy` may store it first.
template <class Copy>
[[gnu::always_inline]] inline void copy_last_byte_last(std::byte* to, const std::byte* from,
                                                       std::size_t bytes,
                                                       Copy&& copy_body) noexcept {
  if (bytes <= os::small_copy_bytes) return copy_small<Order::last_byte_last>(to, from, bytes);
  const std::size_t body = bytes - 8;
  copy_body(to, from, body);
  copy_small<Order::last_byte_last>(to + body, from + body, 8);
}

/// Copies into memory that another core reads, with ordinary or streaming stores. The first win
/// between cores that share a cache, and the second can be three times as fast between others.
/// Threads move, so now and then it times a part of a copy each way.
///
/// Streaming stores are fenced before the copy returns, though that takes as long as copying 4 KiB.
/// The fence cannot be left for later: only this core can issue it, and on AMD Zen 5 the interrupt
/// of a heavy fence was seen to leave such stores unfinished.
class Copier {
 public:
  /// Whether the caller takes lines ahead of its copies. Where it does not, `memcpy` is the faster,
  /// since its string copy does not fetch what it overwrites.
  enum class Lines { prefetched, cold };

  [[gnu::always_inline]] void operator()(std::byte* to, const std::byte* from, std::size_t bytes,
                                         Lines lines = Lines::prefetched) noexcept {
    if (bytes >= least_streamed) {
      if (bytes >= bytes_until_trial_ || votes_for_streaming_ > 0)
        return copy_large(to, from, bytes);
      bytes_until_trial_ -= bytes;
      if (lines == Lines::cold) {
        move_past_the_guard(to, from, bytes);
        return;
      }
    }
    copy(to, from, bytes);
  }

  /// Whether it helps to take the lines of the next such copy ahead of it. That would be wasted on
  /// streaming stores, spoil a trial, and push the lines of a long copy out of the cache again.
  [[nodiscard]] bool gains_by_prefetch(std::size_t bytes) const noexcept {
    return bytes < least_streamed || (bytes <= most_prefetched && votes_for_streaming_ <= 0 &&
                                      2 * bytes < bytes_until_trial_);
  }

  /// Ends the trials, so that the streaming path can be tested between any two cores.
  void always_stream() noexcept {
    votes_for_streaming_ = 1;
    bytes_until_trial_ = SIZE_MAX;
  }

 private:
  /// Below this, the fence costs more than streaming saves.
  static constexpr std::size_t least_streamed = 4000;
  static constexpr std::size_t most_prefetched = 8192;

  void copy_large(std::byte* to, const std::byte* from, std::size_t bytes) noexcept;
  bool streaming_wins(std::byte* to, const std::byte* from, std::size_t sample) noexcept;

  std::size_t bytes_until_trial_ = 0;
  int votes_for_streaming_ = 0;
  bool streaming_goes_first_ = false;
};

}  // namespace verbena::shm
