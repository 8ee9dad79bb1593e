#include "shm/fabric/revocation.hpp"

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "shm/fabric/inbox_table.hpp"
#include "shm/fabric/key_table.hpp"
#include "shm/system/group_lock.hpp"
#include "shm/system/refusal.hpp"

namespace verbena::shm {
namespace {

/// A chunk takes microseconds. This leaves time for a requester that was only preempted.
constexpr std::chrono::milliseconds patience_with_a_copy{200};
/// A requester that is killed in mid-copy never fences its streaming stores.
constexpr std::chrono::milliseconds time_for_unfenced_stores{5};

struct Sighting {
  const InboxTable::Entry* entry;
  std::uint32_t epoch;
  std::uint32_t key;
  Extent chunk;

  [[nodiscard]] Inbox::Busy& busy() const noexcept { return entry->inbox->busy; }
  void evict() const noexcept {
    busy().evicted_epoch = epoch;
    busy().evicted = true;
  }
  [[nodiscard]] bool died() const noexcept { return entry->requester && entry->requester->gone(); }
};

/// The accesses that `concerns` selects and that have not ended within the patience.
template <class Entries, class Concerns>
std::vector<Sighting> stuck_among(const Entries& entries, Concerns concerns) {
  heavy_fence();
  std::vector<Sighting> seen;
  for (const auto& [index, entry] : entries) {
    const Inbox::Busy& busy = entry.inbox->busy;
    const std::uint32_t epoch = busy.epoch;
    if (epoch % 2 == 0 || epoch == busy.evicted_epoch) continue;
    // These fields can only be those of a later access if this one is over.
    const Sighting sighting{&entry, epoch, busy.key, {busy.heap_offset, busy.bytes}};
    if (concerns(sighting)) seen.push_back(sighting);
  }
  if (seen.empty()) return seen;

  bool any_died = false;
  const auto deadline = std::chrono::steady_clock::now() + patience_with_a_copy;
  spin_until([&] {
    std::erase_if(seen, [&](const Sighting& sighting) {
      any_died |= sighting.died();
      return sighting.busy().epoch != sighting.epoch || sighting.died();
    });
    return seen.empty() || std::chrono::steady_clock::now() > deadline;
  });
  if (any_died) {
    heavy_fence();  // Interrupts any thread of the dead process that has yet to notice.
    std::this_thread::sleep_for(time_for_unfenced_stores);
  }
  return seen;
}

}  // namespace

template <class Concerns>
void Revoker::complete_evictions(Concerns concerns) {
  std::erase_if(unfinished_, [&](const Eviction& one) { return heap_.leave_pages(one.chunk); });
  if (std::ranges::any_of(unfinished_, concerns)) {
    refuse(EBUSY, "a stopped peer may still write to the memory, so free it instead of reusing it");
  }
}

template <class Concerns>
void Revoker::settle(Concerns concerns) {
  inboxes_.inspect([&](const auto& entries) {
    auto stuck = stuck_among(entries, [&](const Sighting& sighting) {
      return concerns(Eviction{sighting.entry->inbox, sighting.key});
    });
    if (stuck.empty()) return complete_evictions(concerns);

    // What other peers write to the old pages would be lost, so they must leave first.
    std::vector<Extent> allocations;
    for (const Sighting& sighting : stuck) {
      allocations.push_back(heap_.make_private(sighting.chunk.offset));
      keys_.stop_mapping(allocations.back());
      sighting.evict();
    }
    for (const Sighting& bystander : stuck_among(entries, [&](const Sighting& other) {
           return std::ranges::any_of(allocations,
                                      [&](Extent extent) { return extent.overlaps(other.chunk); });
         })) {
      bystander.evict();
      stuck.push_back(bystander);
    }
    heavy_fence();  // A requester that missed the eviction has finished, and its bytes are copied.
    for (const Sighting& sighting : stuck) {
      unfinished_.push_back({sighting.entry->inbox, sighting.key, sighting.chunk});
    }
    complete_evictions(concerns);
  });
}

void Revoker::after_withdrawing(std::uint32_t key) {
  // No peer reaches private memory itself, so only this process's threads can be using the key.
  if (heap_.directory().grants[grant_index(key)].heap_offset == 0) {
    heavy_fence_in_process();
  } else {
    try {
      settle([&](const Eviction& access) { return access.key == key; });
    } catch (...) {
      GroupLock::await_holders();  // The caller may free the memory all the same.
      throw;
    }
  }
  GroupLock::await_holders();
}

void Revoker::after_closing(const Inbox& inbox) {
  heavy_fence();
  if (inbox.busy.epoch % 2 == 0) return;
  settle([&](const Eviction& access) { return access.inbox == &inbox; });
}

void Revoker::confirm_closed(const Inbox& inbox) {
  inboxes_.inspect([&](const auto& /*entries*/) {
    complete_evictions([&](const Eviction& access) { return access.inbox == &inbox; });
  });
}

}  // namespace verbena::shm
