#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "abi/long_inline.hpp"
#include "abi/wide_atomic.hpp"
#include "shm/fabric/key_table.hpp"
#include "shm/fabric/link.hpp"
#include "shm/fabric/service.hpp"
#include "shm/objects/domain.hpp"
#include "shm/queues/atomics.hpp"

namespace verbena::shm {

/// What it takes to complete a request.
struct Request {
  std::uint64_t id;
  std::uint32_t length;
  std::uint32_t first_slot;  ///< Its slots in the peer's inbox, if any.
  std::uint32_t end_slot;
  std::uint32_t receive;  ///< Which of the peer's receives it takes.
  std::uint8_t opcode;    ///< An `ibv_wc_opcode`.
  bool signaled;
  bool takes_receive;
  bool expects_answer;
  /// Nothing but a missing or short receive can fail it now, and the peer's adverts show those.
  bool predictable;
};

struct Destination {
  ibv_ah_attr path;
  std::uint32_t queue_pair;
  std::uint32_t qkey;
};

struct Invalidation {
  std::uint32_t key;
};

/// What it takes to start a request that could not start during its post.
struct Work {
  Envelope envelope;
  bool fenced = false;
  bool is_inline = false;
  bool too_long = false;
  Clock::time_point not_before;
  std::variant<std::monostate, Operands, abi::WideAtomic, Destination, Binding, Invalidation>
      detail;
  /// Both keep their capacity from one use of the entry to the next, unless the data was long.
  std::vector<ibv_sge> sges;
  std::vector<std::byte> inline_data;
};

/// The envelope of a send, write, read or atomic. An XRC initiator adds the SRQ.
[[gnu::always_inline]] inline Envelope envelope_of(const ibv_send_wr& request, Operation operation,
                                                   std::uint32_t length) noexcept {
  Envelope envelope{.header = {length, operation, 0, 0}, .immediate = request.imm_data};
  if (request.opcode == IBV_WR_SEND_WITH_IMM || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    envelope.header.flags = Header::with_immediate;
  }
  if ((request.send_flags & IBV_SEND_SOLICITED) != 0) envelope.header.flags |= Header::solicited;
  if (operation == Operation::write || operation == Operation::read) {
    envelope.rkey = request.wr.rdma.rkey;
    envelope.address = request.wr.rdma.remote_addr;
  } else if (operation != Operation::send) {
    envelope.rkey = request.wr.atomic.rkey;
    envelope.address = request.wr.atomic.remote_addr;
  }
  return envelope;
}

/// Requests from their post to the poll of their completion. The four counters chase each other:
/// posted, issued, settled (completed, visibly or not) and retired (free again).
class SendQueue {
 public:
  /// The kind of queue pair and what was asked of it.
  struct Limits {
    ibv_qp_type type;
    ibv_qp_cap capacity;
    bool signal_all;
    bool optional_features;
  };

  explicit SendQueue(const Limits& limits);

  [[nodiscard]] bool idle() const noexcept { return settled == posted; }
  [[nodiscard]] std::uint32_t room() const noexcept {
    return limits_.capacity.max_send_wr - (posted - retired);
  }
  [[nodiscard]] bool signals(unsigned flags) const noexcept {
    return ((flags | implied_flags_) & IBV_SEND_SIGNALED) != 0;
  }
  [[nodiscard]] bool takes_list(std::span<const ibv_sge> sges) const noexcept {
    return sges.size() <= limits_.capacity.max_send_sge;
  }
  [[nodiscard]] std::uint32_t max_inline() const noexcept {
    return limits_.capacity.max_inline_data;
  }
  [[nodiscard]] bool takes_inline(std::uint64_t bytes, unsigned flags) const noexcept {
    return bytes <= max_inline() || (flags & abi::send_long_inline) != 0;
  }

  /// Refuses what the queue pair cannot take. The state and the room are not its concern.
  void vet(const ibv_send_wr& request) const;
  /// Keeps a vetted request. A type 1 bind comes as an `IBV_WR_BIND_MW` too.
  Work& append(const ibv_send_wr& request);
  /// Makes room for a request that was issued during its post and cannot complete yet.
  Request& append_issued() noexcept {
    Request& request = requests_[next_position()];
    issued = ++posted;
    return request;
  }
  /// Where the next request's answer is to go, if it is issued during its post. Null if that entry
  /// has yet to be allocated.
  ibv_sge* next_answer() noexcept {
    const std::uint32_t position = next_position();
    if (position >= works_.size() || works_[position].sges.size() != 1) return nullptr;
    return works_[position].sges.data();
  }

  Request& request(std::uint32_t number) noexcept { return requests_[position_of(number)]; }
  Work& work(std::uint32_t number) noexcept { return works_[position_of(number)]; }

  std::uint32_t posted = first_count;
  std::uint32_t issued = first_count;
  std::uint32_t settled = first_count;
  std::uint32_t retired = first_count;

 private:
  [[nodiscard]] std::uint32_t position_of(std::uint32_t number) const noexcept {
    return (number - first_) & mask_;
  }
  /// Starting over whenever the queue is idle keeps most of its memory untouched.
  std::uint32_t next_position() noexcept {
    if (idle()) first_ = posted;
    return position_of(posted);
  }

  Limits limits_;
  unsigned implied_flags_;
  std::uint32_t mask_;
  std::uint32_t first_ = 0;
  Entries<Request> requests_;
  std::vector<Work> works_;  ///< Grows only as far as requests have ever had to wait.
};

}  // namespace verbena::shm
