#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "shm/fabric/layout.hpp"
#include "shm/system/sockets.hpp"

namespace verbena::shm {

/// A node's heap, as any process sees it: one sparse memfd, mapped on demand in segments that run
/// from one power of two to the next. Nothing straddles two segments and no segment is unmapped,
/// so a peer needs one descriptor, once, and reaches new memory even while the owner is stopped.
///
/// Thread-safe.
class HeapView {
 public:
  static constexpr std::uint64_t directory_offset = 1ULL << 26;

  explicit HeapView(UniqueFd file) noexcept : file_(std::move(file)) {}
  ~HeapView();
  HeapView(const HeapView&) = delete;
  HeapView& operator=(const HeapView&) = delete;

  /// Null if the address space has no room for the segment.
  [[nodiscard]] std::byte* at(std::uint64_t offset) noexcept {
    const auto order = static_cast<unsigned>(std::countl_zero(offset | 1) ^ 63);
    std::byte* segment = segments_[order].load(std::memory_order_acquire);
    if (segment == nullptr) [[unlikely]] {
      segment = map(order);
      if (segment == nullptr) return nullptr;
    }
    return segment + (offset ^ (1ULL << order));
  }

  [[nodiscard]] int fd() const noexcept { return file_.get(); }
  void close() noexcept { file_ = {}; }

 private:
  std::byte* map(unsigned order) noexcept;

  UniqueFd file_;
  std::array<std::atomic<std::byte*>, 64> segments_{};
};

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  [[nodiscard]] bool overlaps(Extent other) const noexcept {
    return offset < other.offset + other.bytes && other.offset < offset + bytes;
  }
};

/// The owner's side of a heap. Thread-safe.
class Heap {
 public:
  Heap();

  [[nodiscard]] const std::shared_ptr<HeapView>& view() const noexcept { return view_; }
  [[nodiscard]] Directory& directory() const noexcept { return *directory_; }

  /// Zeroed pages, for the device's own use through `view`.
  Extent reserve(std::size_t bytes);
  void release(Extent extent);
  /// Gives the pages back to the system. They read as zero afterwards.
  void discard(Extent extent) const noexcept;

  /// Zeroed pages with a mapping of their own, for the program.
  std::byte* allocate(std::size_t bytes);
  /// False if `memory` is not from `allocate`.
  bool deallocate(void* memory);

  /// Where the bytes lie, if within one allocation that peers may still map; else zero.
  [[nodiscard]] std::uint64_t offset_of(const std::byte* memory, std::size_t bytes) const;

  /// Adds to the number of regions in the allocation that holds `memory`. Returns it, or zero.
  int count_region(const std::byte* memory, int change);

  /// Stops `offset_of` from finding the allocation that holds `offset`, and returns it.
  Extent make_private(std::uint64_t offset);
  /// Gives the program private copies of these pages of such an allocation, in place. Stores by
  /// its other threads are not lost meanwhile, and later stores by peers do not show.
  /// False if the kernel refuses.
  bool leave_pages(Extent extent);

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }
  /// In a forked child, keeps the addresses of the parent's allocations from being used again.
  void abandon() noexcept;

 private:
  struct Allocation {
    Extent extent;
    bool is_private = false;
    mutable int regions = 0;
  };

  using Placed = std::pair<std::byte* const, Allocation>;

  [[nodiscard]] const Placed* holding(const std::byte* memory) const;
  void grow();
  void add_free(Extent extent);
  Placed* holding(std::uint64_t offset);

  std::shared_ptr<HeapView> view_;
  Directory* directory_ = nullptr;

  mutable std::mutex mutex_;
  std::uint64_t end_ = HeapView::directory_offset;
  std::map<std::uint64_t, std::uint64_t> free_by_offset_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> free_by_size_;
  std::map<std::byte*, Allocation, std::less<>> allocations_;
  std::set<std::uint64_t> left_pages_;
};

}  // namespace verbena::shm
