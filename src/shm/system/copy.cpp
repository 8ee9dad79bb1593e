#include "shm/system/copy.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "shm/system/fence.hpp"

namespace verbena::shm {
namespace {

constexpr std::size_t line = 64;
constexpr std::size_t longest_sample = 1U << 14;

/// `to` starts a line, and `bytes` is a whole number of them.
void stream_lines(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#if defined(__x86_64__)
  // Memory sets the pace, so wider vectors gain nothing and every x86-64 takes this path.
  for (std::size_t done = 0; done != bytes; done += line) {
    auto* target = reinterpret_cast<__m128i*>(to + done);
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
#else
  std::memmove(to, from, bytes);
#endif
}

/// One ordinary store, even to pad the line on the stack, would hold up all that follow.
/// The eight bytes before the end must be readable.
void stream_padded_line(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#if defined(__x86_64__)
  for (std::size_t done = 0; done != line; done += 8) {
    std::uint64_t word = 0;
    if (done < bytes) {
      const std::size_t excess = done + 8 - std::min(done + 8, bytes);
      std::memcpy(&word, from + done - excess, 8);
      word >>= 8 * excess;
    }
    _mm_stream_si64(reinterpret_cast<long long*>(to + done), static_cast<long long>(word));
  }
#else
  std::memmove(to, from, bytes);
#endif
}

void copy_with(bool streaming, std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  if (!streaming) return copy(to, from, bytes);
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
  const std::size_t end = bytes - (bytes - head) % line;
  copy(to, from, head);
  stream_lines(to + head, from + head, end - head);
  copy(to + end, from + end, bytes - end);
  fence_streaming_stores();
}

}  // namespace

[[gnu::noinline]] void stream_whole_lines(std::byte* to, const std::byte* from,
                                          std::size_t bytes) noexcept {
  const std::size_t end = bytes / line * line;
  stream_lines(to, from, end);
  if (end != bytes) stream_padded_line(to + end, from + end, bytes - end);
}

void fence_streaming_stores() noexcept {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

[[gnu::noinline]] void Copier::copy_large(std::byte* to, const std::byte* from,
                                          std::size_t bytes) noexcept {
  std::size_t done = 0;
  if (streams.is_due(bytes)) {
    const std::size_t sample = std::min(bytes / 2, longest_sample);
    hold_trial(to, from, sample);
    done = 2 * sample;
  }
  copy_with(bool(streams), to + done, from + done, bytes - done);
}

void Copier::hold_trial(std::byte* to, const std::byte* from, std::size_t sample) noexcept {
  const auto finish_copy = [&](bool streaming, std::size_t offset, std::size_t bytes) {
    copy_with(streaming, to + offset, from + offset, bytes);
    full_fence();  // Ordinary stores may be unfinished.
  };
  full_fence();
  if (time_to_fetch([&] { finish_copy(false, 2 * sample - 1, 1); }) < far_store) {
    streams.vote(false);
    return copy(to, from, 2 * sample);
  }
  streaming_goes_first_ = !streaming_goes_first_;
  auto streamed = time_of([&] { finish_copy(streaming_goes_first_, 0, sample); });
  auto cached = time_of([&] { finish_copy(!streaming_goes_first_, sample, sample); });
  if (!streaming_goes_first_) std::swap(streamed, cached);
  streams.vote(streamed * 9 < cached * 8);  // A tie goes to ordinary stores.
}

}  // namespace verbena::shm
