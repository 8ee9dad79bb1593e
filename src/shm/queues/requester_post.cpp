// Posting, and the shortcuts by which common requests run without ever being queued.
//
// The shortcuts are flattened, so that their structs dissolve into registers. What they call only
// now and then is marked `noinline`.

#include "shm/queues/requester_inline.hpp"

namespace verbena::shm {

/// Null if the request may not use it.
inline std::byte* Requester::local_memory(const ibv_send_wr& request, ibv_sge sge,
                                          unsigned rights) const noexcept {
  static std::byte nothing;
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  if (is_inline && (rights != local_read || sge.length > queue_.max_inline())) return nullptr;
  if (sge.length == 0) return &nothing;
  if (is_inline) return reinterpret_cast<std::byte*>(sge.addr);
  const Permit permit =
      check(queue_pair_.directory, {sge.lkey, sge.addr, sge.length, rights}, queue_pair_.claimant);
  return permit ? permit.memory() : nullptr;
}

/// Puts a send or write in one slot, with its bytes unless they have been `placed`.
template <Operation operation>
inline bool Requester::push_whole(const ibv_send_wr& request, const std::byte* local,
                                  std::uint32_t length, bool placed) noexcept {
  if (!reliable_ && !link_->open()) return false;  // The peer may have a new inbox.
  const std::uint32_t slot = link_->published();
  Envelope envelope = envelope_of(request, operation, length);
  envelope.header.flags |= Header::heard_flags(queue_pair_.consumed());
  const std::uint32_t bytes = placed ? 0 : length;
  const auto fill = [&](std::byte* to) { link_->to_staging(to, local, bytes); };
  if (!link_->push(envelope, length - bytes, bytes, fill)) return false;

  const bool takes_receive = operation == Operation::send || request.opcode != IBV_WR_RDMA_WRITE;
  const bool predictable = operation == Operation::send || placed;
  const std::uint32_t receive = takes_receive ? receives_taken_++ : 0;
  const auto pushed = [&] {
    return Request{.id = request.wr_id,
                   .length = length,
                   .first_slot = slot,
                   .end_slot = slot + 1,
                   .receive = receive,
                   .opcode = static_cast<std::uint8_t>(completion_for(operation)),
                   .signaled = queue_.signals(request),
                   .takes_receive = takes_receive,
                   .predictable = predictable};
  };
  news_ |= news_of(envelope.header, predictable);
  if (idle() && (!reliable_ || is_sure_to_land(pushed()))) {
    finish_at_once(pushed());
  } else {
    queue_.append_issued() = pushed();
  }
  return true;
}

inline bool Requester::shortcut_send(const ibv_send_wr& request, ibv_sge sge) noexcept {
  if (sge.length > std::min(eager_bytes, longest_)) return false;
  std::byte* local = local_memory(request, sge, local_read);
  return local != nullptr && push_whole<Operation::send>(request, local, sge.length, false);
}

template <Operation operation>
[[gnu::flatten, gnu::noinline]] bool Requester::shortcut_one_sided(const ibv_send_wr& request,
                                                                   ibv_sge sge) noexcept {
  constexpr unsigned right = right_for(operation);
  constexpr bool writes = operation == Operation::write;
  // What is ahead may lack only fresh news of the peer's receives. Without this look, every write
  // until the next poll would take the general way.
  if (writes && !idle()) {
    settle();
    if (!admits_shortcut(request)) return false;
  }
  const std::uint32_t length = sge.length;
  std::byte* local = local_memory(request, sge, writes ? local_read : local_write);
  if (local == nullptr || (!writes && !reliable_) || length > direct_chunk_bytes ||
      !may_go_directly(right, length)) {
    return false;
  }
  const Envelope envelope = envelope_of(request, operation, length);
  if (right == remote_atomic && (length != 8 || envelope.address % 8 != 0)) return false;
  const bool notifies = writes && request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

  if (length != 0) {
    const Link::Place place = link_->locate({envelope.rkey, envelope.address, length, right});
    if (!place) {
      return writes && length <= eager_bytes &&
             push_whole<Operation::write>(request, local, length, false);
    }
    if (!idle() || (right == remote_atomic && place.heap_offset % 8 != 0)) return false;
    const Operands operands{request.wr.atomic.compare_add, request.wr.atomic.swap};
    const auto touch = [&](std::byte* remote) {
      execute(operation, operands, Contiguous(local), 0, remote, length, link_->to_memory);
    };
    // After an eviction the general way finds the flag still set, and fails the request.
    if (link_->access(operation, place, length, touch) != Access::done) return false;
  } else if (!notifies && !(idle() && link_->open())) {
    return false;
  }

  // If the ring is full, the general way writes the same bytes again.
  if (notifies) return push_whole<Operation::write>(request, local, length, true);
  finish_at_once({.id = request.wr_id,
                  .length = length,
                  .opcode = static_cast<std::uint8_t>(completion_for(operation)),
                  .signaled = queue_.signals(request)});
  return true;
}

inline bool Requester::admits_shortcut(const ibv_send_wr& request) const noexcept {
  return shortcuts_open_ && queue_.issued == queue_.posted && queue_.room() != 0 &&
         ((request.send_flags & IBV_SEND_FENCE) == 0 || idle());
}

inline bool Requester::take_shortcut(const ibv_send_wr& request) noexcept {
  if (static_cast<unsigned>(request.num_sge) > 1 || !admits_shortcut(request)) return false;
  const ibv_sge sge = request.num_sge == 1 ? load_by_field(*request.sg_list) : ibv_sge{};
  switch (request.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
      return shortcut_send(request, sge);
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return shortcut_one_sided<Operation::write>(request, sge);
    case IBV_WR_RDMA_READ:
      return shortcut_one_sided<Operation::read>(request, sge);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return shortcut_one_sided<Operation::fetch_add>(request, sge);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return shortcut_one_sided<Operation::compare_swap>(request, sge);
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

inline void Requester::follow_post() noexcept {
  if (news_ != 0 && link_->cold_after_push()) [[unlikely]] {
    advance();
  }
  news_ = 0;
  // A hot queue pair leaves the rest to its next poll.
  if (!idle() && !queue_pair_.hot()) queue_pair_.progress_sends();
}

[[gnu::flatten, gnu::noinline]] int Requester::post(ibv_send_wr* request, ibv_send_wr** refused,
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
[[gnu::flatten]] inline bool Requester::post_small_send(const ibv_send_wr& request) noexcept {
  const volatile ibv_send_wr& by_field = request;  // For the reason given at `load_by_field`.
  if (request.next != nullptr || by_field.opcode != IBV_WR_SEND || by_field.num_sge != 1 ||
      !admits_shortcut(request)) {
    return false;
  }
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (sge.length > Slot::room_for(Operation::send) || !shortcut_send(request, sge)) return false;
  follow_post();
  return true;
}

}  // namespace verbena::shm
