#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <verbena/error.hpp>

namespace verbena::doctor {

enum class Style { text, json };

enum class Severity {
  ok,
  warning,  ///< Verbena works, but perhaps not as fast or as far as was meant.
  error,    ///< Verbena does not work.
};

struct Finding {
  std::string check;
  Severity severity;
  std::string text;  ///< A clause with no full stop.
  std::string fix;   ///< Whole sentences. Empty only if all is well.
};

/// What the checks found. As text, each finding is printed as it comes.
class Findings {
 public:
  explicit Findings(Style style) : style_(style) {}

  void pass(std::string check, std::string text);
  void warn(std::string check, std::string text, std::string fix);
  void fail(std::string check, std::string text, std::string fix);
  /// The library's remedy is the fix, unless it gives none.
  void fail(std::string check, const Error& error, const std::string& fallback_fix);

  /// Prints the verdict, or all of the JSON. Returns whether Verbena works.
  bool conclude() const;

  const std::vector<Finding>& all() const noexcept { return all_; }

 private:
  void add(Finding finding);
  std::size_t count(Severity severity) const;

  Style style_;
  std::vector<Finding> all_;
};

/// The error as one clause, without its remedy.
std::string summary_of(const Error& error);

/// "64 KiB", "1.5 GiB".
std::string size_in_words(std::uint64_t bytes);

}  // namespace verbena::doctor
