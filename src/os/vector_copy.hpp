#pragma once

#include <cstddef>
#include <cstdint>

#include "os/widest_vectors.hpp"

/// A copy for bytes that pass between two cores. At a few kilobytes `memcpy` uses the processor's
/// string copy, which is slow to get going on lines that another core holds.
namespace verbena::os {

/// Whether the size suits it, and the ranges are apart.
inline bool suits_vectors(const std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  constexpr std::size_t least = 512;
  constexpr std::size_t most = 8 << 10;
  const auto distance =
      reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  return bytes >= least && bytes <= most && distance + bytes >= 2 * bytes;
}

/// Static, since g++ 12 exports the symbol by which the loader picks a version.
[[maybe_unused]] VERBENA_WIDEST_VECTORS static void copy_by_vectors(std::byte* to,
                                                                    const std::byte* from,
                                                                    std::size_t bytes) noexcept {
  using Line [[gnu::vector_size(64), gnu::aligned(1), gnu::may_alias]] = char;
  const std::size_t last = bytes - sizeof(Line);
  for (std::size_t done = 0; done < last; done += sizeof(Line)) {
    *reinterpret_cast<Line*>(to + done) = *reinterpret_cast<const Line*>(from + done);
    asm("");  // Or the compiler makes a `memcpy` of the loop.
  }
  *reinterpret_cast<Line*>(to + last) = *reinterpret_cast<const Line*>(from + last);
}

}  // namespace verbena::os
