#include "shm/system/copy.hpp"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace verbena::shm {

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

}  // namespace verbena::shm
