#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "shm/fabric/heap.hpp"
#include "shm/fabric/layout.hpp"
#include "shm/fabric/revocation.hpp"

namespace verbena::shm {

/// Bytes that a request names, and what it needs of their key.
struct Claim {
  std::uint32_t key;
  std::uint64_t address;
  std::uint64_t bytes;
  unsigned rights;
};

/// Who makes a claim: a queue pair, in its protection domain.
struct Claimant {
  std::uint32_t domain;
  std::uint32_t queue_pair;
};

/// The outcome of checking a claim. False if it is refused.
struct Permit {
  const Grant* grant = nullptr;
  std::uint64_t stamp = 0;
  std::uint64_t offset = 0;  ///< Of the claim, within the grant.

  explicit operator bool() const noexcept { return grant != nullptr; }
  [[nodiscard]] bool has(unsigned rights) const noexcept {
    return (stamp & Grant::stamp_of(0, rights)) != 0;
  }
  /// For the owner, while it holds a group lock.
  [[nodiscard]] std::byte* memory() const noexcept {
    return grant->memory.load(std::memory_order_relaxed) + offset;
  }
};

/// The one check of key, rights, bounds and domain, for the owner and its peers alike.
[[gnu::always_inline]] inline Permit check(const Directory& directory, Claim claim,
                                           Claimant claimant) noexcept {
  constexpr auto relaxed = std::memory_order_relaxed;
  const Grant& grant = directory.grants[grant_index(claim.key)];
  const std::uint64_t stamp = grant.stamp.load(std::memory_order_acquire);
  const std::uint64_t offset = claim.address - grant.start.load(relaxed);
  const std::uint64_t length = grant.length.load(relaxed);
  if (!Grant::admits(stamp, claim.key, claim.rights) || offset > length ||
      claim.bytes > length - offset || grant.domain.load(relaxed) != claimant.domain) [[unlikely]] {
    return {};
  }
  if ((claim.rights & any_remote) != 0) {
    const std::uint32_t only_through = grant.only_through.load(relaxed);
    if (only_through != 0 && only_through != claimant.queue_pair) return {};
  }
  return {&grant, stamp, offset};
}

/// Why `check` refuses the claim, in words. `request` is what made it, such as "write".
std::string explain_refusal(const Directory& directory, Claim claim, Claimant claimant,
                            const char* request);

struct RegionTerms {
  std::uint32_t domain;
  std::byte* memory;
  std::uint64_t start;
  std::uint64_t length;
  unsigned rights;
};

/// A request to bind the window that `key` indexes, which gives it that key.
struct Binding {
  std::uint32_t key;
  ibv_mw_type type;
  std::uint32_t region_key;
  std::uint64_t address;
  std::uint64_t length;
  unsigned access;
};

/// Issues and withdraws the keys of this node's regions and windows. Once a call that withdraws a
/// key has returned, nothing accesses memory through it. Thread-safe.
class KeyTable {
 public:
  KeyTable(Heap& heap, InboxTable& inboxes) : heap_(heap), revoker_(heap, inboxes, *this) {}

  std::uint32_t add_region(const RegionTerms& terms);
  std::uint32_t add_window(std::uint32_t domain, ibv_mw_type type);
  /// Both refuse while a window is bound to the region.
  void change_region(std::uint32_t key, const RegionTerms& terms);
  void remove(std::uint32_t key);

  void bind(const Binding& binding, Claimant claimant);
  /// Unbinds a type 2 window.
  void invalidate(std::uint32_t key, std::uint32_t domain);

  /// Sends peers through their inboxes to all memory within `extent`.
  void stop_mapping(Extent extent);

  /// Changes when a key is withdrawn. While it does not, a `Permit` stays good across locks.
  [[nodiscard]] std::uint32_t withdrawals() const noexcept { return withdrawals_; }

  [[nodiscard]] Revoker& revoker() noexcept { return revoker_; }

 private:
  struct Record {
    enum class Kind : std::uint8_t { unused, region, window_1, window_2 };

    Kind kind = Kind::unused;
    std::uint32_t key = 0;
    std::uint32_t leaving = 0;  ///< A withdrawn key that somebody may still be using.
    std::uint32_t domain = 0;
    std::uint16_t uses = 0xffff;  ///< Makes the generation of each key.
    std::uint16_t version = 0;    ///< Tells stamps apart that have the same key and rights.
    std::uint32_t windows = 0;    ///< How many are bound to this region.
    std::uint32_t region = 0;     ///< The index of the region to which this window is bound.
  };

  static Record::Kind kind_of(ibv_mw_type type) noexcept;
  Record& issue(Record::Kind kind, std::uint32_t domain);
  Record& window(std::uint32_t key, ibv_mw_type type, std::uint32_t domain);
  void publish(Record& record, const RegionTerms& terms, std::uint32_t only_through);
  void withdraw(std::uint32_t index, std::unique_lock<std::mutex>& lock);

  std::atomic<std::uint32_t> withdrawals_{0};
  Heap& heap_;
  Revoker revoker_;
  std::mutex mutex_;
  std::deque<Record> records_{1};  ///< No key is zero. A deque, since references must last.
  std::deque<std::uint32_t> unused_;
};

}  // namespace verbena::shm
