#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <optional>
#include <ostream>
#include <string>
#include <system_error>
#include <vector>

#include <verbena/error.hpp>
#include <verbena/verbs/completion.hpp>

namespace verbena {

inline void PrintTo(Status status, std::ostream* out) {
  *out << "status " << static_cast<int>(status) << " (" << explain(status).cause << ")";
}

}  // namespace verbena

namespace verbena::test {

/// Matches a callable that throws `Error`. Made by `ThrowsError`.
class ErrorMatcher {
 public:
  using is_gtest_matcher = void;

  ErrorMatcher(std::optional<std::error_code> code, std::vector<std::string> words)
      : code_(code), words_(std::move(words)) {}

  /// GoogleMock calls a second time to explain a mismatch; that repeats the first outcome.
  bool MatchAndExplain(const auto& action, std::ostream* out) const {
    if (mismatch_.empty()) {
      try {
        static_cast<void>(action());
        mismatch_ = "throws nothing";
      } catch (const Error& error) {
        if (matches(error)) return true;
        mismatch_ = "throws \"" + error.code().message() + "\": " + error.what();
      }
    }
    if (out != nullptr) *out << mismatch_;
    return false;
  }

  void DescribeTo(std::ostream* out) const {
    *out << "throws an Error";
    if (code_) *out << " with the code \"" << code_->message() << '"';
    for (const std::string& word : words_) *out << ", saying \"" << word << '"';
  }
  void DescribeNegationTo(std::ostream* out) const { DescribeTo(&(*out << "never ")); }

 private:
  bool matches(const Error& error) const {
    const std::string_view what = error.what();
    return code_.value_or(error.code()) == error.code() &&
           std::ranges::all_of(words_, [&](auto& word) { return what.contains(word); });
  }

  std::optional<std::error_code> code_;
  std::vector<std::string> words_;
  mutable std::string mismatch_;
};

/// `EXPECT_THAT([&] { pd.allocate(n); }, ThrowsError("ulimit -l", "8388608"))`: the message
/// contains each of the words.
template <std::convertible_to<std::string>... Words>
ErrorMatcher ThrowsError(const Words&... words) {
  return {std::nullopt, {std::string(words)...}};
}

/// Also checks the code: an `Errc`, a `Status`, or an `errno_code`.
template <std::convertible_to<std::string>... Words>
ErrorMatcher ThrowsError(std::error_code code, const Words&... words) {
  return {code, {std::string(words)...}};
}

}  // namespace verbena::test
