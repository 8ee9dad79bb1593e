#include "group/ranks.hpp"

#include <format>
#include <vector>

namespace verbena::group {

std::string name_ranks(std::span<const Rank> ranks) {
  constexpr std::size_t most_parts = 32;
  std::vector<std::string> parts;
  std::size_t first = 0;
  while (first < ranks.size() && parts.size() < most_parts) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last < first + 2) last = first;
    parts.push_back(last == first ? std::to_string(ranks[first])
                                  : std::format("{}-{}", ranks[first], ranks[last]));
    first = last + 1;
  }
  if (first < ranks.size()) parts.push_back(std::format("{} more", ranks.size() - first));

  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i != 0) text += i + 1 == parts.size() ? " and " : ", ";
    text += parts[i];
  }
  return text;
}

}  // namespace verbena::group
