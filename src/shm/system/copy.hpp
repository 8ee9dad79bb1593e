#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace verbena::shm {

namespace detail {

template <class Word>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::size_t bytes) noexcept {
  Word first;
  Word last;
  std::memcpy(&first, from, sizeof(Word));
  std::memcpy(&last, from + bytes - sizeof(Word), sizeof(Word));
  if (bytes != sizeof(Word)) std::memcpy(to, &first, sizeof(Word));
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to + bytes - sizeof(Word), &last, sizeof(Word));
}

}  // namespace detail

/// Copies at most 16 bytes. The last byte is stored last, and a whole word in one store.
[[gnu::always_inline]] inline void copy_small(std::byte* to, const std::byte* from,
                                              std::size_t bytes) noexcept {
  if (bytes >= 8) {
    detail::copy_ends<std::uint64_t>(to, from, bytes);
  } else if (bytes >= 4) {
    detail::copy_ends<std::uint32_t>(to, from, bytes);
  } else if (bytes >= 2) {
    detail::copy_ends<std::uint16_t>(to, from, bytes);
  } else if (bytes == 1) {
    detail::copy_ends<std::uint8_t>(to, from, bytes);
  }
}

/// The ranges may overlap, as they do when a queue pair is connected to one in its own process.
[[gnu::always_inline]] inline void copy(std::byte* to, const std::byte* from,
                                        std::size_t bytes) noexcept {
  if (bytes <= 16) return copy_small(to, from, bytes);
  std::memmove(to, from, bytes);
}

/// Copies so that whoever sees the last byte sees all the others. Programs poll on the last byte
/// of an RDMA write, and `memcpy` may store it first.
template <class Copy>
[[gnu::always_inline]] inline void copy_last_byte_last(std::byte* to, const std::byte* from,
                                                       std::size_t bytes,
                                                       Copy&& copy_body) noexcept {
  if (bytes <= 16) return copy_small(to, from, bytes);
  const std::size_t body = bytes - 8;
  copy_body(to, from, body);
  copy_small(to + body, from + body, 8);
}

/// Copies with stores that bypass the caches, and so need not fetch each line from the core that
/// last read it. `to` starts a cache line, the rest of the last line is overwritten, and there are
/// at least eight bytes. No other fence than the next function orders these stores.
void stream_whole_lines(std::byte* to, const std::byte* from, std::size_t bytes) noexcept;
void fence_streaming_stores() noexcept;

/// A choice that trials make, and that one spoilt by an interrupt or a page fault does not change.
class Verdict {
 public:
  explicit operator bool() const noexcept { return votes_ > 0; }

  /// Whether to hold a trial with this copy.
  bool is_due(std::size_t bytes) noexcept {
    const std::size_t counted = std::max<std::size_t>(bytes, 512);
    if (counted >= bytes_until_trial_) return true;
    bytes_until_trial_ -= counted;
    return false;
  }
  void vote(bool yes) noexcept {
    votes_ = std::clamp(votes_ + (yes ? 1 : -1), -3, 3);
    bytes_until_trial_ = 1U << 20;
  }
  void fix_at_yes() noexcept {
    votes_ = 1;
    bytes_until_trial_ = SIZE_MAX;
  }

 private:
  std::size_t bytes_until_trial_ = 0;
  int votes_ = 0;
};

template <class Function>
std::chrono::nanoseconds time_of(Function function) noexcept {
  const auto start = std::chrono::steady_clock::now();
#if defined(__x86_64__)
  __builtin_ia32_lfence();  // Or the function would begin while the clock is being read.
#endif
  function();
  return std::chrono::steady_clock::now() - start;
}

/// How long `touch` waits for its cache line: a second touch shows what the timing itself costs.
template <class Touch>
std::chrono::nanoseconds time_to_fetch(Touch touch) noexcept {
  const auto first = time_of(touch);
  return first - time_of(touch);
}

/// Longer than this, and the line came from a core that shares no cache with this one. Only then do
/// streamed bytes, which travel through memory, cost their reader nothing. Part of a load's wait is
/// hidden by speculation.
inline constexpr std::chrono::nanoseconds far_store{85};
inline constexpr std::chrono::nanoseconds far_load{40};

/// Copies into memory that another core reads, with ordinary or streaming stores. The first win
/// between cores that share a cache, and the second can be three times as fast between others.
/// Threads move, so now and then it times a part of a copy each way.
class Copier {
 public:
  [[gnu::always_inline]] void operator()(std::byte* to, const std::byte* from,
                                         std::size_t bytes) noexcept {
    if (bytes < least_streamed) return copy(to, from, bytes);
    copy_large(to, from, bytes);
  }

  Verdict streams;

 private:
  /// Below this, waiting for streaming stores to complete costs more than they save.
  static constexpr std::size_t least_streamed = 4000;

  void copy_large(std::byte* to, const std::byte* from, std::size_t bytes) noexcept;
  void hold_trial(std::byte* to, const std::byte* from, std::size_t sample) noexcept;

  bool streaming_goes_first_ = false;
};

/// Starts to take a cache line from the core that last read it, ahead of a store to it.
inline void prefetch_for_store(const void* line) noexcept {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace verbena::shm
