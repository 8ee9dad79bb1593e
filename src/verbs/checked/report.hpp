#pragma once

#include <string>
#include <string_view>
#include <variant>

#include <verbena/verbs/checked.hpp>

#include "verbs/checked/stack.hpp"

namespace verbena::checked {

using Place = std::variant<detail::SourceLine, Stack>;

/// One of the two things that a program did which do not go together.
struct Deed {
  std::string what;
  Place where;
};

/// Prints the fault to the standard error stream, and aborts. An exception would not do: many
/// faults are found in destructors, and unwinding would free memory that the device still uses.
[[noreturn]] void report(std::string_view fault, const Deed& first, const Deed& second,
                         std::string_view remedy) noexcept;

}  // namespace verbena::checked
