#include "shm/system/fence.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace verbena::shm {

// Done at load time: once a process has a second thread, registering takes an RCU grace period.
// A forked child inherits the registration.
const bool has_heavy_fence =
    ::syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;

void heavy_fence() noexcept {
  full_fence();
  if (has_heavy_fence) ::syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0);
}

}  // namespace verbena::shm
