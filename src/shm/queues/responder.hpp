#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "shm/fabric/layout.hpp"
#include "shm/fabric/peer.hpp"
#include "shm/fabric/service.hpp"
#include "shm/queues/buffers.hpp"
#include "shm/queues/operations.hpp"
#include "shm/queues/receive_queue.hpp"
#include "shm/system/late.hpp"

namespace verbena::shm {

class QueuePair;
class SharedReceiveQueue;

/// The receiving half of a queue pair: it advertises posted receives in its inbox and executes what
/// arrives there. Needs the group lock.
///
/// responder.cpp has the receives, responder_deliver.cpp the ring and the common arrivals, and
/// responder_execute.cpp all others.
class Responder {
 public:
  Responder(QueuePair& queue_pair, Inbox& inbox, ReceiveQueue receives) noexcept;

  [[nodiscard]] Inbox& inbox() const noexcept { return inbox_; }
  [[nodiscard]] std::uint32_t consumed() const noexcept { return position_; }
  [[nodiscard]] bool has_arrivals() const noexcept { return inbox_.holds(position_); }
  [[nodiscard]] Header next_header() const noexcept {
    return std::bit_cast<Header>(inbox_.slot(position_).header.load(std::memory_order_acquire));
  }
  [[nodiscard]] Range foreseen_payload() const noexcept { return payloads_.next(); }
  /// Whether the next thing in the inbox is a one-sided request.
  [[nodiscard]] bool has_chore() const noexcept {
    return has_arrivals() && right_for(next_header().operation) != local_write;
  }

  /// Publishes the terms that are fixed from RTR on. `requester` is null for datagrams.
  void connect(std::shared_ptr<Peer> requester);
  /// Follows a change of the queue pair's attributes or state, or of its port's.
  void review() noexcept;
  /// Closes the inbox, and finishes what its requester takes to be delivered. Returns an `errno`
  /// value if a stopped requester might yet write to memory.
  int close() noexcept;
  /// Fails every receive that the queue pair has.
  void flush() noexcept;
  /// Frees the entry of a receive that a message had begun to fill, with no completion.
  void give_back_receive() noexcept;
  /// Precedes a change to a key. If a posted receive has it, delivers what was promised, has
  /// requesters await verdicts, and returns true.
  bool doubt_receives(std::uint32_t key) noexcept;
  /// Follows it, and lets requesters trust the adverts again if every posted receive is still good.
  void recheck_receives() noexcept;
  /// Forgets a receive that came from this SRQ.
  void lose(const SharedReceiveQueue& queue) noexcept;

  int post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept;
  /// For a lone receive of one SGE.
  Quickly post_quickly(const ibv_recv_wr& request) noexcept;
  /// Executes what has arrived, or only as much as a poll that is under way asks for.
  void advance(bool all) noexcept;
  /// Gives the next arrival alone to a poll that is under way, if it is a brief message. A look at
  /// the slot after it could miss the cache, and so hold up the reply.
  bool deliver_answer(Header header) noexcept;
  /// Gives such a poll as many arrivals as it asks for.
  void deliver_stream(Header first) noexcept;

 private:
  /// Where a message's receive comes from and its completion goes.
  struct Target {
    ReceiveQueue* receives = nullptr;
    CompletionQueue* completions = nullptr;
    SharedReceiveQueue* shared = nullptr;
    std::uint32_t receive_domain = 0;
    std::uint32_t domain = 0;
  };

  /// The receive that a message has taken. An SRQ's entry may be reused before the message ends.
  struct Taken {
    Taken(const Target& from, std::uint64_t receive, std::span<const ibv_sge> list) noexcept
        : target(from), id(receive), count(list.size()) {
      std::ranges::copy(list, sges.begin());
    }

    Target target;
    std::uint64_t id;
    std::size_t count;
    std::array<ibv_sge, most_sges> sges;
  };

  /// A slot, with its payload wherever that is.
  struct Packet {
    Header header;
    Slot& slot;
    std::uint32_t offset;
    std::uint32_t bytes;
    std::byte* payload;

    [[nodiscard]] bool is_solicited() const noexcept {
      return (header.flags & Header::solicited) != 0;
    }
    [[nodiscard]] bool is_last() const noexcept { return offset + bytes >= header.length; }
  };

  enum class Outcome : std::uint8_t { consumed, starved, stopped };

