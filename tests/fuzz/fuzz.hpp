#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <verbena/error.hpp>
#include <verbena/verbs/serialize.hpp>

/// Ends the process, so that libFuzzer keeps the input.
#define FUZZ_ASSERT(...) ::verbena::fuzz::check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

namespace verbena::fuzz {

using View = std::span<const std::byte>;

struct Target {
  std::string_view name;
  /// Returns whether the code under test accepted the input. It must accept every seed.
  bool (*run)(View input);
  std::vector<Bytes> (*seeds)();
};

Target bootstrap_target();
Target endpoint_target();
Target handshake_target();
Target messenger_target();
Target remote_span_target();

inline void check(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, text);
  std::abort();
}

/// A peer's text must not be able to drive the terminal that shows the error.
inline void check_printable(const Error& error) {
  FUZZ_ASSERT(std::ranges::none_of(std::string_view(error.what()), [](unsigned char letter) {
    return (letter < 0x20 && letter != '\n') || letter == 0x7f;
  }));
}

/// What `parse` returns, or nothing if it throws an `Error`, which must have one of these codes.
template <class Parse>
auto unless_refused(std::initializer_list<Errc> codes, Parse parse)
    -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    FUZZ_ASSERT(std::ranges::any_of(codes, [&](Errc code) { return error.code() == code; }));
    check_printable(error);
    return std::nullopt;
  }
}

/// Reads a fuzzer's bytes as choices. Seeds are written with a `ByteWriter`. Past the end, every
/// number is zero.
class Choices {
 public:
  explicit Choices(View input) : rest_(input) {}

  template <class Number>
  Number get() {
    const View bytes = take(sizeof(Number));
    return bytes.size() == sizeof(Number) ? deserialize<Number>(bytes) : Number{};
  }
  View take(std::size_t most) {
    const View front = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(front.size());
    return front;
  }
  View rest() const { return rest_; }

 private:
  View rest_;
};

}  // namespace verbena::fuzz
