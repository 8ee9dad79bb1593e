// Posting, and the shortcuts by which common requests run without ever being queued.

#include "shm/queues/requester_inline.hpp"

namespace verbena::shm {

[[gnu::always_inline]] inline std::byte* Requester::local_memory(const ibv_send_wr& request,
                                                                 ibv_sge sge,
                                                                 unsigned rights) const noexcept {
  if ((request.send_flags & IBV_SEND_INLINE) != 0) {
    const bool allowed = rights == local_read && sge.length <= queue_.max_inline();
    return allowed ? reinterpret_cast<std::byte*>(sge.addr) : nullptr;
  }
  const Permit permit =
      check(queue_pair_.directory, {sge.lkey, sge.addr, sge.length, rights}, queue_pair_.claimant);
  return permit ? permit.memory() : nullptr;
}

[[gnu::always_inline]] inline bool Requester::shortcut_send(const ibv_send_wr& request,
                                                            ibv_sge sge) noexcept {
  if (sge.length > std::min(eager_bytes, longest_)) return false;
  std::byte* source = local_memory(request, sge, local_read);
  if (source == nullptr) return false;

  const std::uint32_t slot = link_->published();
  const Envelope envelope = envelope_of(request, Operation::send, sge.length);
  if (!link_->push(envelope, 0, sge.length, [&](std::byte* to) __attribute__((always_inline)) {
        link_->to_staging(to, source, sge.length);
      })) {
    return false;
  }
  news_ |= news_of(envelope.header, true);
  const Request sent{.id = request.wr_id,
                     .length = sge.length,
                     .first_slot = slot,
                     .end_slot = slot + 1,
                     .receive = receives_taken_++,
                     .opcode = IBV_WC_SEND,
                     .signaled = queue_.signals(request),
                     .takes_receive = true,
                     .predictable = true};
  if (idle() && (!reliable_ || is_sure_to_land(sent))) {
    finish_at_once(sent);
  } else {
    queue_.append_issued(sent);
  }
  return true;
}

template <Operation operation>
[[gnu::always_inline]] inline bool Requester::shortcut_direct(const ibv_send_wr& request,
                                                              ibv_sge sge) noexcept {
  constexpr unsigned right = right_for(operation);
  constexpr bool writes = operation == Operation::write;
  if (!idle() || (!writes && !reliable_) || sge.length > direct_chunk_bytes ||
      !may_go_directly(right, sge.length)) {
    return false;
  }
  const Envelope envelope = envelope_of(request, operation, sge.length);
  if (right == remote_atomic && (sge.length != 8 || envelope.address % 8 != 0)) return false;
  std::byte* local = local_memory(request, sge, writes ? local_read : local_write);
  const Link::Place place = link_->locate({envelope.rkey, envelope.address, sge.length, right});
  if (local == nullptr || !place || (right == remote_atomic && place.heap_offset % 8 != 0)) {
    return false;
  }

  const Operands operands{request.wr.atomic.compare_add, request.wr.atomic.swap};
  // After an eviction the general way finds the flag still set, and fails the request.
  if (link_->access(place, sge.length, [&](std::byte* remote) {
        execute(operation, operands, Contiguous(local), 0, remote, sge.length, link_->to_memory);
      }) != Access::done) {
    return false;
  }
  finish_at_once({.id = request.wr_id,
                  .length = sge.length,
                  .opcode = static_cast<std::uint8_t>(completion_for(operation)),
                  .signaled = queue_.signals(request)});
  return true;
}

[[gnu::always_inline]] inline bool Requester::admits_shortcut(
    const ibv_send_wr& request) const noexcept {
  return shortcuts_open_ && request.num_sge == 1 && queue_.issued == queue_.posted &&
         queue_.room() != 0 && ((request.send_flags & IBV_SEND_FENCE) == 0 || idle());
}

[[gnu::always_inline]] inline bool Requester::take_shortcut(const ibv_send_wr& request) noexcept {
  if (!admits_shortcut(request)) return false;
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM) [[likely]] {
    return shortcut_send(request, sge);
  }
  if (request.opcode == IBV_WR_RDMA_WRITE) return shortcut_direct<Operation::write>(request, sge);
  if (request.opcode == IBV_WR_RDMA_READ) return shortcut_direct<Operation::read>(request, sge);
  if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    return shortcut_direct<Operation::fetch_add>(request, sge);
  }
  return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP &&
         shortcut_direct<Operation::compare_swap>(request, sge);
}

void Requester::vet_state(std::uint32_t requests) const {
  if (queue_pair_.current_state() < IBV_QPS_RTS) {
    refuse(EINVAL, "the queue pair is not ready to send: it has yet to reach RTS");
  }
  if (queue_.room() < requests) {
    refuse(ENOMEM,
           "the send queue is full: an entry is free only once its completion, or a later one, "
           "has been polled");
  }
}

void Requester::vet_chain(const ibv_send_wr* request) const {
  std::uint32_t count = 0;
  for (; request != nullptr; request = request->next, ++count) queue_.vet(*request);
  vet_state(count);
}

[[gnu::noinline]] int Requester::enqueue(const ibv_send_wr& request, bool any_bind) noexcept {
  return queue_pair_.owner().attempt("ibv_post_send", [&] {
    queue_.vet(request);
    vet_state(1);
    if (request.opcode == IBV_WR_BIND_MW && request.bind_mw.mw->type == IBV_MW_TYPE_1 &&
        !any_bind) {
      refuse(EINVAL, "a type 1 window is bound by ibv_bind_mw");
    }
    Work& work = queue_.append(request);
    if (const auto delay = queue_pair_.owner().settings.delay; delay.count() != 0) {
      work.not_before = Clock::now() + delay;
    }
  });
}

[[gnu::always_inline]] inline void Requester::follow_post() noexcept {
  if (news_ != 0 && link_->cold_after_push()) [[unlikely]] {
    advance();
  }
  news_ = 0;
  // A hot queue pair leaves the rest to its next poll.
  if (!idle() && !queue_pair_.hot()) queue_pair_.progress_sends();
}

[[gnu::noinline]] int Requester::post(ibv_send_wr* request, ibv_send_wr** refused,
                                      bool any_bind) noexcept {
  int error = 0;
  for (; request != nullptr; request = request->next) {
    if (take_shortcut(*request)) [[likely]] {
      continue;
    }
    error = enqueue(*request, any_bind);
    if (error != 0) {
      *refused = request;
      break;
    }
    advance();  // So that the rest of the chain may take shortcuts.
  }
  follow_post();
  return error;
}

// The same shortcut as in `post`, compiled for the case where a few instructions show.
[[gnu::always_inline]] inline bool Requester::post_small_send(const ibv_send_wr& request) noexcept {
  if (request.next != nullptr || request.opcode != IBV_WR_SEND || !admits_shortcut(request)) {
    return false;
  }
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (sge.length > Slot::room_for(Operation::send) || !shortcut_send(request, sge)) return false;
  follow_post();
  return true;
}

}  // namespace verbena::shm
