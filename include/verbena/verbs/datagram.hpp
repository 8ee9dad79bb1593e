#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

#include <verbena/verbs/completion.hpp>
#include <verbena/verbs/region.hpp>
#include <verbena/verbs/request.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

class ProtectionDomain;

/// A UD receive begins with this much room for a global route header, whether one came or not.
inline constexpr std::size_t grh_bytes = sizeof(ibv_grh);

/// A received datagram: a view of its buffer that knows where the header ends.
/// `UdQueuePair::address` turns it into the way back to its sender.
class Datagram {
 public:
  /// From a successful receive, and the whole buffer that was posted for it.
  Datagram(const Completion& completion, Slice<std::byte> buffer)
      : completion_(completion),
        header_(buffer.slice(0, grh_bytes)),
        payload_(buffer.slice(grh_bytes, completion.bytes() - grh_bytes)) {}

  Slice<std::byte> payload() const noexcept { return payload_; }
  Slice<std::byte> header() const noexcept { return header_; }
  std::uint32_t source_qp_number() const noexcept { return completion_.native().src_qp; }
  const Completion& completion() const noexcept { return completion_; }

 private:
  Completion completion_;
  Slice<std::byte> header_;
  Slice<std::byte> payload_;
};

/// Receive buffers for datagrams, each with room for the header before a payload that is aligned
/// to a cache line. A `Queue` is a UD queue pair, or the shared receive queue that it uses.
///
///     inbox.post_all(qp);
///     const Datagram datagram = inbox.datagram(cq.wait_one());
///     use(datagram.payload());
///     inbox.repost(datagram, qp).check();
///
/// Thread safety: any call from any thread.
class DatagramInbox {
 public:
  /// Its receives have the ids from `first_id` up.
  DatagramInbox(const ProtectionDomain& pd, std::uint32_t slots, std::uint32_t max_payload_bytes,
                std::uint64_t first_id = 0);

  /// Posts every slot. Call it once.
  template <class Queue>
  void post_all(const Queue& queue) const {
    for (std::uint32_t slot = 0; slot < slots_; ++slot) post(first_id_ + slot, queue).check();
  }

  bool owns(const Completion& completion) const noexcept {
    return completion.id() - first_id_ < slots_;
  }

  /// Throws if the receive failed, or is not one of this inbox's.
  Datagram datagram(const Completion& completion) const {
    if (!completion.ok() || !owns(completion) || !completion.is_receive()) [[unlikely]] {
      refuse(completion);
    }
    return {completion, buffer(completion.id())};
  }

  /// Gives the datagram's slot back to the device.
  template <class Queue>
  PostResult<ibv_recv_wr> repost(const Datagram& datagram, const Queue& queue) const {
    return post(datagram.completion().id(), queue);
  }

 private:
  static constexpr std::size_t cache_line = 64;

  Slice<std::byte> buffer(std::uint64_t id) const {
    const std::size_t payload = (id - first_id_) * stride_ + cache_line;
    return Slice<std::byte>(memory_.raw()).slice(payload - grh_bytes, grh_bytes + payload_bytes_);
  }

  template <class Queue>
  PostResult<ibv_recv_wr> post(std::uint64_t id, const Queue& queue) const {
    return ReceiveRequest<>().receive(buffer(id)).id(id).post_on(queue);
  }

  [[noreturn]] static void refuse(const Completion& completion);

  std::uint64_t first_id_;
  std::uint32_t slots_;
  std::uint32_t payload_bytes_;
  std::size_t stride_;
  Buffer<std::byte> memory_;
};

}  // namespace verbena
