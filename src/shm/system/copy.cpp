#include "shm/system/copy.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <chrono>

#include "shm/system/fence.hpp"

namespace verbena::shm {
namespace {

constexpr std::size_t bytes_between_trials = 1U << 20;
constexpr std::size_t longest_sample = 1U << 14;
constexpr std::size_t shortest_fair_sample = 1U << 12;
/// One trial that a page fault or an interrupt has spoilt must not change the choice.
constexpr int most_votes = 3;
/// A line that takes longer comes from a core that shares no cache with this one. Only then do
/// streamed bytes, which travel through memory, cost their reader nothing.
constexpr std::chrono::nanoseconds far_line{85};

[[gnu::no_sanitize_address]] void stream(std::byte* to, const std::byte* from,
                                         std::size_t bytes) noexcept {
#if defined(__x86_64__)
  // The way to memory sets the pace, so wider vectors gain nothing.
  constexpr std::size_t line = 64;
  std::size_t done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
  copy(to, from, done);
  for (; done + line <= bytes; done += line) {
    auto* target = reinterpret_cast<__m128i*>(to + done);
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  copy(to + done, from + done, bytes - done);
  _mm_sfence();
#else
  copy(to, from, bytes);
#endif
}

void copy_with(bool streaming, std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  streaming ? stream(to, from, bytes) : copy(to, from, bytes);
}

std::chrono::nanoseconds time_copy(bool streaming, std::byte* to, const std::byte* from,
                                   std::size_t bytes) noexcept {
  full_fence();
  const auto start = std::chrono::steady_clock::now();
#if defined(__x86_64__)
  _mm_lfence();  // Or the copy would begin while the clock is being read.
#endif
  copy_with(streaming, to, from, bytes);
  full_fence();  // Ordinary stores may be unfinished.
  return std::chrono::steady_clock::now() - start;
}

}  // namespace

[[gnu::noinline]] void Copier::copy_large(std::byte* to, const std::byte* from,
                                          std::size_t bytes) noexcept {
  std::size_t done = 0;
  if (bytes < bytes_until_trial_) {
    bytes_until_trial_ -= bytes;
  } else {
    const std::size_t sample = std::min(bytes / 2, longest_sample);
    const int vote = streaming_wins(to, from, sample) ? 1 : -1;
    votes_for_streaming_ = std::clamp(votes_for_streaming_ + vote, -most_votes, most_votes);
    bytes_until_trial_ = bytes_between_trials;
    done = 2 * sample;
  }
  copy_with(votes_for_streaming_ > 0, to + done, from + done, bytes - done);
}

/// Copies two samples.
bool Copier::streaming_wins(std::byte* to, const std::byte* from, std::size_t sample) noexcept {
  // The second store to a line finds it here, and so shows what the timing itself costs.
  const std::size_t last = 2 * sample - 1;
  const auto first_store = time_copy(false, to + last, from + last, 1);
  if (first_store - time_copy(false, to + last, from + last, 1) < far_line) {
    copy(to, from, 2 * sample);
    return false;
  }
  streaming_goes_first_ = !streaming_goes_first_;
  auto streamed = time_copy(streaming_goes_first_, to, from, sample);
  auto cached = time_copy(!streaming_goes_first_, to + sample, from + sample, sample);
  if (!streaming_goes_first_) std::swap(streamed, cached);
  // Half of a short copy pays for a whole fence, and so looks worse than streaming is.
  return sample < shortest_fair_sample ? streamed < cached * 2 : streamed * 9 < cached * 8;
}

}  // namespace verbena::shm
