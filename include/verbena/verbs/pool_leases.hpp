#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <verbena/verbs/slice.hpp>

namespace verbena {

/// Keeps pooled buffers from reuse while the requests of one work queue use them, even if their
/// owners destroy them meanwhile. A `Channel` does this by itself.
///
/// Thread safety: one thread at a time.
class PoolLeases {
 public:
  PoolLeases() noexcept = default;
  PoolLeases(const PoolLeases&) = delete;
  PoolLeases& operator=(const PoolLeases&) = delete;
  ~PoolLeases() { release_all(); }

  /// Holds the slice's buffer for the request numbered `sequence`; numbers never go down, but may
  /// wrap. Does nothing unless the slice is pooled. Allocates only to hold more than ever before.
  void hold(const RawSlice& slice, std::uint64_t sequence);

  bool empty() const noexcept { return leases_.empty(); }

  /// Every request with a lower number has completed.
  void release_before(std::uint64_t sequence) noexcept;
  void release_all() noexcept;

 private:
  struct Lease {
    const RegionRecord* buffer;
    std::uint64_t sequence;
  };

  std::vector<Lease> leases_;
  std::size_t released_ = 0;  // So many at the front are spent.
};

}  // namespace verbena
