#pragma once

#include <span>
#include <string>

#include <verbena/error.hpp>

namespace verbena::group {

/// For messages: "rank 3", or "ranks 1, 4-7 and 9". `ranks` ascend; a long list is cut short.
std::string name_ranks(std::span<const Rank> ranks);

}  // namespace verbena::group
