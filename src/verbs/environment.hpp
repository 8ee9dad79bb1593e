#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <verbena/verbs/device.hpp>

namespace verbena::detail {

std::string_view trim(std::string_view text) noexcept;

/// Decimal, or hexadecimal after "0x". Empty unless all of `text` is a number up to `max`.
std::optional<std::uint32_t> parse_number(std::string_view text, std::uint32_t max) noexcept;

/// Without the white space around it. Empty if it is not set.
std::string_view environment_variable(const char* name) noexcept;

/// Fills what `options` leaves unset from the operator's variables. Throws if one is invalid.
ContextOptions with_environment(ContextOptions options);

}  // namespace verbena::detail
