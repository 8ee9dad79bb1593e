#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "os/vector_copy.hpp"

namespace verbena::messaging {

/// For up to 16 bytes. It calls nothing, so its caller may need no stack frame.
[[gnu::always_inline]] inline void copy_short(std::byte* to,
                                              std::span<const std::byte> from) noexcept {
  constexpr std::size_t word = 8;
  const std::size_t size = from.size();
  if (size >= word) [[likely]] {
    std::memcpy(to, from.data(), word);
    std::memcpy(to + size - word, from.data() + size - word, word);
    return;
  }
  for (const std::byte byte : from) {
    *to++ = byte;
    asm("");  // Or the compiler makes a `memcpy` of the loop.
  }
}

/// `memcpy`, less the call for the sizes at which the call would be most of the cost.
[[gnu::always_inline]] inline void copy_message(std::byte* to,
                                                std::span<const std::byte> from) noexcept {
  const std::size_t size = from.size();
  if (size <= 16) [[likely]] {
    copy_short(to, from);
  } else if (os::suits_vectors(to, from.data(), size)) {
    os::copy_by_vectors(to, from.data(), size);
  } else {
    std::memcpy(to, from.data(), size);
  }
}

}  // namespace verbena::messaging
