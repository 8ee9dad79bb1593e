#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "os/widest_vectors.hpp"

/// Copies for bytes that pass between two cores. At a few bytes the call of `memcpy` is most of its
/// cost. At a few kilobytes it uses the processor's string copy, which is slow to get going on
/// lines that another core holds.
namespace verbena::os {

enum class Order { any, last_byte_last };

inline constexpr std::size_t small_copy_bytes = 16;

/// For one to two words' worth of bytes.
template <class Word, Order order>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::size_t bytes) noexcept {
  Word first;
  Word last;
  std::memcpy(&first, from, sizeof(Word));
  std::memcpy(&last, from + bytes - sizeof(Word), sizeof(Word));
  if (bytes != sizeof(Word)) [[unlikely]] {
    std::memcpy(to, &first, sizeof(Word));
  }
  if (order == Order::last_byte_last) std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to + bytes - sizeof(Word), &last, sizeof(Word));
}

/// For at most `small_copy_bytes`. A whole word goes in one store. It calls nothing, so its caller
/// may need no stack frame.
template <Order order = Order::any>
[[gnu::always_inline]] inline void copy_small(std::byte* to, const std::byte* from,
                                              std::size_t bytes) noexcept {
  if (bytes == 8) [[likely]] {
    copy_ends<std::uint64_t, order>(to, from, 8);
  } else if (bytes > 8) {
    copy_ends<std::uint64_t, order>(to, from, bytes);
  } else if (bytes >= 4) {
    copy_ends<std::uint32_t, order>(to, from, bytes);
  } else if (bytes >= 2) {
    copy_ends<std::uint16_t, order>(to, from, bytes);
  } else if (bytes == 1) {
    copy_ends<std::uint8_t, order>(to, from, bytes);
  }
}

/// Whether the size suits it, and the ranges are apart.
inline bool suits_vectors(const std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  constexpr std::size_t least = 512;
  constexpr std::size_t most = 8 << 10;
  const auto distance =
      reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  return bytes >= least && bytes <= most && distance + bytes >= 2 * bytes;
}

/// Static, since g++ exports the symbol by which the loader picks a version.
[[maybe_unused]] VERBENA_WIDEST_VECTORS static void copy_by_vectors(std::byte* to,
                                                                    const std::byte* from,
                                                                    std::size_t bytes) noexcept {
  constexpr std::size_t line = 64;
  const std::size_t last = bytes - line;
  for (std::size_t done = 0; done < last; done += line) {
    std::memcpy(to + done, from + done, line);
    asm("");  // Or the compiler makes one call of the loop.
  }
  std::memcpy(to + last, from + last, line);
}

/// Stands for `memcpy`.
[[gnu::always_inline]] inline void copy(std::byte* to, std::span<const std::byte> from) noexcept {
  if (from.size() <= small_copy_bytes) [[likely]] {
    copy_small(to, from.data(), from.size());
  } else if (suits_vectors(to, from.data(), from.size())) {
    copy_by_vectors(to, from.data(), from.size());
  } else {
    std::memcpy(to, from.data(), from.size());
  }
}

}  // namespace verbena::os
