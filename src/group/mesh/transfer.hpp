#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "group/mesh/team.hpp"

/// Messages of any length, from and into any memory, within a team's round.
namespace verbena::group {

/// Combines `count` bytes of elements from `from` into `into`.
using Combine = void (*)(std::byte* into, const std::byte* from, std::size_t count);

struct Outgoing {
  std::size_t member = 0;
  std::span<const std::byte> bytes;
};

struct Incoming {
  std::size_t member = 0;
  std::span<std::byte> bytes;
  /// Null overwrites.
  Combine combine = nullptr;

  void absorb(std::size_t offset, std::span<const std::byte> piece) const {
    if (combine != nullptr) return combine(bytes.data() + offset, piece.data(), piece.size());
    os::copy(bytes.data() + offset, piece);
  }
};

/// Sends a run of letters without waiting, however long it is.
inline void send_letters(Team& team, const Outgoing& out) {
  for (auto rest = out.bytes; !rest.empty();) {
    const std::size_t count = std::min(rest.size(), Letter::max_bytes);
    team.send(out.member, Kind::data, rest.first(count));
    rest = rest.subspan(count);
  }
}

inline void receive_letters(Team& team, const Incoming& in) {
  for (std::size_t offset = 0; offset < in.bytes.size(); offset += Letter::max_bytes) {
    const std::size_t count = std::min(in.bytes.size() - offset, Letter::max_bytes);
    team.wait([&] {
      return team.try_take(in.member, Kind::data, count,
                           [&](std::span<const std::byte> piece) { in.absorb(offset, piece); });
    });
  }
}

/// Up to here, a message goes as letters. A longer one is written in chunks as its receiver grants
/// room for them, which costs more where ranks must wait their turn on a core.
inline std::size_t most_letter_bytes(const Team& team) noexcept {
  return (team.prefers_star() ? 16 : 3) * Letter::max_bytes;
}

void transfer_chunks(Team& team, const Outgoing& out, const Incoming& in);

/// Sends one message while it receives another. Either may be empty, and both may be the same
/// memory: a byte is sent before it is changed.
inline void transfer(Team& team, const Outgoing& out, const Incoming& in) {
  if (out.member == in.member && out.bytes.size() == in.bytes.size() && !in.bytes.empty() &&
      team.try_swap(in.member, out.bytes, [&](auto theirs) { in.absorb(0, theirs); })) {
    return;
  }
  const bool out_is_short = out.bytes.size() <= most_letter_bytes(team);
  const bool in_is_short = in.bytes.size() <= most_letter_bytes(team);
  if (out_is_short) send_letters(team, out);
  if (!out_is_short || !in_is_short) {
    transfer_chunks(team, out_is_short ? Outgoing{} : out, in_is_short ? Incoming{} : in);
  }
  if (in_is_short) receive_letters(team, in);
}

}  // namespace verbena::group
