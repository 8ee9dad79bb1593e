#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>

/// Reading /sys and /proc, where any file may be absent or forbidden.
namespace verbena::doctor {

using Path = std::filesystem::path;

inline std::string first_line(const Path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

/// Empty if the text does not start with one, as "max" and "-1" do not.
inline std::optional<std::uint64_t> leading_number(std::string_view text) {
  std::uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

inline std::set<Path> entries_of(const Path& folder) {
  std::error_code ignored;
  return {std::filesystem::directory_iterator(folder, ignored), {}};
}

}  // namespace verbena::doctor
