#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <span>

#include <verbena/channel/work_queue.hpp>

namespace verbena::messaging {

/// The registered ring that outgoing bytes are copied to. It hands out contiguous runs, and
/// remembers for each of a few segments the last request that reads it.
class Staging {
 public:
  /// Its size is a power of two.
  explicit Staging(std::span<std::byte> memory) noexcept
      : memory_(memory),
        segment_shift_(static_cast<unsigned>(std::countr_zero(memory.size() / segments))) {}

  /// The request that must have completed before `next(bytes)` is overwritten.
  detail::Sequence obstacle(std::size_t bytes) const noexcept {
    const std::size_t start = start_of(bytes);
    detail::Sequence last = 0;
    // The rest of a segment that has been begun is free already.
    for (std::size_t i = segments_before(start); i < segments_before(start + bytes); ++i) {
      last = std::max(last, readers_[i]);
    }
    return last;
  }

  std::span<std::byte> next(std::size_t bytes) const noexcept {
    return memory_.subspan(start_of(bytes), bytes);
  }

  /// Whether `run` reaches the end of a segment, so that its completion is worth asking for.
  bool ends_segment(std::span<const std::byte> run) const noexcept {
    return offset_of(run) >> segment_shift_ != (offset_of(run) + run.size()) >> segment_shift_;
  }

  /// `run` is a front of what `next` gave.
  void use(std::span<const std::byte> run, detail::Sequence reader) noexcept {
    const std::size_t end = offset_of(run) + run.size();
    for (std::size_t i = offset_of(run) >> segment_shift_; i < segments_before(end); ++i) {
      readers_[i] = reader;
    }
    cursor_ = (end + alignment - 1) & ~(alignment - 1);
  }

 private:
  static constexpr std::size_t segments = 4;
  static constexpr std::size_t alignment = 64;

  std::size_t start_of(std::size_t bytes) const noexcept {
    return cursor_ + bytes <= memory_.size() ? cursor_ : 0;
  }
  std::size_t offset_of(std::span<const std::byte> run) const noexcept {
    return static_cast<std::size_t>(run.data() - memory_.data());
  }
  /// How many begin before `offset`.
  std::size_t segments_before(std::size_t offset) const noexcept {
    return (offset + (std::size_t{1} << segment_shift_) - 1) >> segment_shift_;
  }

  std::span<std::byte> memory_;
  unsigned segment_shift_;
  std::size_t cursor_ = 0;
  std::array<detail::Sequence, segments> readers_{};
};

}  // namespace verbena::messaging
