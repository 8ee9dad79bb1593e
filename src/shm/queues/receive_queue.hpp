#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <span>

#include "shm/objects/context.hpp"
#include "shm/queues/buffers.hpp"
#include "shm/queues/completion_queue.hpp"

namespace verbena::shm {

/// Posted receives, oldest first, of a queue pair or an SRQ. Needs the group lock.
class ReceiveQueue {
 public:
  struct Receive {
    std::uint64_t id;
    std::span<const ibv_sge> sges;
  };

  ReceiveQueue(std::uint32_t depth, std::uint32_t max_sges)
      : depth_(depth),
        mask_(std::bit_ceil(depth) - 1),
        max_sges_(max_sges),
        heads_(std::make_unique_for_overwrite<Head[]>(mask_ + 1)),
        sges_(std::make_unique_for_overwrite<ibv_sge[]>(std::size_t{mask_ + 1} * max_sges)) {}

  /// Returns an `errno` value.
  [[gnu::always_inline]] int push(const ibv_recv_wr& request, const Context& context) noexcept {
    const auto count = static_cast<std::uint32_t>(request.num_sge);
    if (count > max_sges_ || posted_ - retired_ >= depth_) [[unlikely]] {
      return refusal(request, context);
    }
    const std::uint32_t index = posted_++ & mask_;
    heads_[index] = {request.wr_id, count};
    ibv_sge* kept = &sges_[std::size_t{index} * max_sges_];
    for (std::uint32_t i = 0; i < count; ++i) kept[i] = load_by_field(request.sg_list[i]);
    return 0;
  }

  [[nodiscard]] std::uint32_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint32_t size() const noexcept { return posted_ - taken_; }
  [[nodiscard]] bool empty() const noexcept { return posted_ == taken_; }

  /// The result is valid until the next `push`.
  [[nodiscard]] Receive front() const noexcept {
    const std::uint32_t index = taken_ & mask_;
    return {heads_[index].id, {&sges_[std::size_t{index} * max_sges_], heads_[index].count}};
  }
  void pop() noexcept { ++taken_; }
  /// For the completion of one receive that was popped.
  Retirement retirement() noexcept { return {&retired_, 1}; }

 private:
  struct Head {
    std::uint64_t id;
    std::uint32_t count;
  };

  [[gnu::cold]] int refusal(const ibv_recv_wr& request, const Context& context) const noexcept {
    if (static_cast<std::uint32_t>(request.num_sge) > max_sges_) {
      context.explain("a receive has {} SGEs; the queue takes {}", request.num_sge, max_sges_);
      return EINVAL;
    }
    context.explain("the receive queue is full: none of its {} entries has been polled", depth_);
    return ENOMEM;
  }

  std::uint32_t posted_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t retired_ = 0;
  std::uint32_t depth_;
  std::uint32_t mask_;
  std::uint32_t max_sges_;
  std::unique_ptr<Head[]> heads_;
  std::unique_ptr<ibv_sge[]> sges_;
};

}  // namespace verbena::shm
