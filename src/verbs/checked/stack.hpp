#pragma once

#include <array>
#include <string>
#include <vector>

namespace verbena::checked {

/// The calls that led somewhere, for places that cannot be given a `CallSite`.
class Stack {
 public:
  static Stack here() noexcept;

  /// A line for each of the innermost calls that are the program's own. This runs `addr2line`, and
  /// gives bare addresses where that is missing.
  std::vector<std::string> describe() const;

 private:
  std::array<void*, 24> returns_{};
};

}  // namespace verbena::checked
