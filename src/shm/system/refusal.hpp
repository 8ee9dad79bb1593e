#pragma once

#include <cerrno>
#include <format>
#include <system_error>
#include <utility>

namespace verbena::shm {

/// Ends a control-path call with `error`, an `errno` value, and the reason in words.
template <class... Args>
[[noreturn]] void refuse(int error, std::format_string<Args...> reason, Args&&... args) {
  throw std::system_error(error, std::generic_category(),
                          std::format(reason, std::forward<Args>(args)...));
}

/// Returns what a system call returned, or refuses with its `errno`.
template <class Result>
Result checked(Result result, const char* call) {
  if (result < 0) refuse(errno, "{}", call);
  return result;
}

/// Keeps a refusal for `take_shortage`, if a limit caused it.
void note_refusal(const std::system_error& refusal) noexcept;

/// Runs `function`, and returns zero or the `errno` value of its failure, which it also sets.
template <class Function, class Report>
int attempt(Function function, Report report,
            void (*note)(const std::system_error&) = note_refusal) noexcept {
  try {
    function();
    return 0;
  } catch (const std::system_error& refusal) {
    report(refusal.what());
    note(refusal);
    return errno = refusal.code().value();
  } catch (const std::exception& shortage) {
    report(shortage.what());
    return errno = ENOMEM;
  }
}

}  // namespace verbena::shm
