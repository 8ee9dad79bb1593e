#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include <verbena/error.hpp>

namespace verbena::detail {

/// Throws an `Error` that involves no peer.
[[noreturn]] void fail(std::error_code code, std::string_view operation, std::string cause,
                       std::string remedy = {});

/// Throws for a libibverbs call that failed with `error`, naming the limit that may be behind it.
[[noreturn]] void fail_call(int error, std::string_view operation, std::string_view device);

/// How to raise `ulimit -l`, with its value. Empty where there is no such limit.
std::string locked_memory_remedy();

/// Calls return 0, an `errno` value, or -1 with `errno` set; a few providers negate the value.
inline int to_errno(int result) noexcept {
  if (result == -1) return errno;
  return result < 0 ? -result : result;
}

}  // namespace verbena::detail
