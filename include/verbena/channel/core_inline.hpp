#pragma once

#include <endian.h>

#include <verbena/channel/core.hpp>

/// The post path. It patches a prebuilt request and calls the device: no allocation, lock, clock or
/// system call. Whatever is unusual leaves by one branch.
namespace verbena::detail {

inline void ChannelCore::describe(ibv_send_wr& request, Operation operation, RemoteBytes remote,
                                  const SendOptions& options, bool may_inline) const noexcept {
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

template <Operation Op>
inline Sequence ChannelCore::post(Slices local, RemoteBytes remote, SendOptions options,
                                  Deadline deadline) {
  const RawSlice slice = local.front();
  if (!is_simple(local) || (Op != Operation::send && slice.bytes > remote.size())) [[unlikely]] {
    return post_any(Op, local, remote, options, deadline);
  }
  if (sends.posted >= sends.limit) [[unlikely]] {
    make_room(Op, 1, deadline);
  }
  sge_ = {slice.address, static_cast<std::uint32_t>(slice.bytes), slice.region->lkey};
  describe(request_, Op, remote, options, slice.bytes <= max_inline_bytes_);
  const Sequence sequence = number(request_, Op, options.signal);
  count(counters_, Op, slice.bytes);
  if (Op == Operation::write && options.immediate) ++notifying_writes_;
  ring(request_);
  return sequence;
}

inline Sequence ChannelCore::post_receive(MutableSlices into, Deadline deadline) {
  const RawSlice slice = into.front();
  if (!is_simple(into)) [[unlikely]] {
    return post_any_receive(into, deadline);
  }
  if (receives.posted >= receives.limit) [[unlikely]] {
    make_room(Operation::receive, 1, deadline);
  }
  const Sequence sequence = ++receives.posted;
  sge_ = {slice.address, static_cast<std::uint32_t>(slice.bytes), slice.region->lkey};
  receive_request_.wr_id = RequestId::make(id_base_, sequence, Operation::receive);
  arrival(sequence).vacate();
  ring(receive_request_);
  return sequence;
}

inline void ChannelCore::complete(const ibv_wc& completion) noexcept {
  const RequestId id{completion.wr_id};
  if (completion.status == IBV_WC_SUCCESS && id.operation() == Operation::receive &&
      completion.byte_len != 0) [[likely]] {
    record_arrival(completion);
  } else if (completion.status == IBV_WC_SUCCESS && id.operation() != Operation::receive) {
    sends.completed = id.sequence(sends.completed);
    sends.limit = sends.completed + sends.depth;
    ++counters_.completions;
  } else {
    complete_unusual(completion);
  }
  if (needs_attention_) [[unlikely]] {
    attend(id);
  }
}

inline void ChannelCore::record_arrival(const ibv_wc& completion) noexcept {
  arrival(++receives.completed).value = {completion.byte_len, completion.imm_data,
                                         completion.wc_flags, completion.opcode};
  ++receives.limit;
  counters_.bytes_received += completion.byte_len;
}

}  // namespace verbena::detail
