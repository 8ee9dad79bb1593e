#include "shm/system/fence.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace verbena::shm {
namespace {

bool membarrier(membarrier_cmd command) noexcept {
  return ::syscall(SYS_membarrier, command, 0, 0) == 0;
}

}  // namespace

// Done at load time: once a process has a second thread, registering takes an RCU grace period.
// A forked child inherits the registration.
const bool has_heavy_fence = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
                             membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);

void heavy_fence() noexcept {
  full_fence();
  if (has_heavy_fence) membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

void heavy_fence_in_process() noexcept {
  full_fence();
  if (has_heavy_fence) membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

}  // namespace verbena::shm
