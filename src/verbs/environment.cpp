#include "verbs/environment.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>

#include "verbs/failure.hpp"

namespace verbena::detail {
namespace {

template <class Number>
void default_from(std::optional<Number>& setting, const char* variable, std::uint32_t max) {
  const std::string_view text = environment_variable(variable);
  if (setting || text.empty()) return;
  const auto number = parse_number(text, max);
  if (!number) {
    fail(Errc::invalid_argument, "opening a device",
         fmt::format("{} is \"{}\", which is not a number from 0 to {}", variable, text, max),
         "Correct it or unset it.");
  }
  setting = static_cast<Number>(*number);
}

}  // namespace

std::string_view trim(std::string_view text) noexcept {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(space) + 1 - first);
}

std::optional<std::uint32_t> parse_number(std::string_view text, std::uint32_t max) noexcept {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  if (hexadecimal) text.remove_prefix(2);
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, hexadecimal ? 16 : 10);
  if (error != std::errc{} || end != text.end() || value > max) return std::nullopt;
  return value;
}

std::string_view environment_variable(const char* name) noexcept {
  const char* value = std::getenv(name);
  return trim(value != nullptr ? value : "");
}

ContextOptions with_environment(ContextOptions options) {
  default_from(options.gid_index, "VERBENA_GID_INDEX", 255);
  default_from(options.route.traffic_class, "VERBENA_TRAFFIC_CLASS", 255);
  default_from(options.route.service_level, "VERBENA_SERVICE_LEVEL", 15);
  default_from(options.route.pkey, "VERBENA_PKEY", 0xffff);
  return options;
}

}  // namespace verbena::detail
