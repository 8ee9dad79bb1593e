#pragma once

// Settings as people type them, in variables, files and arguments.

#include <charconv>
#include <concepts>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

namespace verbena::os {

constexpr std::string_view trim(std::string_view text) noexcept {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(space) + 1 - first);
}

/// Empty unless all of `text` is digits, of a number that fits.
template <std::unsigned_integral Number>
std::optional<Number> parse_digits(std::string_view text, int base = 10) noexcept {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
}

/// Decimal, or hexadecimal after "0x". Empty unless all of `text` is a number up to `max`.
inline std::optional<std::uint32_t> parse_number(std::string_view text,
                                                 std::uint32_t max) noexcept {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  if (hexadecimal) text.remove_prefix(2);
  const auto value = parse_digits<std::uint32_t>(text, hexadecimal ? 16 : 10);
  return value <= max ? value : std::nullopt;
}

/// Without the white space around it. Empty if it is not set.
inline std::string_view environment_variable(const char* name) noexcept {
  const char* value = std::getenv(name);
  return trim(value != nullptr ? value : "");
}

}  // namespace verbena::os
