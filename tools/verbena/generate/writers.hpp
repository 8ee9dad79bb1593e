#pragma once

#include <ranges>
#include <span>
#include <string>

#include "outline.hpp"

/// Each returns a whole file, made from the program's outline.
namespace verbena::cli {

std::string bash_completion(const Outline& program);
std::string fish_completion(const Outline& program);
std::string zsh_completion(const Outline& program);
std::string man_page(const Outline& program);

inline std::string joined(std::span<const std::string> parts, std::string_view between) {
  return parts | std::views::join_with(between) | std::ranges::to<std::string>();
}

/// `text` with each of the `special` characters behind a backslash.
inline std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.contains(c)) result += '\\';
    result += c;
  }
  return result;
}

}  // namespace verbena::cli
