#include "group/collectives.hpp"

#include <bit>

namespace verbena::group {
namespace {

/// Below this, the number of steps matters more than the number of bytes.
constexpr std::size_t small_bytes = std::size_t{32} << 10;
/// What a member of a chain passes on while it takes the next.
constexpr std::size_t segment_bytes = Scratch::chunks * Scratch::chunk_bytes;

std::size_t ahead(const Team& team, std::size_t member, std::size_t steps) {
  return (member + steps) % team.size();
}
std::size_t behind(const Team& team, std::size_t member, std::size_t steps) {
  return (member + team.size() - steps) % team.size();
}

void broadcast_by_star(Team& team, std::span<std::byte> data, std::size_t root) {
  if (team.index() != root) return transfer(team, {}, {root, data});
  for (std::size_t step = 1; step < team.size(); ++step) {
    transfer(team, {ahead(team, root, step), data}, {});
  }
}

void broadcast_by_tree(Team& team, std::span<std::byte> data, std::size_t root) {
  const std::size_t place = behind(team, team.index(), root);
  const std::size_t from_parent = std::bit_floor(place);
  if (place != 0) transfer(team, {}, {behind(team, team.index(), from_parent), data});
  for (std::size_t step = std::max<std::size_t>(2 * from_parent, 1); place + step < team.size();
       step *= 2) {
    transfer(team, {ahead(team, team.index(), step), data}, {});
  }
}

void broadcast_by_chain(Team& team, std::span<std::byte> data, std::size_t root) {
  const std::size_t next = ahead(team, team.index(), 1);
  const std::size_t previous = behind(team, team.index(), 1);
  std::span<std::byte> held;
  while (!data.empty() || !held.empty()) {
    const auto coming = data.first(std::min(data.size(), segment_bytes));
    transfer(team, next == root ? Outgoing{} : Outgoing{next, held},
             team.index() == root ? Incoming{} : Incoming{previous, coming});
    held = coming;
    data = data.subspan(coming.size());
  }
}

/// Passes blocks round the ring, starting with this member's sending `first`, until each member has
/// seen all. With `combine`, it ends up holding the whole result for the block after `first`.
void go_round(Team& team, auto block, std::size_t first, Combine combine = nullptr) {
  const std::size_t next = ahead(team, team.index(), 1);
  const std::size_t previous = behind(team, team.index(), 1);
  for (std::size_t step = 0; step + 1 < team.size(); ++step) {
    transfer(team, {next, block(behind(team, first, step))},
             {previous, block(behind(team, first, step + 1)), combine});
  }
}

void all_gather_by_star(Team& team, std::span<std::byte> all, auto block) {
  if (team.index() != 0) {
    transfer(team, {0, block(team.index())}, {});
  } else {
    for (std::size_t other = 1; other < team.size(); ++other) {
      transfer(team, {}, {other, block(other)});
    }
  }
  broadcast_by_star(team, all, 0);
}

/// Bruck's algorithm: with its own block at the front, each member doubles what it has at each
/// step.
void all_gather_by_doubling(Team& team, std::span<std::byte> all,
                            std::span<const std::size_t> bounds) {
  const std::size_t self = team.index();
  const auto bytes_of_first = [&](std::size_t blocks) {
    const std::size_t end = self + blocks;
    return (end <= team.size() ? bounds[end] : all.size() + bounds[end - team.size()]) -
           bounds[self];
  };
  std::memmove(all.data(), all.data() + bounds[self], bytes_of_first(1));
  for (std::size_t held = 1; held < team.size(); held *= 2) {
    const std::size_t more = std::min(held, team.size() - held);
    transfer(team, {behind(team, self, held), all.first(bytes_of_first(more))},
             {ahead(team, self, held),
              all.first(bytes_of_first(held + more)).subspan(bytes_of_first(held))});
  }
  std::ranges::rotate(all, all.last(bounds[self]).begin());
}

/// The first `leaders`, a power of two, reduce among themselves by recursive doubling. Each of the
/// other members hands its data to one of them, and gets the result back.
void all_reduce_by_doubling(Team& team, std::span<std::byte> data, Combine combine,
                            std::size_t leaders) {
  const std::size_t self = team.index();
  if (self >= leaders) {
    transfer(team, {self % leaders, data}, {});
    return transfer(team, {}, {self % leaders, data});
  }
  for (std::size_t other = self + leaders; other < team.size(); other += leaders) {
    transfer(team, {}, {other, data, combine});
  }
  for (std::size_t bit = 1; bit < leaders; bit *= 2) {
    transfer(team, {self ^ bit, data}, {self ^ bit, data, combine});
  }
  for (std::size_t other = self + leaders; other < team.size(); other += leaders) {
    transfer(team, {other, data}, {});
  }
}

/// Where block `index` of `blocks` starts. Whole cache lines hold whole elements.
std::size_t block_start(std::span<const std::byte> data, std::size_t index, std::size_t blocks) {
  constexpr std::size_t line = 64;
  return index == blocks ? data.size() : data.size() / line * index / blocks * line;
}

void all_reduce_by_ring(Team& team, std::span<std::byte> data, Combine combine) {
  const auto block = [&](std::size_t index) {
    return data.first(block_start(data, index + 1, team.size()))
        .subspan(block_start(data, index, team.size()));
  };
  go_round(team, block, team.index(), combine);
  go_round(team, block, ahead(team, team.index(), 1));
}

/// Rabenseifner's algorithm, for a power of two of members: it moves as many bytes as a ring does,
/// in fewer steps. Two partners each reduce one half with the remaining members, then swap results.
// NOLINTNEXTLINE(misc-no-recursion): once for each bit of the team's size.
void all_reduce_by_halving(Team& team, std::span<std::byte> data, Combine combine,
                           std::size_t bit = 1) {
  if (bit == team.size()) return;
  const std::size_t partner = team.index() ^ bit;
  std::span<std::byte> mine = data.first(block_start(data, 1, 2));
  std::span<std::byte> theirs = data.subspan(mine.size());
  if (partner < team.index()) std::swap(mine, theirs);
  transfer(team, {partner, theirs}, {partner, mine, combine});
  all_reduce_by_halving(team, mine, combine, 2 * bit);
  transfer(team, {partner, mine}, {partner, theirs});
}

void all_reduce_large(Team& team, std::span<std::byte> data, Combine combine) {
  // In rounds whose blocks are still in the cache when they are passed on.
  while (!data.empty()) {
    const auto part = data.first(std::min(data.size(), team.size() * segment_bytes));
    if (std::has_single_bit(team.size())) {
      all_reduce_by_halving(team, part, combine);
    } else {
      all_reduce_by_ring(team, part, combine);
    }
    data = data.subspan(part.size());
  }
}

}  // namespace

void broadcast(Team& team, std::span<std::byte> data, std::size_t root) {
  if (team.prefers_star() && data.size() <= small_bytes) return broadcast_by_star(team, data, root);
  // A chain takes as many steps to fill as it has members; a tree sends all log2(n) times over.
  const std::size_t segments = data.size() / segment_bytes;
  const auto levels = static_cast<std::size_t>(std::bit_width(team.size() - 1));
  if (segments + team.size() < segments * levels) {
    broadcast_by_chain(team, data, root);
  } else {
    broadcast_by_tree(team, data, root);
  }
}

void all_gather(Team& team, std::span<std::byte> all, std::span<const std::size_t> bounds) {
  if (all.empty()) return;
  const auto block = [&](std::size_t index) {
    return all.first(bounds[index + 1]).subspan(bounds[index]);
  };
  const std::size_t mean_bytes = all.size() / team.size();
  if (team.prefers_star() && mean_bytes <= most_letter_bytes(team)) {
    return all_gather_by_star(team, all, block);
  }
  if (mean_bytes < small_bytes / 4) return all_gather_by_doubling(team, all, bounds);
  go_round(team, block, team.index());
}

void all_reduce(Team& team, std::span<std::byte> data, detail::Reduction reduction) {
  const Combine combine = combiner_for(reduction);
  if (data.size() > std::max(small_bytes, team.size() * most_letter_bytes(team))) {
    return all_reduce_large(team, data, combine);
  }
  const bool is_star = team.prefers_star() && data.size() <= most_letter_bytes(team);
  all_reduce_by_doubling(team, data, combine, is_star ? 1 : std::bit_floor(team.size()));
}

}  // namespace verbena::group
