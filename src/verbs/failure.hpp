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
/// `limit` is a sentence on how many such objects the device has.
[[noreturn]] void fail_call(int error, std::string_view operation, std::string_view device,
                            std::string_view limit = {});

/// Whether this process has run out of descriptors or of memory, which no peer is to blame for.
inline bool is_shortage(const Error& error) {
  return error.code() == std::errc::too_many_files_open ||
         error.code() == std::errc::not_enough_memory;
}

/// How to raise `ulimit -l`, with its value. Empty where there is no such limit.
std::string locked_memory_remedy();
/// The same for `ulimit -v`.
std::string address_space_remedy();

/// Calls return 0, an `errno` value, or -1 with `errno` set; a few providers negate the value.
inline int to_errno(int result) noexcept {
  if (result == -1) return errno;
  return result < 0 ? -result : result;
}

}  // namespace verbena::detail
