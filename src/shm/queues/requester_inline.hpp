#pragma once

// What the requester's shortcuts and its general way have in common.

#include "shm/queues/queue_pair.hpp"
#include "shm/queues/requester.hpp"

namespace verbena::shm {

/// Null if the request may not use it.
inline std::byte* Requester::local_memory(unsigned flags, ibv_sge sge,
                                          unsigned rights) const noexcept {
  static std::byte nothing;
  const bool is_inline = (flags & IBV_SEND_INLINE) != 0;
  if (is_inline && (rights != local_read || !queue_.takes_inline(sge.length, flags))) [[unlikely]] {
    return nullptr;
  }
  if (sge.length == 0) return &nothing;
  if (rights == local_read && is_inline) [[likely]] {
    return reinterpret_cast<std::byte*>(sge.addr);
  }
  const Permit permit =
      check(queue_pair_.directory, {sge.lkey, sge.addr, sge.length, rights}, queue_pair_.claimant);
  return permit ? permit.memory() : nullptr;
}

/// Executes a write, read or atomic on the peer's memory. If it returns false, the general way
/// finds the same cause: after an eviction, the flag is still set.
template <Operation operation, class Local>
inline bool Requester::access_whole(const ibv_send_wr& request, const Link::Place& place,
                                    const Local& local, std::uint32_t length,
                                    bool is_paired) noexcept {
  if (right_for(operation) == remote_atomic &&
      (length != 8 || (request.wr.atomic.remote_addr | place.heap_offset) % 8 != 0)) [[unlikely]] {
    return false;
  }
  const auto touch = [&](std::byte* remote) {
    execute(operation, {request.wr.atomic.compare_add, request.wr.atomic.swap}, local, 0, remote,
            length, link_->to_memory);
  };
  if (link_->access(operation, place, length, is_paired, touch) != Access::done) [[unlikely]] {
    return false;
  }
  if (operation == Operation::write) {
    using Told = Lookahead::Told;
    Told told = queue_.signals(request.send_flags) ? Told::requester : Told::nobody;
    if (request.opcode != IBV_WR_RDMA_WRITE) told = Told::owner;
    link_->lookahead.after_write(range_of(place.memory, length), told, link_->to_memory);
  }
  return true;
}

inline bool Requester::may_go_directly(unsigned right, std::uint32_t length) const noexcept {
  const Inbox::Terms& terms = link_->terms();
  if ((terms.rights.load(std::memory_order_relaxed) & right) == 0 || length > longest_)
      [[unlikely]] {
    return false;
  }
  // Settled requests may still be in the inbox, and this one must not overtake them if they could
  // concern the same memory.
  const bool could_overtake = !reliable_ || link_->exposed();
  if (!could_overtake) [[likely]] {
    return true;
  }
  return length == 0 || link_->consumed() == link_->published();
}

[[gnu::always_inline]] inline bool Requester::is_sure_to_land(
    const Request& request) const noexcept {
  if (!request.predictable || reached(request.receive, credit_.receives)) return false;
  const Inbox::Terms& terms = link_->terms();
  const bool fits = request.length <= credit_.floor || request.opcode != IBV_WC_SEND ||
                    request.length <= link_->inbox().advert(request.receive).load_room().capacity;
  return terms.advertises && fits && link_->open_after_push() &&
         !terms.doubtful.load(std::memory_order_relaxed);
}

[[gnu::always_inline]] inline Retirement Requester::retire_settled() noexcept {
  return {&queue_.retired, queue_.settled - std::exchange(reported_, queue_.settled)};
}

[[gnu::always_inline]] inline ibv_wc& Requester::next_completion(bool failed) noexcept {
  return queue_pair_.send_completions().add(retire_settled(), failed);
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

/// Completes or keeps the request that lies in the slot that was pushed last.
template <Operation operation>
inline void Requester::record_pushed(const ibv_send_wr& request, std::uint32_t length,
                                     bool predictable) noexcept {
  const bool takes_receive = operation == Operation::send || request.opcode != IBV_WR_RDMA_WRITE;
  const std::uint32_t receive = takes_receive ? receives_taken_++ : 0;
  const auto pushed = [&] {
    return Request{.id = request.wr_id,
                   .length = length,
                   .first_slot = link_->published() - 1,
                   .end_slot = link_->published(),
                   .receive = receive,
                   .opcode = static_cast<std::uint8_t>(completion_for(operation)),
                   .signaled = queue_.signals(request.send_flags),
                   .takes_receive = takes_receive,
                   .predictable = predictable};
  };
  if (idle() && (!reliable_ || is_sure_to_land(pushed()))) {
    finish_at_once(pushed());
  } else {
    queue_.append_issued() = pushed();
  }
}

inline void Requester::follow_post() noexcept {
  if (news_ != 0 && link_->cold_after_push()) [[unlikely]] {
    advance();
  }
  news_ = 0;
  // A hot queue pair leaves the rest to its next poll.
  if (!idle() && !queue_pair_.hot()) queue_pair_.progress_sends();
}

}  // namespace verbena::shm
