#pragma once

#include <endian.h>

#include <verbena/channel/core.hpp>

/// The post path. It patches a prebuilt request and calls the device: no allocation, lock, clock or
/// system call. Whatever is unusual leaves by one branch.
namespace verbena::detail {

// Arguments for a cold call, copied field by field. Handing over the objects themselves would make
// the compiler build them in memory on the hot path too.

[[gnu::always_inline]] inline Slices rebuilt(const Slices& slices) noexcept {
  if (slices.size() > 1) return slices;
  const RawSlice& only = slices.front();
  return Slice<const std::byte>(RawSlice{only.address, only.bytes, only.region});
}
[[gnu::always_inline]] inline RemoteBytes rebuilt(const RemoteBytes& span) noexcept {
  return {span.address(), span.size(), span.rkey()};
}
[[gnu::always_inline]] inline SendOptions rebuilt(const SendOptions& options) noexcept {
  SendOptions copy{
      .fence = options.fence, .solicited = options.solicited, .signal = options.signal};
  if (options.immediate) copy.immediate.emplace(std::uint32_t{*options.immediate});
  return copy;
}

inline void ChannelCore::describe(ibv_send_wr& request, Operation operation,
                                  const RemoteBytes& remote, const SendOptions& options,
                                  bool may_inline) const noexcept {
  if (operation == Operation::read) {
    request.opcode = IBV_WR_RDMA_READ;
  } else if (options.immediate) {
    request.opcode =
        operation == Operation::send ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
    request.imm_data = htobe32(*options.immediate);
  } else {
    request.opcode = operation == Operation::send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
  }
  if (operation != Operation::send) {
    request.wr.rdma.remote_addr = remote.address();
    request.wr.rdma.rkey = remote.rkey();
  }

  unsigned flags = options.solicited ? unsigned{IBV_SEND_SOLICITED} : 0;
  if (options.fence) {
    flags |= IBV_SEND_FENCE;  // Inline data would be copied now, ahead of the fence.
  } else if (may_inline && operation != Operation::read) {
    flags |= IBV_SEND_INLINE;
  }
  request.send_flags = flags;
}

inline void ChannelCore::describe_atomic(ibv_send_wr& request, ibv_wr_opcode opcode,
                                         RemoteBytes target, std::uint64_t compare_add,
                                         std::uint64_t swap, ReadOptions options) noexcept {
  request.opcode = opcode;
  request.send_flags = options.fence ? unsigned{IBV_SEND_FENCE} : 0;
  request.wr.atomic = {target.address(), compare_add, swap, target.rkey()};
}

inline Sequence ChannelCore::number(ibv_send_wr& request, Operation operation,
                                    bool signal) noexcept {
  const Sequence sequence = ++sends.posted;
  request.wr_id = RequestId::make(id_base_, sequence, operation);
  if (signal || sequence >= signal_due_) {
    request.send_flags |= IBV_SEND_SIGNALED;
    signal_due_ = sequence + signal_interval_;
  }
  return sequence;
}

inline void ChannelCore::ring(ibv_send_wr& chain) {
  ibv_send_wr* rejected;
  if (const int error = ibv_post_send(native_, &chain, &rejected); error != 0) [[unlikely]] {
    refuse_post(rejected->wr_id, error);
  }
}

inline void ChannelCore::ring(ibv_recv_wr& chain) {
  ibv_recv_wr* rejected;
  if (const int error = ibv_post_recv(native_, &chain, &rejected); error != 0) [[unlikely]] {
    refuse_post(rejected->wr_id, error);
  }
}

inline void ChannelCore::count(ChannelCounters& counters, Operation operation,
                               std::size_t bytes) noexcept {
  if (operation == Operation::send) {
    ++counters.sends;
    counters.bytes_sent += bytes;
  } else if (operation == Operation::write) {
    ++counters.writes;
    counters.bytes_written += bytes;
  } else if (operation == Operation::read) {
    ++counters.reads;
    counters.bytes_read += bytes;
  } else {
    ++counters.atomics;
  }
}

inline Sequence ChannelCore::post_alone(ibv_send_wr& request, Operation operation,
                                        std::size_t bytes, const SendOptions& options) {
  const Sequence sequence = number(request, operation, options.signal);
  count(counters_, operation, bytes);
  if (operation == Operation::write && options.immediate) ++notifying_writes_;
  ring(request);
  return sequence;
}

template <Operation Op>
inline Sequence ChannelCore::post(const Slices& local, const RemoteBytes& remote,
                                  const SendOptions& options, Deadline deadline) {
  const RawSlice& slice = local.front();
  if (!is_simple(local) || (Op != Operation::send && slice.bytes > remote.size())) [[unlikely]] {
    return post_any(Op, rebuilt(local), rebuilt(remote), rebuilt(options), deadline);
  }
  if (sends.posted >= sends.limit) [[unlikely]] {
    make_room(Op, 1, deadline);
  }
  sge_ = {slice.address, static_cast<std::uint32_t>(slice.bytes), slice.region->lkey};
  describe(request_, Op, remote, options, slice.bytes <= max_inline_bytes_);
  return post_alone(request_, Op, slice.bytes, options);
}

inline ChannelCore::PostedReceive ChannelCore::post_receive(const MutableSlices& into,
                                                            Deadline deadline) {
  Sequence sequence = 0;
  if (is_simple(into)) [[likely]] {
    if (receives.posted >= receives.limit) [[unlikely]] {
      make_room(Operation::receive, 1, deadline);
    }
    const RawSlice& slice = into.front();
    sequence = ++receives.posted;
    sge_ = {slice.address, static_cast<std::uint32_t>(slice.bytes), slice.region->lkey};
    receive_request_.wr_id = RequestId::make(id_base_, sequence, Operation::receive);
    ring(receive_request_);
  } else {
    sequence = post_any_receive(rebuilt(into), deadline);
  }
  ResultSlot<Arrival>& result = arrival(sequence);
  result.vacate();  // Only a later poll can fill it.
  return {sequence, &result};
}

inline ChannelCore::AtomicSlot& ChannelCore::post_atomic(ibv_wr_opcode opcode,
                                                         const RemoteSpan<std::uint64_t>& target,
                                                         std::uint64_t compare_add,
                                                         std::uint64_t swap, ReadOptions options,
                                                         Deadline deadline) {
  if (target.empty() || target.address() % sizeof(std::uint64_t) != 0 || atomics_.empty() ||
      sends.posted >= sends.limit) [[unlikely]] {
    prepare_atomic({target.address(), target.size(), target.rkey()}, deadline);
  }
  AtomicSlot& result = atomics_.data()[atomic_turn_++ & (atomics_.size() - 1)];
  result.vacate();
  sge_ = {reinterpret_cast<std::uintptr_t>(&result.value), sizeof result.value,
          atomics_.raw().region->lkey};
  describe_atomic(request_, opcode, target, compare_add, swap, options);
  number(request_, Operation::atomic, options.signal);
  count(counters_, Operation::atomic, sizeof result.value);
  ring(request_);
  return result;
}

inline void ChannelCore::await_newest(Operation operation, Sequence sequence, Deadline deadline) {
  // The request may be complete already, and then one poll saves setting up a wait.
  if (!poll_for(operation, sequence)) [[unlikely]] {
    finish(operation, sequence, deadline);
  }
  queue_of(operation).awaited = sequence;
}

inline bool ChannelCore::poll_for(Operation operation, Sequence sequence) {
  const bool is_receive = operation == Operation::receive;
  ibv_wc completion;
  if (ibv_poll_cq(cq_, 1, &completion) <= 0) return false;
  if (completion.wr_id != RequestId::make(id_base_, sequence, operation) ||
      completion.status != IBV_WC_SUCCESS || (is_receive && completion.byte_len == 0) ||
      needs_attention_) [[unlikely]] {
    reactor_->dispatch(completion);
    return false;
  }
  is_receive ? record_arrival(sequence, completion) : record_sent(sequence);
  ++reactor_->batches_;
  return true;
}

inline void ChannelCore::record_sent(Sequence sequence) noexcept {
  sends.completed = sequence;
  sends.limit = sequence + sends.depth;
  ++counters_.completions;
}

inline void ChannelCore::complete(const ibv_wc& completion) noexcept {
  const RequestId id{completion.wr_id};
  if (is_usual_arrival(completion)) [[likely]] {
    record_arrival(receives.completed + 1, completion);
  } else if (completion.status == IBV_WC_SUCCESS && id.operation() != Operation::receive) {
    record_sent(id.sequence(sends.completed));
  } else {
    complete_unusual(completion);
  }
  if (needs_attention_) [[unlikely]] {
    attend(id);
  }
}

inline void ChannelCore::record_arrival(Sequence sequence, const ibv_wc& completion) noexcept {
  receives.completed = sequence;
  arrival(sequence).value = Arrival::of(completion);
  ++receives.limit;
  counters_.bytes_received += completion.byte_len;
}

}  // namespace verbena::detail
