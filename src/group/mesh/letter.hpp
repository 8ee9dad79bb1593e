#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "os/copy.hpp"

namespace verbena::group {

/// Names a `Team` in its letters, in 48 bits.
using TeamId = std::uint64_t;

enum class Kind : std::uint8_t {
  data,
  grant,    ///< Where the receiver may write its next chunk.
  chunk,    ///< A chunk has been written.
  present,  ///< The sender is in this round. Answers and asks for a roll call.
  quit,     ///< The sender has given up, and will send no more in this team.
  loss,     ///< A round of the sender's has failed for the loss of the rank in the payload.
};

/// What a letter belongs to. It travels as one word before the payload, and as the immediate.
struct Label {
  static constexpr unsigned round_bits = 28;
  static constexpr std::uint32_t round_mask = (1U << round_bits) - 1;

  Label() noexcept = default;
  Label(std::uint64_t word, std::uint32_t immediate) noexcept : word(word), immediate(immediate) {}
  /// `signature` stands for the call and its arguments, on which all members must agree.
  Label(TeamId team, std::uint16_t signature, std::uint32_t round) noexcept
      : word(team << 16 | signature), immediate(round & round_mask) {}

  TeamId team() const noexcept { return word >> 16; }
  Kind kind() const noexcept { return static_cast<Kind>(immediate >> round_bits); }
  std::uint32_t round() const noexcept { return immediate & round_mask; }
  Label as(Kind kind) const noexcept {
    return {word, static_cast<std::uint32_t>(kind) << round_bits | round()};
  }
  /// Rounds wrap, but no member gets far ahead of another.
  bool is_after(Label other) const noexcept {
    constexpr std::uint32_t furthest = 1U << 12;
    const std::uint32_t lead = (round() - other.round()) & round_mask;
    return lead != 0 && lead <= furthest;
  }

  friend bool operator==(const Label&, const Label&) = default;

  std::uint64_t word = 0;
  std::uint32_t immediate = 0;
};

/// One short message between two ranks. Eight bytes of payload make 16 on the wire.
struct Letter {
  static constexpr std::size_t max_bytes = 256;
  static constexpr std::size_t wire_bytes = sizeof(Label::word) + max_bytes;

  void assign(Label new_label, std::span<const std::byte> from) noexcept {
    label = new_label;
    size = from.size();
    os::copy(bytes.data(), from);
  }
  std::span<const std::byte> payload() const noexcept { return {bytes.data(), size}; }

  Label label;
  std::size_t size = 0;
  alignas(8) std::array<std::byte, max_bytes> bytes;
};

}  // namespace verbena::group
