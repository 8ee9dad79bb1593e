#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>

#include <verbena/verbs/post_result.hpp>
#include <verbena/verbs/qp_type.hpp>
#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

/// Combine with `|`.
enum class SendFlags : unsigned {
  none = 0,
  /// Reports a completion on success too. A queue's slots are freed only by polling one.
  signaled = IBV_SEND_SIGNALED,
  /// The post copies the data, up to the queue pair's `max_inline_data`. Dropped where it cannot
  /// apply: on reads and atomics, with `fence`, and for memory that the CPU cannot read.
  inline_data = IBV_SEND_INLINE,
  /// Wakes a receiver that armed its queue with `Wake::on_solicited`.
  solicited = IBV_SEND_SOLICITED,
  /// Starts only once earlier reads and atomics have completed.
  fence = IBV_SEND_FENCE,
};

constexpr SendFlags operator|(SendFlags a, SendFlags b) noexcept {
  return static_cast<SendFlags>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

namespace detail {

[[noreturn]] void throw_too_many_slices(std::size_t count, std::size_t limit);

/// Inline data is copied by the post, which is too early for a fenced request.
constexpr unsigned native_flags(SendFlags flags) noexcept {
  const auto bits = static_cast<unsigned>(flags);
  return (bits & IBV_SEND_FENCE) != 0 ? bits & ~unsigned{IBV_SEND_INLINE} : bits;
}

inline void check_fits(const char* operation, const Slices& local, RemoteBytes remote) {
  if (local.size_bytes() > remote.size()) [[unlikely]] {
    throw_remote_too_short(operation, local.size_bytes(), remote.size());
  }
}

struct FilledSges {
  std::size_t count = 0;
  bool cpu_readable = true;
};

/// Leaves out empty slices, as some devices take a length of zero for 2 GiB.
inline FilledSges fill_sges(ibv_sge* sges, const Slices& slices) noexcept {
  FilledSges filled;
  for (const RawSlice& slice : slices) {
    if (slice.bytes == 0) continue;
    sges[filled.count++] = slice.sge();
    filled.cpu_readable &= slice.region->cpu_readable;
  }
  return filled;
}

/// What send and receive requests share. The native request points into this object, and chains
/// point at it, so it neither copies nor moves.
template <class Derived, class Native, std::size_t MaxSges>
class Request {
 public:
  /// Comes back in the completion.
  Derived& id(std::uint64_t id) noexcept {
    wr_.wr_id = id;
    return self();
  }

  /// Ends the chain here.
  Derived& unchain() noexcept {
    wr_.next = nullptr;
    return self();
  }

  Native& native() noexcept { return wr_; }
  const Native& native() const noexcept { return wr_; }

 private:
  friend Derived;

  Request() noexcept { wr_.sg_list = sges_.data(); }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  Derived& self() noexcept { return static_cast<Derived&>(*this); }

  /// Returns whether the CPU can read it all.
  bool set_memory(const Slices& slices) {
    if (slices.size() > MaxSges) [[unlikely]]
      throw_too_many_slices(slices.size(), MaxSges);
    const FilledSges filled = fill_sges(sges_.data(), slices);
    wr_.num_sge = static_cast<int>(filled.count);
    return filled.cpu_readable;
  }

  Native wr_{};
  std::array<ibv_sge, MaxSges> sges_;
};

}  // namespace detail

/// A reusable request for the send queue of a `QueuePair<Type>`, with room for `MaxSges` slices.
/// Set it up once, change what differs, and post it as often as you like:
///
///     RcRequest<> request;
///     request.write(buffer, theirs).id(7).post_on(qp).check();
///
/// It starts as a signaled send of no bytes. Setting an operation keeps the id, flags and chain.
/// It throws, changing nothing, if there are too many slices or the remote span is too short.
/// Immediates are given in host byte order.
template <QpType Type, std::size_t MaxSges = 1>
  requires(is_initiator(Type) && Type != QpType::dc_initiator && Type != QpType::driver)
class SendRequest : public detail::Request<SendRequest<Type, MaxSges>, ibv_send_wr, MaxSges> {
 public:
  SendRequest() noexcept { set_operation(IBV_WR_SEND, true); }

  SendRequest& send(Slices from) { return set_operation(IBV_WR_SEND, this->set_memory(from)); }

  SendRequest& send(Slices from, std::uint32_t immediate)
    requires(can_send_immediate(Type))
  {
    set_operation(IBV_WR_SEND_WITH_IMM, this->set_memory(from));
    wr_.imm_data = htobe32(immediate);
    return *this;
  }

  /// Also invalidates the peer's type 2 window with this key, before its receive completes.
  SendRequest& send_and_invalidate(Slices from, std::uint32_t rkey)
    requires(can_bind_window(Type))
  {
    set_operation(IBV_WR_SEND_WITH_INV, this->set_memory(from));
    wr_.invalidate_rkey = rkey;
    return *this;
  }

  /// To the front of `to`.
  SendRequest& write(Slices from, RemoteBytes to)
    requires(can_write(Type))
  {
    return set_operation(IBV_WR_RDMA_WRITE, set_transfer("write", from, to));
  }

  /// Also consumes one of the peer's receives, whose completion carries the immediate.
  SendRequest& write(Slices from, RemoteBytes to, std::uint32_t immediate)
    requires(can_write(Type))
  {
    set_operation(IBV_WR_RDMA_WRITE_WITH_IMM, set_transfer("write", from, to));
    wr_.imm_data = htobe32(immediate);
    return *this;
  }

  /// Fills `into` from the front of `from`.
  SendRequest& read(MutableSlices into, RemoteBytes from)
    requires(can_read(Type))
  {
    set_transfer("read", into, from);
    return set_operation(IBV_WR_RDMA_READ, false);
  }

  /// On the first word of `target`. Its previous value lands in the first word of `old`.
  SendRequest& compare_swap(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                            std::uint64_t expected, std::uint64_t desired)
    requires(can_read(Type))
  {
    return set_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, old.slice(0, 1), target[0], expected, desired);
  }

  SendRequest& fetch_add(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                         std::uint64_t addend)
    requires(can_read(Type))
  {
    return set_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, old.slice(0, 1), target[0], addend, 0);
  }

  /// Where a datagram goes. Posting one without a destination gives `EDESTADDRREQ`.
  SendRequest& to(const AddressHandle& destination) noexcept
    requires(Type == QpType::ud)
  {
    wr_.wr.ud = {destination.native(), destination.qp_number(), destination.key()};
    return *this;
  }
  void to(const AddressHandle&&) = delete;

  /// The peer's shared receive queue. Writes, reads and atomics need one too, for its domain.
  SendRequest& to_srq(std::uint32_t number) noexcept
    requires(Type == QpType::xrc_initiator)
  {
    wr_.qp_type.xrc.remote_srqn = number;
    return *this;
  }

  /// Replaces the flags.
  SendRequest& flags(SendFlags flags) noexcept {
    flags_ = detail::native_flags(flags);
    wr_.send_flags = flags_ & allowed_flags_;
    return *this;
  }

  /// Makes `next` follow this request in the same post, and returns this one.
  template <std::size_t Sges>
  SendRequest& chain(SendRequest<Type, Sges>& next) noexcept {
    wr_.next = &next.native();
    return *this;
  }

  PostResult<ibv_send_wr> post_on(const QueuePair<Type>& qp) noexcept {
    if constexpr (Type == QpType::ud) {
      // Drivers follow the pointer unchecked.
      for (const ibv_send_wr* each = &wr_; each != nullptr; each = each->next) {
        if (each->wr.ud.ah == nullptr) [[unlikely]]
          return {EDESTADDRREQ, &wr_};
      }
    }
    return qp.post(wr_);
  }

 private:
  using detail::Request<SendRequest, ibv_send_wr, MaxSges>::wr_;

  SendRequest& set_operation(ibv_wr_opcode opcode, bool may_inline) noexcept {
    wr_.opcode = opcode;
    allowed_flags_ = may_inline ? ~0U : ~unsigned{IBV_SEND_INLINE};
    wr_.send_flags = flags_ & allowed_flags_;
    return *this;
  }

  bool set_transfer(const char* operation, const Slices& local, RemoteBytes remote) {
    detail::check_fits(operation, local, remote);
    const bool cpu_readable = this->set_memory(local);
    wr_.wr.rdma = {remote.address(), remote.rkey()};
    return cpu_readable;
  }

  SendRequest& set_atomic(ibv_wr_opcode opcode, MutableSlices old, RemoteBytes target,
                          std::uint64_t compare_add, std::uint64_t swap) {
    this->set_memory(old);
    wr_.wr.atomic = {target.address(), compare_add, swap, target.rkey()};
    return set_operation(opcode, false);
  }

  unsigned flags_ = IBV_SEND_SIGNALED;
  unsigned allowed_flags_ = ~0U;
};

