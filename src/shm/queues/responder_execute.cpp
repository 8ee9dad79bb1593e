// Executes any slot, with every check and every way to fail.

#include <cstring>

#include "shm/queues/operations.hpp"
#include "shm/queues/queue_pair.hpp"
#include "shm/queues/responder.hpp"

namespace verbena::shm {

Responder::Outcome Responder::execute(Slot& slot, Header header) noexcept {
  const Context& context = queue_pair_.owner();
  const Packet packet = unpack(slot, header);
  Target target = own_target_;
  if (XrcDomain* xrc = queue_pair_.xrc_domain()) {
    const auto named = xrc->queues.find(header.srq);
    if (named == xrc->queues.end()) {
      context.explain("a request names an SRQ that the XRC domain does not have");
      return reject(IBV_WC_REM_INV_REQ_ERR);
    }
    SharedReceiveQueue& shared = *named->second;
    target = {&shared.receives(), shared.completions(), &shared, shared.domain(), shared.domain()};
  }

  // An unreliable requester may have given up in the middle of the previous message.
  if (packet.offset == 0) dropping_ = false;
  Outcome outcome = Outcome::consumed;
  if (dropping_) {
    outcome = Outcome::stopped;
  } else if (header.operation == Operation::send) {
    outcome = receive_send(packet, target);
  } else if (header.operation == Operation::datagram) {
    outcome = receive_datagram(packet, target);
  } else if (header.operation == Operation::malformed) {
    context.explain("a message of {} bytes needs both ends to have one path MTU", header.length);
    outcome = reject(IBV_WC_REM_INV_REQ_ERR);
  } else {
    outcome = access_memory(packet, target);
  }
  // A probe has no bytes, and must not keep an idle peer awake.
  if (outcome == Outcome::consumed && header.length != 0 && target.completions != nullptr) {
    target.completions->note_served();
  }

  if (!reliable_ && outcome != Outcome::consumed && running_) {
    if (outcome == Outcome::starved) context.explain("a message found no receive, and is lost");
    dropping_ = true;
    outcome = Outcome::consumed;
  }
  if (packet.is_last()) dropping_ = false;
  starved_ = outcome == Outcome::starved;
  was_starved_ |= starved_;
  if (target.shared != nullptr) {
    if (starved_) target.shared->await_receive(queue_pair_);
    if (inbox_.progress.starved.load(std::memory_order_relaxed) != starved_) {
      inbox_.progress.consumed = position_;  // Or the requester would blame an earlier send.
      inbox_.progress.starved = starved_;
      call_requester();
    }
  }
  return outcome;
}

Responder::Outcome Responder::receive_send(const Packet& packet, const Target& target) noexcept {
  Scattered local;
  if (const Outcome outcome = take_receive(target); outcome != Outcome::consumed) return outcome;
  if (claim_receive(packet.header.length, local) != Outcome::consumed) return Outcome::stopped;
  local.scatter(packet.offset, packet.payload, packet.bytes);
  if (!packet.is_last()) return Outcome::consumed;

  if ((packet.header.flags & Header::with_invalidate) == 0) {
    succeed(packet);
  } else {
    const std::uint32_t key = packet.slot.immediate;
    if (queue_pair_.owner().attempt("a send with invalidate",
                                    [&] { keys_.invalidate(key, target.domain); }) != 0) {
      return fail_receive(IBV_WC_MW_BIND_ERR, IBV_WC_REM_INV_REQ_ERR);
    }
    ibv_wc& completion = succeed(packet);
    completion.wc_flags = IBV_WC_WITH_INV;
    completion.invalidated_rkey = key;
  }
  return Outcome::consumed;
}

Responder::Outcome Responder::receive_datagram(const Packet& packet,
                                               const Target& target) noexcept {
  const Context& context = queue_pair_.owner();
  DatagramHeader prefix{};
  std::memcpy(&prefix, packet.payload, sizeof prefix);
  if (const std::uint32_t qkey = queue_pair_.attributes().qkey; prefix.qkey != qkey) {
    context.explain("a datagram has Q_Key {:#x}, not {:#x}, and is lost", prefix.qkey, qkey);
    return Outcome::consumed;
  }

  // The payload starts after room for a GRH, whether or not there is one.
  constexpr std::uint32_t grh_bytes = sizeof(ibv_grh);
  Scattered local;
  if (const Outcome outcome = take_receive(target); outcome != Outcome::consumed) return outcome;
  if (claim_receive(grh_bytes + packet.header.length, local) != Outcome::consumed) {
    return Outcome::stopped;
  }
  if (prefix.has_grh) local.scatter(0, packet.payload, grh_bytes);
  local.scatter(grh_bytes, packet.payload + sizeof prefix, packet.header.length);

  ibv_wc& completion = succeed(packet);
  completion.byte_len += grh_bytes;
  completion.src_qp = prefix.source;
  completion.slid = context.device.port_attributes().lid;
  completion.sl = prefix.service_level;
  if (prefix.has_grh) completion.wc_flags |= IBV_WC_GRH;
  return Outcome::consumed;
}

Responder::Outcome Responder::access_memory(const Packet& packet, const Target& target) noexcept {
  const Context& context = queue_pair_.owner();
  const Operation operation = packet.header.operation;
  const unsigned right = right_for(operation);
  const std::uint32_t length = packet.header.length;
  if ((inbox_.terms.rights.load(std::memory_order_relaxed) & right) == 0) {
    context.explain("qp_access_flags or max_dest_rd_atomic of queue pair {:#x} allow no {}",
                    number_, name_of(operation));
    return reject(IBV_WC_REM_INV_REQ_ERR);
  }

  const Claim claim{packet.slot.rkey, packet.slot.address + packet.offset, length - packet.offset,
                    right};
  const Claimant claimant{target.domain, number_};
  const Permit permit = check(queue_pair_.directory, claim, claimant);
  std::byte* memory = permit ? permit.memory() : nullptr;
  if (right == remote_atomic &&
      (claim.address | reinterpret_cast<std::uintptr_t>(memory)) % length != 0) {
    context.explain("an atomic of {} bytes at {:#x} is not aligned", length, claim.address);
    return reject(IBV_WC_REM_INV_REQ_ERR);
  }
  if (!permit && claim.bytes != 0) {
    queue_pair_.explain(claim, claimant, name_of(operation));
    return reject(IBV_WC_REM_ACCESS_ERR);
  }

  if (operation == Operation::write) {
    const bool notifies = packet.is_last() && (packet.header.flags & Header::with_immediate) != 0;
    if (notifies && take_receive(target) == Outcome::starved) return Outcome::starved;
    if (permit) {
      const OnBehalfOfPeer unordered;
      copy_last_byte_last(memory, packet.payload, packet.bytes, copy);
    }
    if (notifies) succeed(packet).opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  } else if (operation == Operation::read) {
    const OnBehalfOfPeer unordered;
    if (permit) to_staging_(packet.payload, memory, packet.bytes, Copier::Lines::cold);
  } else {
    // The answer takes the place of the operands.
    const auto answer = [&](auto operands, auto apply_them) {
      std::memcpy(&operands, packet.payload, sizeof operands);
      const OnBehalfOfPeer unordered;
      const auto old = apply_them(operands);
      std::memcpy(packet.payload, &old, sizeof old);
    };
    if (operation == Operation::wide_atomic) {
      const std::lock_guard lock(queue_pair_.node().among_wide_atomics);
      answer(abi::WideAtomic{}, [&](const auto& wide) { return apply(wide, memory, length); });
    } else {
      answer(Operands{}, [&](Operands operands) { return apply(operation, operands, memory); });
    }
  }
  return Outcome::consumed;
}

Responder::Outcome Responder::take_receive(const Target& target) noexcept {
  if (taken_) return Outcome::consumed;
  if (target.receives->empty()) return Outcome::starved;
  ReceiveQueue& receives = *target.receives;
  taken_.emplace(target, receives.at(receives.taken()).id, receives.sges(receives.taken()));
  receives.pop(1);
  if (target.shared != nullptr) target.shared->check_limit();
  return Outcome::consumed;
}

Responder::Outcome Responder::claim_receive(std::uint32_t length, Scattered& local) noexcept {
  const std::span sges(taken_->sges.data(), taken_->count);
  if (const std::uint64_t room = total_bytes(sges); room < length) {
    queue_pair_.owner().explain("a message of {} bytes met a receive of {}", length, room);
    return fail_receive(IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR);
  }
  const Claimant claimant{taken_->target.receive_domain, number_};
  if (const auto refused =
          local.claim(queue_pair_.directory, claimant, sges, length, local_write)) {
    queue_pair_.explain(*refused, claimant, "receive");
    return fail_receive(IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
  }
  return Outcome::consumed;
}

ibv_wc& Responder::complete_taken(bool urgent) noexcept {
  const Target target = taken_->target;
  taken_.reset();
  return target.completions->add(target.receives->retirement(1), urgent);
}

ibv_wc& Responder::succeed(const Packet& packet) noexcept {
  const std::uint64_t id = taken_->id;
  ibv_wc& completion = complete_taken(packet.is_solicited());
  if (inbox_.terms.wants_times) {
    if (std::exchange(was_starved_, false)) resumed_at_ = Clock::now();
    own_target_.completions->backdate(
        std::max(resumed_at_, inbox_.arrived_at[position_ % Inbox::slot_count]));
  }
  describe(completion, packet.header, packet.slot, id);
  return completion;
}

void Responder::fail_taken(ibv_wc_status status) noexcept {
  const ibv_wc failure{.wr_id = taken_->id, .status = status, .qp_num = number_};
  complete_taken(true) = failure;
}

Responder::Outcome Responder::fail_receive(ibv_wc_status here, ibv_wc_status there) noexcept {
  fail_taken(here);
  // One sender's oversized datagram must not end a queue pair that others use.
  if (here == IBV_WC_LOC_LEN_ERR && inbox_.terms.type == IBV_QPT_UD) return Outcome::stopped;
  return stop(there);
}

/// Refuses a request that no receive accounts for. An unreliable transport just drops it.
Responder::Outcome Responder::reject(ibv_wc_status there) noexcept {
  if (!reliable_) return Outcome::stopped;
  queue_pair_.raise(there == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
                                                   : IBV_EVENT_QP_REQ_ERR);
  return stop(there);
}

Responder::Outcome Responder::stop(ibv_wc_status there) noexcept {
  running_ = false;
  inbox_.progress.consumed = position_;
  inbox_.terms.fault = there;
  queue_pair_.enter_error();
  return Outcome::stopped;
}

}  // namespace verbena::shm