  void advertise(std::uint32_t receive, ibv_sge usable) noexcept;
  void advertise_list(std::span<const ibv_sge> sges) noexcept;
  void publish_credit(std::uint32_t posted) noexcept;
  [[nodiscard]] bool requester_is_polling() const noexcept;
  Permit check_receive(ibv_sge sge) noexcept;
  [[nodiscard]] bool is_in_last_region(ibv_sge sge) const noexcept;
  bool enter_region(ibv_sge sge) noexcept;
  std::uint32_t post_ready(std::uint64_t id, ibv_sge sge) noexcept;
  ibv_recv_wr* post_run(ibv_recv_wr* request) noexcept;
  bool post_checked(const ibv_recv_wr& request) noexcept;
  void check_keys_again() noexcept;
  void tell_requester() noexcept;
  void call_requester() noexcept;

  Packet unpack(Slot& slot, Header header) const noexcept {
    if ((header.flags & Header::staged) == 0) {
      return {header, slot, 0, header.length, slot.payload(header.operation)};
    }
    return {header, slot, slot.fragment.offset, slot.fragment.bytes, inbox_.staged(slot.fragment)};
  }
  void prefetch_payload(std::uint32_t position) const noexcept;
  void prefetch_written(Header header) const noexcept;
  bool is_notice_of_write(Header header, const Slot& slot) const noexcept;
  [[nodiscard]] std::uint32_t deliver_plain_sends(std::span<ibv_wc> completions) const noexcept;
  bool deliver_one(Slot& slot, Header header, const ReceiveQueue::Entry& receive,
                   ibv_wc& completion) noexcept;
  bool deliver_staged_answer(Header header) noexcept;
  bool deliver_alone(Header header) noexcept;
  bool may_deliver() noexcept;
  void count_delivered(std::uint32_t count) noexcept;
  void deliver_to_poll() noexcept;
  Outcome execute(Slot& slot, Header header) noexcept;
  Outcome receive_send(const Packet& packet, const Target& target) noexcept;
  Outcome receive_datagram(const Packet& packet, const Target& target) noexcept;
  Outcome access_memory(const Packet& packet, const Target& target) noexcept;
  Outcome take_receive(const Target& target) noexcept;
  Outcome claim_receive(std::uint32_t length, Scattered& local) noexcept;
  [[gnu::always_inline]] void describe(ibv_wc& completion, Header header, const Slot& slot,
                                       std::uint64_t id) const noexcept {
    set_success(completion, id, IBV_WC_RECV, header.length, number_, requester_number_);
    if ((header.flags & Header::with_immediate) != 0) [[unlikely]] {
      completion.imm_data = slot.immediate;
      completion.wc_flags = IBV_WC_WITH_IMM;
    }
  }
  /// Completes the taken receive. The caller may add to the result.
  ibv_wc& succeed(const Packet& packet) noexcept;
  void fail_taken(ibv_wc_status status) noexcept;
  ibv_wc& complete_taken(bool urgent) noexcept;
  Outcome fail_receive(ibv_wc_status here, ibv_wc_status there) noexcept;
  Outcome reject(ibv_wc_status there) noexcept;
  Outcome stop(ibv_wc_status there) noexcept;

  QueuePair& queue_pair_;
  KeyTable& keys_;
  Inbox& inbox_;
  std::uint32_t position_ = first_count;
  std::uint32_t number_;
  std::uint32_t requester_number_ = 0;
  std::uint32_t withdrawals_seen_ = 0;
  bool running_ = false;
  bool shortcut_open_ = false;
  bool reliable_;
  bool starved_ = false;
  bool dropping_ = false;  ///< The rest of an unreliable message is to be dropped.
  /// The least capacity among the receives of this lap of the adverts. The inbox's floor covers the
  /// lap before too.
  std::uint32_t floor_this_lap_ = ~0U;
  /// The region of the last receive, which the next is likely to share. It passed its check when
  /// the node had seen so many withdrawals.
  struct LastRegion {
    [[nodiscard]] bool holds(ibv_sge sge) const noexcept {
      // The region is memory of this process, so the sum cannot overflow.
      return sge.lkey == key && sge.addr >= start && sge.addr < end && sge.addr + sge.length <= end;
    }

    std::uint32_t key = 0;
    std::uint32_t withdrawals = 0;
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint32_t first_receive = 0;  ///< No ready one from here on lies elsewhere.
  } last_region_;
  Succession payloads_;
  ReceiveQueue receives_;
  Target own_target_;
  /// Messages that had to wait for a receive are dated from when they could go on.
  bool was_starved_ = false;
  Clock::time_point resumed_at_;
  Copier to_staging_;
  std::shared_ptr<Peer> requester_;
  Late<Taken> taken_;
};

}  // namespace verbena::shm
