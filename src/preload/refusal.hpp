#pragma once

#include "preload/options.hpp"
#include "shm/system/refusal.hpp"

/// Inside the preload, as inside the device, a call fails by throwing an `errno` value with words.
namespace verbena::preload {

using shm::checked;
using shm::refuse;

/// Runs `function`, and reports in librdmacm's way: zero, or -1 and `errno`.
template <class Function>
int attempt(const char* call, Function function) noexcept {
  const auto report = [&](const char* why) { explain(call, why); };
  // Only the device keeps notes of its refusals.
  return shm::attempt(function, report, [](const std::system_error&) {}) == 0 ? 0 : -1;
}

}  // namespace verbena::preload
