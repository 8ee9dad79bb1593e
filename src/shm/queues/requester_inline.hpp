#pragma once

// What the requester's shortcuts and its general way have in common.

#include "shm/queues/queue_pair.hpp"
#include "shm/queues/requester.hpp"

namespace verbena::shm {

inline bool Requester::may_go_directly(unsigned right, std::uint32_t length) const noexcept {
  const Inbox::Terms& terms = link_->terms();
  if ((terms.rights.load(std::memory_order_relaxed) & right) == 0 || length > longest_) {
    return false;
  }
  // Settled requests may still be in the inbox, and this one must not overtake them if they could
  // concern the same memory.
  const bool could_overtake = !reliable_ || link_->exposed();
  return !could_overtake || length == 0 || link_->consumed() == link_->published();
}

[[gnu::always_inline]] inline bool Requester::is_sure_to_land(
    const Request& request) const noexcept {
  if (!request.predictable || reached(request.receive, credit_.receives)) return false;
  const Inbox::Terms& terms = link_->terms();
  const bool fits =
      request.length <= credit_.floor || request.opcode != IBV_WC_SEND ||
      request.length <=
          link_->inbox().advert(request.receive).capacity.load(std::memory_order_relaxed);
  return terms.advertises && fits && link_->open_after_push() &&
         !terms.doubtful.load(std::memory_order_relaxed);
}

[[gnu::always_inline]] inline ibv_wc& Requester::next_completion(bool failed) noexcept {
  const std::uint32_t covered = queue_.settled - std::exchange(reported_, queue_.settled);
  return queue_pair_.send_completions().add({&queue_.retired, covered}, failed);
}

[[gnu::always_inline]] inline void Requester::finish(const Request& request) noexcept {
  ++queue_.settled;
  if (!request.signaled) return;
  set_success(next_completion(false), request.id, static_cast<ibv_wc_opcode>(request.opcode),
              request.length, queue_pair_.number());
}

[[gnu::always_inline]] inline void Requester::finish_at_once(const Request& request) noexcept {
  queue_.issued = ++queue_.posted;
  finish(request);
}

}  // namespace verbena::shm
