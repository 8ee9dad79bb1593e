#pragma once

#include <thread>

#include "support/device.hpp"

namespace verbena::test {

/// Polls `done` until it holds, for up to `patience`.
template <class Done>
bool eventually(Done done) {
  for (const Deadline deadline = patience; !done(); std::this_thread::yield()) {
    if (deadline.expired()) return false;
  }
  return true;
}

}  // namespace verbena::test
