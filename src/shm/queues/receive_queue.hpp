#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <span>

#include "shm/objects/domain.hpp"
#include "shm/queues/buffers.hpp"
#include "shm/queues/completion_queue.hpp"

namespace verbena::shm {

/// Posted receives, oldest first, of a queue pair or an SRQ. Needs the group lock.
class ReceiveQueue {
 public:
  struct Entry {
    std::uint64_t id;
    /// How much of `memory()` a message may fill with no further check.
    std::uint32_t ready_bytes;
    std::uint32_t count;
    ibv_sge only;  ///< If `count` is one.

    [[gnu::always_inline]] void assign(std::uint64_t receive, ibv_sge sge,
                                       std::uint32_t ready) noexcept {
      id = receive;
      store_pair(ready_bytes, ready, 1U);
      only.addr = sge.addr;
      store_pair(only.length, sge.length, sge.lkey);
    }
    /// For an SGE that is not empty.
    [[nodiscard]] bool is_ready_for(ibv_sge sge) const noexcept {
      return ready_bytes == sge.length && only.addr == sge.addr && only.lkey == sge.lkey;
    }
    [[nodiscard]] std::byte* memory() const noexcept {
      return reinterpret_cast<std::byte*>(only.addr);
    }
  };

  ReceiveQueue(std::uint32_t depth, std::uint32_t max_sges, Domain* domain)
      : depth_(depth),
        mask_(std::bit_ceil(depth) - 1),
        max_sges_(max_sges),
        entries_(make_entries<Entry>(domain, mask_ + 1)),
        lists_(
            make_entries<ibv_sge>(domain, max_sges > 1 ? std::size_t{mask_ + 1} * max_sges : 0)) {}

  [[nodiscard]] bool full() const noexcept { return posted_ - retired_ >= depth_; }

  /// Adds a receive of one SGE to a queue that is not full.
  [[gnu::always_inline]] void push(std::uint64_t id, ibv_sge sge,
                                   std::uint32_t ready_bytes) noexcept {
    at(posted_++).assign(id, sge, ready_bytes);
  }
  /// The free entries that come next, up to the end of the ring. Fill some, and call `pushed`.
  [[nodiscard]] std::span<Entry> free_run() const noexcept {
    return {&at(posted_), std::min(depth_ - (posted_ - retired_), mask_ + 1 - (posted_ & mask_))};
  }
  void pushed(std::uint32_t count) noexcept { posted_ += count; }

  /// Returns an `errno` value.
  int push(const ibv_recv_wr& request, const Context& context) noexcept {
    const auto count = static_cast<std::uint32_t>(request.num_sge);
    if (count > max_sges_ || full()) [[unlikely]] {
      return refusal(request, context);
    }
    if (count == 1) {
      push(request.wr_id, load_by_field(*request.sg_list), 0);
    } else {
      std::ranges::copy(sges_of(request), list(posted_));
      at(posted_++) = {.id = request.wr_id, .count = count};
    }
    return 0;
  }

  [[nodiscard]] std::uint32_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint32_t taken() const noexcept { return taken_; }
  [[nodiscard]] std::uint32_t size() const noexcept { return posted_ - taken_; }
  [[nodiscard]] bool empty() const noexcept { return posted_ == taken_; }

  [[nodiscard]] Entry& at(std::uint32_t number) const noexcept { return entries_[number & mask_]; }
  /// The entries from the oldest to the end of the ring, whether or not they are posted.
  [[nodiscard]] std::span<const Entry> oldest_run() const noexcept {
    return {&at(taken_), mask_ + 1 - (taken_ & mask_)};
  }
  [[nodiscard]] std::span<const ibv_sge> sges(std::uint32_t number) const noexcept {
    const Entry& entry = at(number);
    return {entry.count == 1 ? &entry.only : list(number), entry.count};
  }

  void pop(std::uint32_t count) noexcept { taken_ += count; }
  /// For the completion of receives that were popped.
  Retirement retirement(std::uint32_t count) noexcept { return {&retired_, count}; }

 private:
  [[nodiscard]] ibv_sge* list(std::uint32_t number) const noexcept {
    return max_sges_ > 1 ? &lists_[std::size_t{number & mask_} * max_sges_] : nullptr;
  }

  [[gnu::cold]] int refusal(const ibv_recv_wr& request, const Context& context) const noexcept {
    if (static_cast<std::uint32_t>(request.num_sge) > max_sges_) {
      context.explain("a receive has {} SGEs; the queue takes {}", request.num_sge, max_sges_);
      return EINVAL;
    }
    context.explain("the receive queue is full: none of its {} entries has been polled", depth_);
    return ENOMEM;
  }

  std::uint32_t posted_ = first_count;
  std::uint32_t taken_ = first_count;
  std::uint32_t retired_ = first_count;
  std::uint32_t depth_;
  std::uint32_t mask_;
  std::uint32_t max_sges_;
  Entries<Entry> entries_;
  Entries<ibv_sge> lists_;
};

}  // namespace verbena::shm
