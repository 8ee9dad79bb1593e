#include "verbs/descriptor.hpp"

#include <fcntl.h>
#include <poll.h>

#include "verbs/failure.hpp"

namespace verbena::detail {

void set_nonblocking(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0) {
    fail_call(errno, "making a descriptor non-blocking", "fcntl");
  }
}

bool wait_readable(int fd, Deadline deadline) {
  pollfd watched{.fd = fd, .events = POLLIN};
  do {
    const int ready = poll(&watched, 1, deadline.poll_timeout_ms());
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) fail_call(errno, "waiting for an event", "poll");
  } while (!deadline.expired());
  return false;
}

}  // namespace verbena::detail
