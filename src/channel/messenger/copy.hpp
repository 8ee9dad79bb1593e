#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "os/vector_copy.hpp"

namespace verbena::messaging {

/// `memcpy`, less the call for the sizes at which the call would be most of the cost.
[[gnu::always_inline]] inline void copy_message(std::byte* to,
                                                std::span<const std::byte> from) noexcept {
  constexpr std::size_t word = 8;
  const std::size_t size = from.size();
  if (size - word <= word) [[likely]] {
    std::memcpy(to, from.data(), word);
    std::memcpy(to + size - word, from.data() + size - word, word);
  } else if (os::suits_vectors(to, from.data(), size)) {
    os::copy_by_vectors(to, from.data(), size);
  } else if (size != 0) {
    std::memcpy(to, from.data(), size);
  }
}

}  // namespace verbena::messaging
