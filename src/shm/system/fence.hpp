#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <thread>

/// Asymmetric fences. Where two parties each store a flag and then load the other's, both need a
/// full fence in between. The party that does so rarely can pay for both: `heavy_fence` runs a
/// fence on every core, so the frequent party's `light_fence` need only restrain the compiler.
namespace verbena::shm {

/// Whether this process can issue heavy fences and is reached by those of other processes.
extern const bool has_heavy_fence;

void heavy_fence() noexcept;
/// The same for this process's threads alone, which interrupts no other process.
void heavy_fence_in_process() noexcept;

inline void full_fence() noexcept { std::atomic_thread_fence(std::memory_order_seq_cst); }

/// `paired` says that both parties have heavy fences. Otherwise both make do with full ones.
inline void light_fence(bool paired) noexcept {
  if (!paired) [[unlikely]] {
    full_fence();
  }
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

/// Waits for something that another running thread is about to do.
template <class Done>
void spin_until(Done done) {
  for (int spins = 0; !done(); ++spins) {
    if (spins > 2000) {
      const timespec pause{.tv_nsec = 20'000};
      ::syscall(SYS_nanosleep, &pause, nullptr);  // Unlike the C library's, no cancellation point.
    } else if (spins > 1900) {
      std::this_thread::yield();
    }
  }
}

}  // namespace verbena::shm
