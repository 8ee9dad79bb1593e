// The entries of `ibv_post_send` and `ibv_post_recv`, and the quick way by which they post a lone
// request of a few bytes, or a lone write with an immediate, between two polling processes.
//
// Such a post takes a few nanoseconds, in which a stack frame or a taken branch shows. So the quick
// way runs straight through, and leaves all else to the general way by a jump at its end.

#include "shm/queues/requester_inline.hpp"
#include "shm/queues/responder_inline.hpp"

namespace verbena::shm {

namespace {

constexpr std::uint32_t word_bytes = 8;
constexpr std::uint32_t quick_bytes = Slot::room_for(Operation::send);

}  // namespace

template <Operation operation>
inline void Requester::complete_quickly(const ibv_send_wr& request, std::uint32_t length) noexcept {
  set_success(queue_pair_.send_completions().hold_plainly(retire_settled()), request.wr_id,
              completion_for(operation), length, queue_pair_.number());
}

// Nothing is ahead of a quick request, so a fence has nothing to wait for.
inline Quickly Requester::send_quickly(const ibv_send_wr& request, ibv_wr_opcode opcode,
                                       std::span<const std::byte> local, bool is_inline,
                                       bool signals) noexcept {
  const auto length = static_cast<std::uint32_t>(local.size());
  if (length - 1 >= (is_inline ? run_.longest_inline : run_.longest) ||
      (signals && !queue_pair_.send_completions().holds_plainly())) [[unlikely]] {
    return Quickly::declined;
  }
  [[assume(length - 1 < quick_bytes)]];
  Header header{length, Operation::send, Header::heard_flags(queue_pair_.consumed()), 0};
  if (opcode == IBV_WR_SEND_WITH_IMM) header.flags |= Header::with_immediate;
  const std::uint32_t published = link_->published() + 1;
  link_->push_to_free_slot({header, request.imm_data}, 0, length,
                           [&](std::byte* to) { copy_small(to, local.data(), length); });
  if (published == run_.end || !link_->listening_after_push()) [[unlikely]] {
    return Quickly::unfinished;
  }
  if (signals) {
    count_run(published);
    complete_quickly<Operation::send>(request, length);
  }
  return Quickly::posted;
}

inline Quickly Requester::send_quickly(const ibv_send_wr& request) noexcept {
  const unsigned flags = request.send_flags;
  const std::byte* local = local_memory(flags, load_by_field(*request.sg_list), local_read);
  if (local == nullptr || (flags & IBV_SEND_SOLICITED) != 0) [[unlikely]] {
    return Quickly::declined;
  }
  return send_quickly(request, request.opcode, {local, request.sg_list->length},
                      (flags & IBV_SEND_INLINE) != 0, queue_.signals(flags));
}

/// Leaves a message that has been pushed, and may not have been heard, to the general way.
template <Operation operation>
[[gnu::noinline]] void Requester::finish_message(const ibv_send_wr& request) noexcept {
  news_ |= News::message;
  record_pushed<operation>(request, request.sg_list->length, true);
  follow_post();
}

inline void Requester::finish_send(const ibv_send_wr& request) noexcept {
  count_run(link_->published() - 1);
  run_ = {};
  finish_message<Operation::send>(request);
  // The look at the peer's progress misses the cache, so it comes after a message, not before one.
  if (idle() && (reached(receives_taken_, credit_.receives) || link_->free_slots() == 0)) settle();
}

inline void Requester::open_run() noexcept {
  if (run_.longest != 0 || !quick_way_open_ || !idle() || !link_->terms().advertises ||
      reached(receives_taken_, credit_.receives)) {
    return;
  }
  const std::uint32_t sends =
      std::min({queue_.room(), link_->free_slots(), credit_.receives - receives_taken_});
  if (sends == 0) return;
  const std::uint32_t longest = std::min({quick_bytes, longest_, credit_.floor});
  run_ = {.longest = longest,
          .longest_inline = std::min(longest, queue_.max_inline()),
          .counted = link_->published(),
          .end = link_->published() + sends};
}

/// Executes a request on the peer's memory, if that lies in the region that was accessed last.
template <Operation operation>
inline bool Requester::access_again(const ibv_send_wr& request, ibv_sge sge) noexcept {
  constexpr unsigned right = right_for(operation);
  std::byte* local = local_memory(request.send_flags, sge, local_right_for(operation));
  if (local == nullptr || !may_go_directly(right, sge.length)) [[unlikely]] {
    return false;
  }
  const Envelope envelope = envelope_of(request, operation, sge.length);
  const Link::Place place =
      link_->locate_again({envelope.rkey, envelope.address, sge.length, right});
  if (!place) [[unlikely]] {
    return false;
  }
  return access_whole<operation>(request, place, Contiguous(local), sge.length, true);
}

template <Operation operation>
inline bool Requester::access_quickly(const ibv_send_wr& request, std::uint32_t length) noexcept {
  const unsigned flags = request.send_flags;
  const ibv_sge sge{request.sg_list->addr, length, request.sg_list->lkey};
  if (!quick_way_open_ || run_.longest != 0 || !idle() || queue_.room() == 0) [[unlikely]] {
    return false;
  }
  [[assume(reliable_)]];
  // Reads and atomics are mostly awaited one by one. Writes mostly are not.
  const bool signals = __builtin_expect(queue_.signals(flags), !carries_payload(operation)) != 0;
  if (sge.length - 1 >= quick_bytes || (signals && !queue_pair_.send_completions().holds_plainly()))
      [[unlikely]] {
    return false;
  }
  if (!access_again<operation>(request, sge)) [[unlikely]] {
    return false;
  }
  queue_.settled = queue_.issued = ++queue_.posted;
  if (signals) complete_quickly<operation>(request, sge.length);
  return true;
}

inline bool Requester::notify_quickly(const ibv_send_wr& request) noexcept {
  constexpr Operation write = Operation::write;
  close_run();
  const unsigned flags = request.send_flags;
  const ibv_sge sge = load_by_field(*request.sg_list);
  const bool signals = queue_.signals(flags);
  if (!quick_way_open_ || !idle() || queue_.room() == 0 || link_->free_slots() == 0 ||
      reached(receives_taken_, credit_.receives) || !link_->terms().advertises ||
      (flags & IBV_SEND_SOLICITED) != 0 || sge.length > direct_chunk_bytes ||
      (signals && !queue_pair_.send_completions().holds_plainly())) [[unlikely]] {
    return false;
  }
  [[assume(reliable_)]];
  [[assume(sge.length > quick_bytes)]];
  if (!access_again<write>(request, sge)) [[unlikely]] {
    return false;
  }
  Envelope envelope = envelope_of(request, write, sge.length);
  envelope.header.flags |= Header::heard_flags(queue_pair_.consumed());
  link_->push_to_free_slot(envelope, sge.length, 0, [](std::byte* /*nothing*/) {});
  if (!link_->listening_after_push()) [[unlikely]] {
    finish_message<write>(request);
    return true;
  }
  ++receives_taken_;
  queue_.settled = queue_.issued = ++queue_.posted;
  if (signals) complete_quickly<write>(request, sge.length);
  return true;
}

[[gnu::flatten, gnu::noinline]] int QueuePair::post_lone_notice(ibv_send_wr* request,
                                                                ibv_send_wr** refused) noexcept {
  if (const GroupLock::Attempt owned(group_); owned && requester_->notify_quickly(*request))
      [[likely]] {
    return 0;
  }
  return post_send_chain(request, refused);
}

template <Operation operation, bool is_word>
[[gnu::flatten, gnu::noinline]] int QueuePair::post_lone_access(ibv_send_wr* request,
                                                                ibv_send_wr** refused) noexcept {
  if (const GroupLock::Attempt owned(group_); owned) [[likely]] {
    if (requester_->access_quickly<operation>(
            *request, is_word ? word_bytes : request->sg_list->length)) [[likely]] {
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

[[gnu::flatten, gnu::noinline]] int QueuePair::post_any_lone_send(ibv_send_wr* request,
                                                                  ibv_send_wr** refused) noexcept {
  const GroupLock::Guard guard(group_);
  requester_->open_run();
  const Quickly outcome = requester_->send_quickly(*request);
  if (outcome == Quickly::unfinished) requester_->finish_send(*request);
  return outcome == Quickly::declined ? requester_->post(request, refused, false) : 0;
}

/// For an inline send that asks for nothing but maybe a signal.
template <ibv_wr_opcode opcode, bool signals, bool is_word>
[[gnu::always_inline]] inline int QueuePair::post_in_run(ibv_send_wr* request,
                                                         ibv_send_wr** refused) noexcept {
  if (GroupLock::Attempt owned(group_); owned) [[likely]] {
    const std::span local(reinterpret_cast<const std::byte*>(request->sg_list->addr),
                          is_word ? word_bytes : request->sg_list->length);
    const Quickly outcome = requester_->send_quickly(*request, opcode, local, true, signals);
    if (outcome == Quickly::posted) [[likely]] {
      return 0;
    }
    if (outcome == Quickly::unfinished) {
      owned.pass_on();
      return finish_send(request);
    }
  }
  return post_any_lone_send(request, refused);
}

template <ibv_wr_opcode opcode>
[[gnu::flatten, gnu::noinline]] int QueuePair::post_lone_send(ibv_send_wr* request,
                                                              ibv_send_wr** refused) noexcept {
  const unsigned flags = request->send_flags | (signal_all_ ? unsigned{IBV_SEND_SIGNALED} : 0);
  if (flags == (IBV_SEND_INLINE | IBV_SEND_SIGNALED)) [[likely]] {
    return post_in_run<opcode, true>(request, refused);
  }
  if (flags == IBV_SEND_INLINE) return post_in_run<opcode, false>(request, refused);
  return post_any_lone_send(request, refused);
}

[[gnu::flatten]] int QueuePair::post_send(ibv_qp* native, ibv_send_wr* request,
                                          ibv_send_wr** refused) noexcept {
  QueuePair& self = of(native);
  if (request == nullptr) [[unlikely]] {
    return 0;
  }
  const volatile ibv_send_wr& by_field = *request;  // For the reason given at `load_by_field`.
  if (request->next != nullptr || by_field.num_sge != 1) [[unlikely]] {
    return self.post_send_chain(request, refused);
  }
  const ibv_wr_opcode opcode = by_field.opcode;
  // Most move one word, and knowing that spares them the tests of the length.
  if (request->sg_list->length == word_bytes) [[likely]] {
    if (opcode == IBV_WR_SEND) [[likely]] {
      if (request->send_flags != IBV_SEND_INLINE || self.signal_all_) [[unlikely]] {
        return self.post_lone_send<IBV_WR_SEND>(request, refused);
      }
      return self.post_in_run<IBV_WR_SEND, false, true>(request, refused);
    }
    if (opcode == IBV_WR_RDMA_WRITE)
      return self.post_lone_access<Operation::write, true>(request, refused);
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      return self.post_lone_access<Operation::fetch_add, true>(request, refused);
    }
    if (opcode == IBV_WR_RDMA_READ)
      return self.post_lone_access<Operation::read, true>(request, refused);
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
      return self.post_lone_access<Operation::compare_swap, true>(request, refused);
    }
  } else if (request->sg_list->length > quick_bytes) {
    return opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? self.post_lone_notice(request, refused)
                                                : self.post_send_chain(request, refused);
  }
  if (opcode == IBV_WR_SEND) return self.post_lone_send<IBV_WR_SEND>(request, refused);
  if (opcode == IBV_WR_SEND_WITH_IMM)
    return self.post_lone_send<IBV_WR_SEND_WITH_IMM>(request, refused);
  if (opcode == IBV_WR_RDMA_WRITE)
    return self.post_lone_access<Operation::write, false>(request, refused);
  if (opcode == IBV_WR_RDMA_READ)
    return self.post_lone_access<Operation::read, false>(request, refused);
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
