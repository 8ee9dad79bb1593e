#include <fmt/format.h>

#include <deque>
#include <mutex>
#include <thread>

#include <verbena/verbs/buffer_pool.hpp>
#include <verbena/verbs/pool_leases.hpp>
#include <verbena/verbs/protection_domain.hpp>

#include "verbs/failure.hpp"

namespace verbena {
namespace detail {
namespace {

/// The rest of a pool: the memory that new blocks are cut from.
struct PoolState : PoolCore {
  ProtectionDomain pd;
  std::size_t chunk_bytes = 0;

  std::mutex mutex;
  std::vector<Buffer<std::byte>> chunks;
  Slice<std::byte> uncut;
  std::deque<PoolBlock> blocks;

  Slice<std::byte> cut(std::size_t bytes) {
    if (bytes > uncut.size()) {
      // A large block has a chunk to itself, so the rest of the current one is not wasted.
      if (bytes > chunk_bytes / 4) return chunks.emplace_back(pd.allocate(bytes));
      uncut = chunks.emplace_back(pd.allocate(chunk_bytes));
    }
    return std::exchange(uncut, uncut.slice(bytes)).slice(0, bytes);
  }
};

PoolBlock& block_of(const RegionRecord* record) {
  return *const_cast<PoolBlock*>(static_cast<const PoolBlock*>(record));
}

}  // namespace

void PoolCore::yield() noexcept { std::this_thread::yield(); }

void PoolCore::destroy() noexcept { delete static_cast<PoolState*>(this); }

PoolBlock* PoolCore::take_new(std::uint32_t size_class) {
  auto& pool = static_cast<PoolState&>(*this);
  const std::scoped_lock growing(pool.mutex);
  const RawSlice memory = pool.cut(std::size_t{1} << size_class).raw();
  PoolBlock& block = pool.blocks.emplace_back();
  static_cast<RegionRecord&>(block) = *memory.region;
  block.pooled = true;
  block.address = memory.address;
  block.pool = this;
  block.size_class = size_class;
  lock();
  ++users_;
  unlock();
  return &block;
}

void throw_too_large_for_pool(std::size_t count, std::size_t element_bytes) {
  fail(Errc::message_too_large, "allocating from a pool",
       fmt::format("{} elements of {} bytes exceed its limit of {} bytes", count, element_bytes,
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
