// Posting, and the shortcuts by which common requests run without ever being queued.
//
// The shortcuts are flattened, so that their structs dissolve into registers. What they call only
// now and then is marked `noinline`.

#include "shm/queues/requester_inline.hpp"

namespace verbena::shm {

/// Puts a send or write in one slot, with its bytes unless they have been `placed`.
template <Operation operation, class Local>
inline bool Requester::push_whole(const ibv_send_wr& request, const Local& local,
                                  std::uint32_t length, bool placed) noexcept {
  if (!reliable_ && !link_->open()) return false;  // The peer may have a new inbox.
  Envelope envelope = envelope_of(request, operation, length);
  envelope.header.flags |= Header::heard_flags(queue_pair_.consumed());
  const std::uint32_t bytes = placed ? 0 : length;
  const auto fill = [&](std::byte* to) {
    local.gather(0, to, bytes, link_->to_staging, Order::any);
  };
  if (!link_->push(envelope, length - bytes, bytes, fill)) return false;

  const bool predictable = operation == Operation::send || placed;
  news_ |= news_of(envelope.header, predictable);
  record_pushed<operation>(request, length, predictable);
  return true;
}

/// Has the peer execute a read or atomic that fits in one slot.
template <Operation operation>
inline bool Requester::ask(const ibv_send_wr& request) noexcept {
  const ibv_sge sge = load_by_field(*request.sg_list);
  constexpr bool reads = operation == Operation::read;
  ibv_sge* const answer = queue_.next_answer();
  if (answer == nullptr || (reads ? sge.length > Inbox::fragment_bytes : sge.length != 8))
    return false;
  const Operands operands{request.wr.atomic.compare_add, request.wr.atomic.swap};
  const auto fill = [&](std::byte* to) {
    if (!reads) std::memcpy(to, &operands, sizeof operands);
  };
  const Envelope envelope = envelope_of(request, operation, sge.length);
  if (!link_->push(envelope, 0, reads ? sge.length : sizeof operands, fill)) return false;

  *answer = sge;
  news_ |= News::chore;
  queue_pair_.send_completions().note_served();
  queue_.append_issued() = {.id = request.wr_id,
                            .length = sge.length,
                            .first_slot = link_->published() - 1,
                            .end_slot = link_->published(),
                            .opcode = static_cast<std::uint8_t>(completion_for(operation)),
                            .signaled = queue_.signals(request.send_flags),
                            .expects_answer = true};
  return true;
}

template <Operation operation, class Local>
inline bool Requester::shortcut(const ibv_send_wr& request, const Local& local,
                                std::uint32_t length) noexcept {
  if constexpr (operation == Operation::send) {
    return length <= std::min(eager_bytes, longest_) &&
           push_whole<operation>(request, local, length, false);
  } else {
    return shortcut_one_sided<operation>(request, local, length);
  }
}

template <Operation operation, class Local>
inline bool Requester::shortcut_one_sided(const ibv_send_wr& request, const Local& local,
                                          std::uint32_t length) noexcept {
  constexpr unsigned right = right_for(operation);
  constexpr bool writes = operation == Operation::write;
  if ((!writes && !reliable_) || length > direct_chunk_bytes || !may_go_directly(right, length)) {
    return false;
  }
  const Envelope envelope = envelope_of(request, operation, length);
  if (right == remote_atomic && length == 0) return false;
  const bool notifies = writes && request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

  if (length != 0) {
    const Claim claim{envelope.rkey, envelope.address, length, right};
    Link::Place place = link_->locate_again(claim);
    if (!place) place = link_->locate(claim);
    if (!place) {
      if constexpr (!writes) return request.num_sge == 1 && ask<operation>(request);
      return length <= eager_bytes && push_whole<Operation::write>(request, local, length, false);
    }
    // What is ahead may lack only fresh news of the peer's receives. Without this look, every write
    // until the next poll would take the general way.
    if (writes && !idle()) settle();
    if (!idle() || !admits_shortcut(request) ||
        !access_whole<operation>(request, place, local, length, link_->paired()))
      return false;
  } else if (!notifies && !(idle() && link_->open())) {
    return false;
  }

  // If the ring is full, the general way writes the same bytes again.
  if (notifies) return push_whole<Operation::write>(request, local, length, true);
  finish_at_once({.id = request.wr_id,
                  .length = length,
                  .opcode = static_cast<std::uint8_t>(completion_for(operation)),
                  .signaled = queue_.signals(request.send_flags)});
  return true;
}

inline bool Requester::admits_shortcut(const ibv_send_wr& request) const noexcept {
  return shortcuts_open_ && queue_.issued == queue_.posted && queue_.room() != 0 &&
         ((request.send_flags & IBV_SEND_FENCE) == 0 || idle());
}

template <Operation operation>
[[gnu::flatten, gnu::noinline]] bool Requester::shortcut_list(const ibv_send_wr& request) noexcept {
  const std::span<const ibv_sge> sges = sges_of(request);
  if (!queue_.takes_list(sges) || (request.send_flags & IBV_SEND_INLINE) != 0) return false;
  const std::uint64_t total = total_bytes(sges);
  const auto length = static_cast<std::uint32_t>(total);
  Scattered local;
  return total == length &&
         !local.claim(queue_pair_.directory, queue_pair_.claimant, sges, length,
                      local_right_for(operation)) &&
         shortcut<operation>(request, local, length);
}

template <Operation operation>
inline bool Requester::take_shortcut(const ibv_send_wr& request) noexcept {
  if (static_cast<unsigned>(request.num_sge) > 1) [[unlikely]] {
    if constexpr (right_for(operation) != remote_atomic) return shortcut_list<operation>(request);
    return false;
  }
  const ibv_sge sge = request.num_sge == 1 ? load_by_field(*request.sg_list) : ibv_sge{};
  std::byte* local = local_memory(request.send_flags, sge, local_right_for(operation));
  return local != nullptr && shortcut<operation>(request, Contiguous(local), sge.length);
}

inline bool Requester::take_shortcut(const ibv_send_wr& request) noexcept {
  if (!admits_shortcut(request)) return false;
  switch (request.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
      return take_shortcut<Operation::send>(request);
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return take_shortcut<Operation::write>(request);
    case IBV_WR_RDMA_READ:
      return take_shortcut<Operation::read>(request);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return take_shortcut<Operation::fetch_add>(request);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return take_shortcut<Operation::compare_swap>(request);
    default:
      return false;
  }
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

void Requester::vet_chain(const ibv_send_wr* request) {
  close_run();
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

inline int Requester::post_chain(ibv_send_wr* request, ibv_send_wr** refused,
                                 bool any_bind) noexcept {
  close_run();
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
    // A hot queue pair's next poll settles it, which spares the peer a look at its progress.
    if (queue_pair_.hot()) issue_waiting();
    if (!queue_pair_.hot() || queue_.issued != queue_.posted || !awaits_answer()) advance();
  }
  follow_post();
  return error;
}

[[gnu::noinline]] int Requester::post(ibv_send_wr* request, ibv_send_wr** refused,
                                      bool any_bind) noexcept {
  return post_chain(request, refused, any_bind);
}

[[gnu::flatten, gnu::noinline]] int QueuePair::post_send_chain(ibv_send_wr* request,
                                                               ibv_send_wr** refused) noexcept {
  const GroupLock::Guard guard(group_);
  return requester_->post_chain(request, refused, false);
}

}  // namespace verbena::shm
