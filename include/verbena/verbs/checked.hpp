#pragma once

#include <cstddef>
#include <type_traits>

/// Checked mode ends the program with a report when it misuses memory that is in flight, or shares
/// a channel between threads. It is on unless `NDEBUG` is defined; set `VERBENA_CHECKED` to 0 or 1
/// to choose. See docs/checked.md.
///
/// No type's layout depends on it, and the library has the checks however it was built, so the
/// source files of one program need not agree.
#ifndef VERBENA_CHECKED
#ifdef NDEBUG
#define VERBENA_CHECKED 0
#else
#define VERBENA_CHECKED 1
#endif
#endif

namespace verbena {

// NOLINTNEXTLINE(misc-redundant-expression): it refuses `ON`, which `#if` would take for 0.
static_assert(VERBENA_CHECKED == 0 || VERBENA_CHECKED == 1, "set VERBENA_CHECKED to 0 or 1");

/// Whether this source file is checked.
constexpr bool is_checked = VERBENA_CHECKED;

namespace detail {

// Neither of these converts from `{}`, which would make some overloads ambiguous.

struct SourceLine {
  constexpr SourceLine(const char* file, unsigned line) noexcept : file(file), line(line) {}

  const char* file;
  unsigned line;
};

struct NoSourceLine {
  constexpr explicit NoSourceLine(std::nullptr_t /*nothing*/) noexcept {}
};

/// Has the library keep track of the regions and channels that are made from now on.
bool start_checking() noexcept;

}  // namespace detail

/// `CallSite site = caller()` is the last parameter of every call that posts or waits: the line
/// that a report names. Leave it out, or pass on one that a wrapper of yours has taken so. Its type
/// differs between the modes, so the two versions of such a call are two symbols.
using CallSite = std::conditional_t<is_checked, detail::SourceLine, detail::NoSourceLine>;

#if VERBENA_CHECKED

constexpr CallSite caller(const char* file = __builtin_FILE(),
                          unsigned line = __builtin_LINE()) noexcept {
  return {file, line};
}

namespace detail {
inline const bool checking_has_started = start_checking();
}  // namespace detail

#else

[[gnu::always_inline]] constexpr CallSite caller() noexcept { return CallSite(nullptr); }

#endif

}  // namespace verbena
