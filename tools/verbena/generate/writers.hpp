#pragma once

#include <string>

#include "outline.hpp"

/// Each returns a whole file, made from the program's outline.
namespace verbena::cli {

std::string bash_completion(const Outline& program);
std::string fish_completion(const Outline& program);
std::string zsh_completion(const Outline& program);
std::string man_page(const Outline& program);

/// `text` with each of the `special` characters behind a backslash.
inline std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

}  // namespace verbena::cli
