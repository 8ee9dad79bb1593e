#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <memory>
#include <span>

#include <verbena/channel/work_queue.hpp>

namespace verbena::messaging {

/// The registered ring that outgoing bytes are copied to. It hands out contiguous runs, and
/// remembers for each of a few segments the last request that reads it.
///
/// A device that reads any memory does so at once, and little is gained by going all the way round.
/// Short runs then stay at the front of the ring, and one of middling length is borrowed from the
/// heap, so that most of a default ring never becomes resident.
class Staging {
 public:
  Staging() noexcept = default;
  /// Its size is a power of two.
  Staging(std::span<std::byte> ring, bool device_reads_any_memory) noexcept
      : ring_(ring),
        lap_bytes_(device_reads_any_memory && ring.size() > least_lap_bytes
                       ? std::max(ring.size() / segments, least_lap_bytes)
                       : ring.size()),
        segment_shift_(static_cast<unsigned>(std::countr_zero(ring.size() / segments))) {}

  /// The request that must have completed before `next(bytes)` is overwritten.
  detail::Sequence obstacle(std::size_t bytes) const noexcept {
    if (goes_on_heap(bytes)) return heap_reader_;
    const std::size_t start = start_of(bytes);
    detail::Sequence last = 0;
    // The rest of a segment that has been begun is free already.
    for (std::size_t i = segments_before(start); i < segments_before(start + bytes); ++i) {
      last = std::max(last, readers_[i]);
    }
    return last;
  }

  std::span<std::byte> next(std::size_t bytes) {
    if (!goes_on_heap(bytes)) return ring_.subspan(start_of(bytes), bytes);
    if (!heap_) heap_.reset(spare.exchange(nullptr));
    if (!heap_) heap_ = std::make_unique_for_overwrite<HeapRun>();
    return std::span(*heap_).first(bytes);
  }

  // `run` is a part of what `next` gave.

  bool is_on_heap(std::span<const std::byte> run) const noexcept {
    return offset_of(run) >= ring_.size();
  }
  /// Whether it reaches the end of a segment, so that its completion is worth asking for.
  bool ends_segment(std::span<const std::byte> run) const noexcept {
    return offset_of(run) >> segment_shift_ != (offset_of(run) + run.size()) >> segment_shift_;
  }
  void use(std::span<const std::byte> run, detail::Sequence reader) noexcept {
    if (is_on_heap(run)) {
      heap_reader_ = reader;
      return;
    }
    const std::size_t end = offset_of(run) + run.size();
    for (std::size_t i = offset_of(run) >> segment_shift_; i < segments_before(end); ++i) {
      readers_[i] = reader;
    }
    cursor_ = (end + alignment - 1) & ~(alignment - 1);
  }

  bool has_heap() const noexcept { return heap_ != nullptr; }
  /// Gives it back, unless a request after `completed` reads it.
  void release_heap(detail::Sequence completed) noexcept {
    if (heap_reader_ <= completed) delete spare.exchange(heap_.release());
  }

 private:
  static constexpr std::size_t segments = 4;
  static constexpr std::size_t alignment = 64;
  static constexpr std::size_t least_lap_bytes = 16 << 10;
  using HeapRun = std::array<std::byte, 64 << 10>;

  /// Freed, its pages would stay resident beneath whatever was allocated next.
  static inline std::atomic<HeapRun*> spare;

  bool goes_on_heap(std::size_t bytes) const noexcept {
    return bytes > lap_bytes_ && bytes <= sizeof(HeapRun);
  }
  std::size_t start_of(std::size_t bytes) const noexcept {
    return cursor_ + bytes <= lap_bytes_ && cursor_ != lap_bytes_ ? cursor_ : 0;
  }
  std::size_t offset_of(std::span<const std::byte> run) const noexcept {
    return reinterpret_cast<std::uintptr_t>(run.data()) -
           reinterpret_cast<std::uintptr_t>(ring_.data());
  }
  /// How many begin before `offset`.
  std::size_t segments_before(std::size_t offset) const noexcept {
    return (offset + (std::size_t{1} << segment_shift_) - 1) >> segment_shift_;
  }

  std::span<std::byte> ring_;
  std::size_t lap_bytes_ = 0;
  unsigned segment_shift_ = 0;
  std::size_t cursor_ = 0;
  std::array<detail::Sequence, segments> readers_{};
  std::unique_ptr<HeapRun> heap_;
  detail::Sequence heap_reader_ = 0;
};

}  // namespace verbena::messaging
