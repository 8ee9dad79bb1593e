#include "verbs/checked/report.hpp"

#include <cstdio>
#include <cstdlib>
#include <format>

#include <verbena/error.hpp>

namespace verbena::checked {
namespace {

std::string describe(std::string_view label, const Deed& deed) {
  std::string text = std::format("  {}, {}\n", label, printable(deed.what));
  if (const auto* site = std::get_if<detail::SourceLine>(&deed.where)) {
    text += std::format("    at {}:{}\n", printable(site->file), site->line);
  } else if (const auto* stack = std::get_if<Stack>(&deed.where)) {
    const char* preposition = "at";
    for (const std::string& frame : stack->describe()) {
      text += std::format("    {} {}\n", preposition, printable(frame));
      preposition = "from";
    }
  }
  return text;
}

}  // namespace

void report(std::string_view fault, const Deed& first, const Deed& second,
            std::string_view remedy) noexcept {
  const std::string text = std::format("verbena: checked mode: {}.\n{}{}{}\n", fault,
                                       describe("First", first), describe("Then", second), remedy);
  std::fputs(text.c_str(), stderr);
  std::fflush(stderr);
  std::abort();
}

}  // namespace verbena::checked
