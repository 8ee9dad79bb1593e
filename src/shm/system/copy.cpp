#include "shm/system/copy.hpp"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <chrono>

namespace verbena::shm {
namespace {

constexpr std::size_t bytes_between_trials = 1U << 20;
/// One trial that a page fault or an interrupt has spoilt must not change the choice.
constexpr int most_votes = 3;

/// The stores are complete on return.
void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#if defined(__SSE2__)
  // Memory sets the pace, so wider vectors gain nothing and every x86-64 takes this path.
  constexpr std::size_t line = 64;
  std::size_t done = -reinterpret_cast<std::uintptr_t>(to) % line;
  std::memmove(to, from, done);
  for (; done + line <= bytes; done += line) {
    auto* target = reinterpret_cast<__m128i*>(to + done);
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  std::memmove(to + done, from + done, bytes - done);
  _mm_sfence();
#else
  std::memmove(to, from, bytes);
#endif
}

void copy_with(bool streaming, std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  if (streaming) return copy_streaming(to, from, bytes);
  std::memmove(to, from, bytes);
}

}  // namespace

[[gnu::noinline]] void Copier::copy_large(std::byte* to, const std::byte* from,
                                          std::size_t bytes) noexcept {
  if (bytes >= bytes_until_trial_) return hold_trial(to, from, bytes);
  bytes_until_trial_ -= bytes;
  copy_with(votes_for_streaming_ > 0, to, from, bytes);
}

void Copier::hold_trial(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t longest_sample = 16 * 1024;
  const std::size_t sample = std::min(bytes / 2, longest_sample);
  const auto timed = [&](bool streaming, std::size_t offset) {
    const auto start = Clock::now();
    copy_with(streaming, to + offset, from + offset, sample);
    std::atomic_thread_fence(std::memory_order_seq_cst);  // Ordinary stores may be unfinished.
    return Clock::now() - start;
  };
  streaming_goes_first_ = !streaming_goes_first_;
  auto streamed = timed(streaming_goes_first_, 0);
  auto cached = timed(!streaming_goes_first_, sample);
  if (!streaming_goes_first_) std::swap(streamed, cached);

  // A tie goes to ordinary stores, which spare the reader a trip to memory.
  const int vote = streamed * 9 < cached * 8 ? 1 : -1;
  votes_for_streaming_ = std::clamp(votes_for_streaming_ + vote, -most_votes, most_votes);
  bytes_until_trial_ = bytes_between_trials;
  const std::size_t done = 2 * sample;
  if (bytes - done < least_streamed) return copy(to + done, from + done, bytes - done);
  copy_with(votes_for_streaming_ > 0, to + done, from + done, bytes - done);
}

}  // namespace verbena::shm
