#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace verbena::shm {

/// Who reads the destination next, which decides the fastest way to write it.
enum class Reader : std::uint8_t { this_core, another_core };

/// Copies with stores that do not fetch the destination's old contents from the core that last
/// read them. The stores are complete on return.
void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes) noexcept;

/// Below this, waiting for streaming stores to complete costs more than they save.
inline constexpr std::size_t streaming_threshold = 4096;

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
[[gnu::always_inline]] inline void copy(std::byte* to, const std::byte* from, std::size_t bytes,
                                        Reader reader) noexcept {
  if (bytes <= 16) {
    copy_small(to, from, bytes);
  } else if (reader == Reader::another_core && bytes >= streaming_threshold) {
    copy_streaming(to, from, bytes);
  } else {
    std::memmove(to, from, bytes);
  }
}

/// Copies so that whoever sees the last byte sees all the others. Programs poll on the last byte
/// of an RDMA write, and `memcpy` may store it first.
[[gnu::always_inline]] inline void copy_last_byte_last(std::byte* to, const std::byte* from,
                                                       std::size_t bytes, Reader reader) noexcept {
  if (bytes <= 16) return copy_small(to, from, bytes);
  const std::size_t body = bytes - 8;
  copy(to, from, body, reader);
  copy_small(to + body, from + body, 8);
}

/// Starts to take a cache line from the core that last read it, ahead of a store to it.
inline void prefetch_for_store(const void* line) noexcept {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace verbena::shm
