#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <deque>
#include <format>
#include <mutex>
#include <thread>

#include <verbena/verbs/buffer_pool.hpp>
#include <verbena/verbs/pool_leases.hpp>
#include <verbena/verbs/protection_domain.hpp>

#include "verbs/checked/memory.hpp"
#include "verbs/failure.hpp"

namespace verbena {
namespace detail {
namespace {

bool can_fence_other_threads() noexcept {
  static const long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

/// Slow, but it lets those threads do without a fence of their own.
void fence_other_threads() noexcept {
  syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0);
  syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0);
}

/// The rest of a pool: what its threads share, and the memory that new blocks are cut from.
struct PoolState : PoolCore {
  ProtectionDomain pd;
  std::size_t chunk_bytes = 0;

  std::mutex mutex;
  FreeLists shared_lists{};
  std::ptrdiff_t taken = 0;  // With `taken_at_home_`, the blocks that are out.
  std::vector<Buffer<std::byte>> chunks;
  Slice<std::byte> uncut;
  /// Checked mode keeps these past the pool, for the slices that outlive it.
  std::shared_ptr<std::deque<PoolBlock>> blocks = std::make_shared<std::deque<PoolBlock>>();
  std::deque<PoolBlock*> retired;  // Records without memory, oldest first.

  Slice<std::byte> cut(std::size_t bytes) {
    if (bytes > uncut.size()) {
      // A large block has a chunk to itself, so the rest of the current one is not wasted.
      if (bytes > chunk_bytes / 4) return chunks.emplace_back(pd.allocate(bytes));
      uncut = chunks.emplace_back(pd.allocate(chunk_bytes));
    }
    return std::exchange(uncut, uncut.slice(bytes)).slice(0, bytes);
  }

  PoolBlock& make_block(std::uint32_t size_class) {
    return make_record(cut(std::size_t{1} << size_class).raw(), size_class);
  }

  PoolBlock& make_record(const RawSlice& memory, std::uint32_t size_class) {
    constexpr std::size_t most_retired = 1024;
    const bool reuses = retired.size() == most_retired;
    PoolBlock& block = reuses ? *retired.front() : blocks->emplace_back();
    if (reuses) retired.pop_front();
    static_cast<RegionRecord&>(block) = *memory.region;
    block.pooled = true;
    block.address = memory.address;
    block.pool = this;
    block.size_class = size_class;
    return block;
  }
};

PoolBlock& block_of(const RegionRecord* record) {
  return *const_cast<PoolBlock*>(static_cast<const PoolBlock*>(record));
}

}  // namespace

PoolBlock* PoolCore::take_shared(std::uint32_t size_class) {
  auto& pool = static_cast<PoolState&>(*this);
  const std::scoped_lock lock(pool.mutex);
  if (home_.load(std::memory_order_relaxed) == nullptr && can_fence_other_threads()) {
    home_.store(this_thread(), std::memory_order_relaxed);
  }
  PoolBlock*& first = pool.shared_lists[size_class];
  PoolBlock* block =
      first != nullptr ? std::exchange(first, first->next_free) : &pool.make_block(size_class);
  // What another thread takes must return to the shared lists, or they would grow without end.
  block->home = home_.load(std::memory_order_relaxed) == this_thread() ? this_thread() : nullptr;
  ++pool.taken;
  return block;
}

void PoolCore::give_back_shared(PoolBlock* block) noexcept {
  auto& pool = static_cast<PoolState&>(*this);
  std::unique_lock lock(pool.mutex);
  block->next_free = std::exchange(pool.shared_lists[block->size_class], block);
  const bool last = --pool.taken == 0 && closed_.load(std::memory_order_relaxed);
  lock.unlock();
  if (last) delete &pool;
}

void PoolBlock::retire() noexcept {
  if (holders.load(std::memory_order_acquire) != 1) return release();
  auto& state = static_cast<PoolState&>(*pool);
  std::unique_lock lock(state.mutex);
  PoolBlock& heir = state.make_record({.address = address, .region = this}, size_class);
  heir.home = home;
  checked::bury(*this, state.blocks);
  state.retired.push_back(this);
  lock.unlock();
  heir.release();
}

void PoolCore::close() noexcept {
  auto& pool = static_cast<PoolState&>(*this);
  std::unique_lock lock(pool.mutex);
  closed_.store(true);
  if (const void* home = home_.load(); home != nullptr && home != this_thread()) {
    fence_other_threads();
    while (returning_.load(std::memory_order_acquire)) std::this_thread::yield();
  }
  pool.taken += taken_at_home_;
  const bool last = pool.taken == 0;
  lock.unlock();
  if (last) delete &pool;
}

void throw_too_large_for_pool(std::size_t count, std::size_t element_bytes) {
  fail(Errc::message_too_large, "allocating from a pool",
       std::format("{} elements of {} bytes exceed its limit of {} bytes", count, element_bytes,
                   PoolCore::max_bytes),
       "ProtectionDomain::allocate has no limit.");
}

}  // namespace detail

BufferPool::BufferPool(const ProtectionDomain& pd, std::size_t chunk_bytes)
    : core_(new detail::PoolState) {
  auto& pool = static_cast<detail::PoolState&>(*core_);
  pool.pd = pd.share();
  pool.chunk_bytes = chunk_bytes;
}

std::size_t BufferPool::registered_bytes() const {
  auto& pool = static_cast<detail::PoolState&>(*core_);
  const std::scoped_lock lock(pool.mutex);
  std::size_t total = 0;
  for (const auto& chunk : pool.chunks) total += chunk.size();
  return total;
}

void PoolLeases::hold(const RawSlice& slice, std::uint64_t sequence) {
  if (!slice.region->pooled) return;
  leases_.push_back({slice.region, sequence});
  detail::block_of(slice.region).holders.fetch_add(1, std::memory_order_relaxed);
}

void PoolLeases::release_before(std::uint64_t sequence) noexcept {
  while (released_ < leases_.size() &&
         static_cast<std::int64_t>(leases_[released_].sequence - sequence) < 0) {
    detail::block_of(leases_[released_++].buffer).release();
  }
  // Closing the gap only once it is half of the whole keeps the cost per lease constant.
  if (2 * released_ >= leases_.size()) {
    const auto spent = static_cast<std::ptrdiff_t>(std::exchange(released_, 0));
    leases_.erase(leases_.begin(), leases_.begin() + spent);
  }
}

void PoolLeases::release_all() noexcept {
  if (!empty()) release_before(leases_.back().sequence + 1);
}

}  // namespace verbena
