#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include <verbena/error.hpp>
#include <verbena/verbs/remote_span.hpp>

namespace verbena::detail {

/// What a closing channel writes to its peer: how many of the peer's receives it has used. The
/// count goes with its complement, as the bytes of a write may land in any order.
struct Farewell {
  static constexpr std::size_t words = 2;
  /// A channel's buffer holds the peer's farewell, and then its own on the way out.
  static constexpr std::size_t buffer_words = 2 * words;

  static void encode(std::uint64_t messages, std::uint64_t* place) noexcept {
    place[0] = htobe64(messages + 1);
    place[1] = ~place[0];
  }

  /// The loads pair with the device's write, which follows all of the peer's messages.
  static std::optional<std::uint64_t> decode(const std::uint64_t* place) noexcept {
    const std::uint64_t word = __atomic_load_n(&place[0], __ATOMIC_ACQUIRE);
    if (word == 0 || __atomic_load_n(&place[1], __ATOMIC_ACQUIRE) != ~word) return std::nullopt;
    return be64toh(word) - 1;
  }

  static void check_place(RemoteSpan<std::uint64_t> place) {
    if (place.empty() || place.size() >= words) return;
    throw Error(Errc::malformed,
                {.operation = "handshake", .cause = "the endpoint's farewell span is too short"});
  }
};

}  // namespace verbena::detail
