// The entries of `ibv_post_send` and `ibv_post_recv`, and the quick way by which they post a lone
// request of a few bytes between two polling processes.
//
// Such a post takes a few nanoseconds, in which a stack frame or a taken branch shows. So the quick
// way runs straight through, and leaves all else to the general way by a jump at its end.

#include "shm/queues/requester_inline.hpp"
#include "shm/queues/responder_inline.hpp"

namespace verbena::shm {

namespace {

constexpr std::uint32_t quick_bytes = Slot::room_for(Operation::send);

}  // namespace

/// Returns the local memory, or null.
template <Operation operation>
inline std::byte* Requester::admit_quickly(unsigned flags, ibv_sge sge,
                                           std::uint32_t longest) const noexcept {
  if (sge.length - 1 >= longest) [[unlikely]] {
    return nullptr;
  }
  if (sge.length - 1 >= quick_bytes) __builtin_unreachable();
  // Reads and atomics are mostly awaited one by one. Sends and writes mostly are not.
  if (__builtin_expect(queue_.signals(flags), !carries_payload(operation)) != 0 &&
      !queue_pair_.send_completions().holds_plainly()) [[unlikely]] {
    return nullptr;
  }
  return local_memory(flags, sge, carries_payload(operation) ? local_read : local_write);
}

template <Operation operation>
inline void Requester::finish_quickly(const ibv_send_wr& request, unsigned flags,
                                      std::uint32_t length) noexcept {
  queue_.settled = queue_.issued = ++queue_.posted;
  if (__builtin_expect(queue_.signals(flags), !carries_payload(operation)) == 0) return;
  set_success(queue_pair_.send_completions().hold_plainly(retire_settled()), request.wr_id,
              completion_for(operation), length, queue_pair_.number());
}

// Nothing is ahead of a quick request, so a fence has nothing to wait for.
inline Quickly Requester::send_quickly(const ibv_send_wr& request, ibv_wr_opcode opcode,
                                       unsigned flags) noexcept {
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (quick_sends_ == 0 || (flags & IBV_SEND_SOLICITED) != 0) [[unlikely]] {
    return Quickly::declined;
  }
  const std::byte* local = admit_quickly<Operation::send>(flags, sge, longest_quick_send_);
  if (local == nullptr) [[unlikely]] {
    return Quickly::declined;
  }
  const bool is_last = --quick_sends_ == 0;
  Header header{sge.length, Operation::send, Header::heard_flags(queue_pair_.consumed()), 0};
  if (opcode == IBV_WR_SEND_WITH_IMM) header.flags |= Header::with_immediate;
  link_->push_to_free_slot({header, request.imm_data}, 0, sge.length,
                           [&](std::byte* to) { copy_small(to, local, sge.length); });
  if (is_last || !link_->listening_after_push()) [[unlikely]] {
    return Quickly::unfinished;
  }
  ++receives_taken_;
  finish_quickly<Operation::send>(request, flags, sge.length);
  return Quickly::posted;
}

inline void Requester::finish_send(const ibv_send_wr& request) noexcept {
  quick_sends_ = 0;
  news_ |= News::message;
  record_pushed<Operation::send>(request, request.sg_list->length, true);
  follow_post();
  // The look at the peer's progress misses the cache, so it comes after a message, not before one.
  if (idle() && (reached(receives_taken_, credit_.receives) || link_->free_slots() == 0)) settle();
}

inline void Requester::renew_quick_sends() noexcept {
  if (quick_sends_ != 0 || !quick_way_open_ || !idle() || !link_->terms().advertises) {
    return;
  }
  if (reached(receives_taken_, credit_.receives)) return;
  quick_sends_ = std::min({queue_.room(), link_->free_slots(), credit_.receives - receives_taken_});
  longest_quick_send_ = std::min({quick_bytes, longest_, credit_.floor});
}

template <Operation operation>
inline bool Requester::access_quickly(const ibv_send_wr& request) noexcept {
  constexpr unsigned right = right_for(operation);
  const unsigned flags = request.send_flags;
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (!quick_way_open_ || !idle() || queue_.room() == 0) [[unlikely]] {
    return false;
  }
  if (!reliable_ || !link_->paired()) __builtin_unreachable();
  std::byte* local = admit_quickly<operation>(flags, sge, quick_bytes);
  if (local == nullptr || !may_go_directly(right, sge.length)) [[unlikely]] {
    return false;
  }
  const Envelope envelope = envelope_of(request, operation, sge.length);
  const Link::Place place =
      link_->locate_again({envelope.rkey, envelope.address, sge.length, right});
  if (!place || !access_whole<operation>(request, place, local, sge.length)) [[unlikely]] {
    return false;
  }
  quick_sends_ = 0;
  finish_quickly<operation>(request, flags, sge.length);
  return true;
}

template <Operation operation>
[[gnu::flatten, gnu::noinline]] int QueuePair::post_lone_access(ibv_send_wr* request,
                                                                ibv_send_wr** refused) noexcept {
  if (const GroupLock::Attempt owned(group_); owned) [[likely]] {
    if (requester_->access_quickly<operation>(*request)) [[likely]] {
      return 0;
    }
  }
  return post_send_chain(request, refused);
}

[[gnu::noinline]] int QueuePair::finish_send(ibv_send_wr* request) noexcept {
  const GroupLock::Attempt owned(std::adopt_lock);
  requester_->finish_send(*request);
  return 0;
}

[[gnu::flatten, gnu::noinline]] int QueuePair::renew_and_post(ibv_send_wr* request,
                                                              ibv_send_wr** refused) noexcept {
  const GroupLock::Guard guard(group_);
  requester_->renew_quick_sends();
  const Quickly outcome = requester_->send_quickly(*request, request->opcode, request->send_flags);
  if (outcome == Quickly::unfinished) requester_->finish_send(*request);
  return outcome == Quickly::declined ? requester_->post(request, refused, false) : 0;
}

template <ibv_wr_opcode opcode>
[[gnu::always_inline]] inline int QueuePair::post_lone_send(ibv_send_wr* request,
                                                            ibv_send_wr** refused) noexcept {
  // Without the check of a key, all fits in the registers that a call may use freely.
  const unsigned flags = request->send_flags;
  if ((flags & (IBV_SEND_INLINE | IBV_SEND_SOLICITED)) != IBV_SEND_INLINE) [[unlikely]] {
    return renew_and_post(request, refused);
  }
  if (GroupLock::Attempt owned(group_); owned) [[likely]] {
    const Quickly outcome =
        requester_->send_quickly(*request, opcode, (flags & IBV_SEND_SIGNALED) | IBV_SEND_INLINE);
    if (outcome == Quickly::posted) [[likely]] {
      return 0;
    }
    if (outcome == Quickly::unfinished) {
      owned.pass_on();
      return finish_send(request);
    }
  }
  return renew_and_post(request, refused);
}

[[gnu::flatten]] int QueuePair::post_send(ibv_qp* native, ibv_send_wr* request,
                                          ibv_send_wr** refused) noexcept {
  QueuePair& self = of(native);
  if (request == nullptr) [[unlikely]] {
    return 0;
  }
  const volatile ibv_send_wr& by_field = *request;  // For the reason given at `load_by_field`.
  if (request->next != nullptr || by_field.num_sge != 1 || request->sg_list->length > quick_bytes)
      [[unlikely]] {
    return self.post_send_chain(request, refused);
  }
  const ibv_wr_opcode opcode = by_field.opcode;
  if (opcode == IBV_WR_SEND) [[likely]] {
    return self.post_lone_send<IBV_WR_SEND>(request, refused);
  }
  if (opcode == IBV_WR_SEND_WITH_IMM)
    return self.post_lone_send<IBV_WR_SEND_WITH_IMM>(request, refused);
  if (opcode == IBV_WR_RDMA_WRITE) return self.post_lone_access<Operation::write>(request, refused);
  if (opcode == IBV_WR_RDMA_READ) return self.post_lone_access<Operation::read>(request, refused);
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    return self.post_lone_access<Operation::fetch_add>(request, refused);
  }
  if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    return self.post_lone_access<Operation::compare_swap>(request, refused);
  }
  return self.post_send_chain(request, refused);
}

inline Quickly Responder::post_quickly(const ibv_recv_wr& request) noexcept {
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (!shortcut_open_ || receives_.full() || !is_in_last_region(sge)) [[unlikely]] {
    return Quickly::declined;
  }
  publish_credit(post_ready(request.wr_id, sge));
  if (!requester_is_polling() || starved_) [[unlikely]] {
    return Quickly::unfinished;
  }
  return Quickly::posted;
}

[[gnu::flatten]] int QueuePair::post_receive(ibv_qp* native, ibv_recv_wr* request,
                                             ibv_recv_wr** refused) noexcept {
  QueuePair& self = of(native);
  if (request == nullptr) [[unlikely]] {
    return 0;
  }
  if (request->next != nullptr || request->num_sge != 1) [[unlikely]] {
    return self.post_receive_chain(request, refused);
  }
  if (const GroupLock::Attempt owned(self.group_); owned) [[likely]] {
    const Quickly outcome = self.responder_->post_quickly(*request);
    if (outcome == Quickly::posted) [[likely]] {
      return 0;
    }
    if (outcome == Quickly::unfinished) request = nullptr;  // Any post tells of all before it.
  }
  return self.post_receive_chain(request, refused);
}

}  // namespace verbena::shm
