#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <verbena/verbs/region.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

class ProtectionDomain;

namespace detail {

class PoolCore;

/// One buffer's record. It lies outside the registered memory, where no stray write can reach it.
struct PoolBlock : RegionRecord {
  std::uint64_t address = 0;
  PoolCore* pool = nullptr;
  PoolBlock* next_free = nullptr;
  const void* home = nullptr;  // The home thread, if that took it.
  std::uint32_t size_class = 0;
  /// The buffer's owner, and each lease.
  std::atomic<std::uint32_t> holders = 1;

  inline void release() noexcept;
  /// The owner's release in checked mode. The memory goes on under another record.
  void retire() noexcept;
};

/// A pool's fast path. The first thread to allocate is its home, and has free lists of its own,
/// one for each power of two, which it uses without a lock. Other threads share locked ones.
/// The pool lives until it is closed and every block is back.
class PoolCore {
 public:
  static constexpr std::size_t min_bytes = 64;
  static constexpr std::size_t max_bytes = std::size_t{1} << 20;

  static constexpr std::uint32_t size_class(std::size_t bytes) noexcept {
    return static_cast<std::uint32_t>(std::bit_width(std::max(bytes, min_bytes) - 1));
  }

  PoolBlock* take(std::uint32_t size_class) {
    if (home_.load(std::memory_order_relaxed) == this_thread()) [[likely]] {
      if (PoolBlock* block = home_lists_[size_class]) [[likely]] {
        home_lists_[size_class] = block->next_free;
        ++taken_at_home_;
        return block;
      }
    }
    return take_shared(size_class);
  }

  void give_back(PoolBlock* block) noexcept {
    if (block->home == this_thread()) [[likely]] {
      // `close` sets `closed_`, forces a fence on this thread, and then reads `returning_`. So
      // either it waits for the release store below, or this sees that the pool is closed.
      returning_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      const bool open = !closed_.load(std::memory_order_relaxed);
      if (open) [[likely]] {
        block->next_free = std::exchange(home_lists_[block->size_class], block);
        --taken_at_home_;
      }
      returning_.store(false, std::memory_order_release);
      if (open) [[likely]]
        return;
    }
    give_back_shared(block);
  }

  void close() noexcept;

 protected:
  using FreeLists = std::array<PoolBlock*, std::bit_width(max_bytes)>;

 private:
  static const void* this_thread() noexcept { return __builtin_thread_pointer(); }

  PoolBlock* take_shared(std::uint32_t size_class);
  void give_back_shared(PoolBlock* block) noexcept;

  std::atomic<const void*> home_ = nullptr;
  std::atomic<bool> returning_ = false;
  std::atomic<bool> closed_ = false;
  std::ptrdiff_t taken_at_home_ = 0;  // Less those given back there, so it may be negative.
  FreeLists home_lists_{};
};

void PoolBlock::release() noexcept {
  // Both pair with the decrement by another holder. A sole holder needs no atomic update.
  if (holders.load(std::memory_order_acquire) != 1) [[unlikely]] {
    if (holders.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    holders.store(1, std::memory_order_relaxed);
  }
  pool->give_back(this);
}

[[noreturn]] void throw_too_large_for_pool(std::size_t count, std::size_t element_bytes);

}  // namespace detail

/// A local buffer from a `BufferPool`, which it keeps alive. It is a contiguous range, and stands
/// wherever a slice of all of it would.
template <Transferable T>
class PooledBuffer : public detail::HostMemory<PooledBuffer<T>, T> {
 public:
  PooledBuffer() noexcept = default;
  PooledBuffer(PooledBuffer&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)), bytes_(other.bytes_) {}
  PooledBuffer& operator=(PooledBuffer other) noexcept {
    std::swap(block_, other.block_);
    bytes_ = other.bytes_;
    return *this;
  }
  ~PooledBuffer() {
    if (block_ != nullptr) is_checked ? block_->retire() : block_->release();
  }

  RawSlice raw() const noexcept {
    return block_ != nullptr ? RawSlice{block_->address, bytes_, block_} : RawSlice{};
  }

 private:
  friend class BufferPool;

  PooledBuffer(detail::PoolBlock* block, std::size_t bytes) noexcept
      : block_(block), bytes_(bytes) {}

  detail::PoolBlock* block_ = nullptr;
  std::size_t bytes_ = 0;
};

/// Hands out small local buffers that share a few registrations. It grows by a chunk at a time,
/// and keeps its chunks until it and all its buffers are gone.
///
/// Thread safety: any call from any thread, and any thread may destroy a buffer. The first thread
/// to allocate needs no lock and the others do, so give each busy thread a pool of its own.
class BufferPool {
 public:
  static constexpr std::size_t max_buffer_bytes = detail::PoolCore::max_bytes;
  static constexpr std::size_t alignment = detail::PoolCore::min_bytes;

  explicit BufferPool(const ProtectionDomain& pd, std::size_t chunk_bytes = std::size_t{256} << 10);

  /// As with `malloc`, the contents are whatever was there before.
  template <Transferable T = std::byte>
    requires(!std::is_const_v<T> && alignof(T) <= alignment)
  PooledBuffer<T> allocate(std::size_t count) const {
    if (count > max_buffer_bytes / sizeof(T)) [[unlikely]] {
      detail::throw_too_large_for_pool(count, sizeof(T));
    }
    const std::size_t bytes = count * sizeof(T);
    return {core_->take(detail::PoolCore::size_class(bytes)), bytes};
  }

  /// The size of all its chunks.
  std::size_t registered_bytes() const;

 private:
  struct Close {
    void operator()(detail::PoolCore* core) const noexcept { core->close(); }
  };

  std::unique_ptr<detail::PoolCore, Close> core_;
};

}  // namespace verbena
