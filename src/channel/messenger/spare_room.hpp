#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

namespace verbena::messaging {

/// Ordinary memory for one long reservation, where the device needs no registered memory. The
/// messengers of a process pass one block between them, so that most of each one's sending ring
/// never becomes resident.
class SpareRoom {
 public:
  static constexpr std::size_t most_bytes = 64 << 10;

  static constexpr bool suits(std::size_t bytes) noexcept {
    return bytes > most_bytes / 4 && bytes <= most_bytes;
  }

  /// It holds nothing of another connection's, so a gap that the user leaves gives nothing away.
  std::span<std::byte> take(std::size_t bytes) {
    if (!block_) block_.reset(spare.exchange(nullptr));
    if (!block_) block_ = std::make_unique_for_overwrite<Block>();
    if (std::exchange(block_->last_user, user_) != user_) block_->cleared = 0;
    const auto room = std::span(block_->bytes).first(bytes);
    if (bytes > block_->cleared) {
      std::ranges::fill(room.subspan(std::exchange(block_->cleared, bytes)), std::byte{});
    }
    return room;
  }
  void give_back() noexcept {
    if (block_) delete spare.exchange(block_.release());
  }

 private:
  struct Block {
    alignas(64) std::array<std::byte, most_bytes> bytes;
    std::uint64_t last_user = 0;
    std::size_t cleared = 0;  ///< For that user.
  };

  /// Freed, its pages would stay resident beneath whatever was allocated next.
  static inline std::atomic<Block*> spare;
  static inline std::atomic<std::uint64_t> users;

  std::unique_ptr<Block> block_;
  std::uint64_t user_ = ++users;
};

}  // namespace verbena::messaging
