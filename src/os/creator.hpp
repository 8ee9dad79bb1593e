#pragma once

#include <unistd.h>

namespace verbena::os {

/// Remembers the process that made an object. A forked child shares the kernel's part of that
/// object with its parent, so its destructors must leave that part alone.
class Creator {
 public:
  [[nodiscard]] bool is_this_process() const noexcept { return ::getpid() == process_; }

 private:
  pid_t process_ = ::getpid();
};

}  // namespace verbena::os