template <std::size_t MaxSges = 1>
using RcRequest = SendRequest<QpType::rc, MaxSges>;
template <std::size_t MaxSges = 1>
using UcRequest = SendRequest<QpType::uc, MaxSges>;
template <std::size_t MaxSges = 1>
using UdRequest = SendRequest<QpType::ud, MaxSges>;

/// A reusable receive, with room for `MaxSges` slices. It starts with no memory, which is enough
/// for an empty message or a write with an immediate.
template <std::size_t MaxSges = 1>
class ReceiveRequest : public detail::Request<ReceiveRequest<MaxSges>, ibv_recv_wr, MaxSges> {
 public:
  ReceiveRequest() noexcept = default;

  ReceiveRequest& receive(MutableSlices into) {
    this->set_memory(into);
    return *this;
  }

  /// Makes `next` follow this request in the same post, and returns this one.
  template <std::size_t Sges>
  ReceiveRequest& chain(ReceiveRequest<Sges>& next) noexcept {
    this->wr_.next = &next.native();
    return *this;
  }

  /// On a queue pair or a shared receive queue.
  template <class Queue>
    requires Queue::has_receive_queue
  PostResult<ibv_recv_wr> post_on(const Queue& queue) noexcept {
    return queue.post(this->wr_);
  }
};

}  // namespace verbena
