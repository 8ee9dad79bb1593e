#pragma once

#include <stdexcept>

#include "bench/harness/pair_test.hpp"

namespace verbena::bench {

/// Runs workload `W` between two local processes, each of which makes its own `Library`.
template <class W, class Library>
void run_locally(const Request& request, Report& report) {
  if (!request.listen.empty() || !request.connect.empty() || !request.device.empty()) {
    throw std::invalid_argument("this program runs over shared memory, and starts both sides");
  }
  run_local_pair([&](Partner& partner) {
    Library library;
    sweep<W>(request, report, library, partner);
  });
}

}  // namespace verbena::bench
