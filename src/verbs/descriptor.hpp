#pragma once

#include <verbena/deadline.hpp>

namespace verbena::detail {

void set_nonblocking(int fd);

/// Sleeps until `fd` is readable, and returns false if the deadline comes first.
bool wait_readable(int fd, Deadline deadline);

/// Calls `try_take` each time that `fd` is readable, until it gives a value or the deadline passes.
auto take_when_readable(int fd, Deadline deadline, auto try_take) {
  auto taken = try_take();
  while (!taken && !deadline.expired() && wait_readable(fd, deadline)) taken = try_take();
  return taken;
}

}  // namespace verbena::detail
