#pragma once

#include <cstddef>
#include <span>

#include <verbena/group/reduce.hpp>

#include "group/mesh/transfer.hpp"

/// The algorithms. Each runs inside a round of the team, and picks by size alike at every member.
namespace verbena::group {

Combine combiner_for(detail::Reduction reduction) noexcept;

void broadcast(Team& team, std::span<std::byte> data, std::size_t root);

/// Member `i`'s block of `all` is from `bounds[i]` to `bounds[i + 1]`. This member's is in place.
void all_gather(Team& team, std::span<std::byte> all, std::span<const std::size_t> bounds);

void all_reduce(Team& team, std::span<std::byte> data, detail::Reduction reduction);

}  // namespace verbena::group
