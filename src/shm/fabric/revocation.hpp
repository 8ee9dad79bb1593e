#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "shm/fabric/heap.hpp"
#include "shm/fabric/layout.hpp"
#include "shm/system/fence.hpp"

/// How an owner takes memory back from peers that access it through their own mappings.
///
/// A requester raises its inbox's busy flag, then checks that it still has permission, then copies
/// one bounded chunk. The owner withdraws the permission, then waits for the flags that are up.
/// If one stays up, that requester is stopped in mid-copy and will finish whenever it resumes, so
/// the owner evicts it: it moves to private copies of the chunk's pages, and the requester's
/// request fails. From then on the allocation is served like memory that the caller registered,
/// so its keys stay valid and other peers carry on.
namespace verbena::shm {

class InboxTable;
class KeyTable;

/// The largest chunk.
inline constexpr std::uint32_t direct_chunk_bytes = 256 * 1024;

enum class Access : std::uint8_t { done, withdrawn, evicted };

/// The requester's side. `permitted` and `access` run behind the flag.
template <class Permitted, class Function>
[[gnu::always_inline]] inline Access behind_busy_flag(Inbox::Busy& busy, std::uint32_t key,
                                                      Extent chunk, bool paired,
                                                      Permitted permitted,
                                                      Function access) noexcept {
  const std::uint32_t epoch = busy.epoch.load(std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_release);  // These must not pass the last access.
  busy.key.store(key, std::memory_order_relaxed);
  busy.heap_offset.store(chunk.offset, std::memory_order_relaxed);
  busy.bytes.store(static_cast<std::uint32_t>(chunk.bytes), std::memory_order_relaxed);
  busy.epoch.store(epoch + 1, std::memory_order_release);
  light_fence(paired);
  const bool allowed =
      __builtin_expect(!busy.evicted.load(std::memory_order_relaxed), 1) && permitted();
  if (allowed) [[likely]] {
    access();
  }
  busy.epoch.store(epoch + 2, std::memory_order_release);
  light_fence(paired);
  if (busy.evicted.load(std::memory_order_relaxed)) [[unlikely]] {
    return Access::evicted;
  }
  return allowed ? Access::done : Access::withdrawn;
}

/// The owner's side. Each call follows the withdrawal of a permission, and returns once no access
/// under that permission can change or see the memory. If the kernel will not replace the
/// pages under a stopped peer, it refuses with `EBUSY`, and so do later calls. Thread-safe.
class Revoker {
 public:
  Revoker(Heap& heap, InboxTable& inboxes, KeyTable& keys) noexcept
      : heap_(heap), inboxes_(inboxes), keys_(keys) {}

  /// Also waits for this process's own threads.
  void after_withdrawing(std::uint32_t key);
  void after_closing(const Inbox& inbox);
  /// Refuses if `after_closing` has, and still would.
  void confirm_closed(const Inbox& inbox);

 private:
  struct Eviction {
    const Inbox* inbox;
    std::uint32_t key;
    Extent chunk{};
  };

  template <class Concerns>
  void complete_evictions(Concerns concerns);
  template <class Concerns>
  void settle(Concerns concerns);

  Heap& heap_;
  InboxTable& inboxes_;
  KeyTable& keys_;
  std::vector<Eviction> unfinished_;  ///< Under the lock of `inboxes_`.
};

}  // namespace verbena::shm
