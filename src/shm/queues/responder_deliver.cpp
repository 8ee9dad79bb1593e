// Takes slots from the ring, and hands the common kinds straight to a poll that is under way.

#include <algorithm>
#include <bit>

#include "shm/queues/queue_pair.hpp"
#include "shm/queues/responder_inline.hpp"

namespace verbena::shm {
namespace {

constexpr std::uint32_t slots_to_look_ahead = 4;
/// A poll that waits for a longer reply would only keep its sender from writing it.
constexpr std::uint32_t most_foreseen_bytes = 256;
/// More would fill the core's queue of misses, and so hold up the poll.
constexpr std::uint32_t most_prefetched_bytes = 2048;
constexpr std::uint32_t slots_per_report = 16;

/// The header of a send that lies in its slot and has nothing to it, under `plain_send_mask`.
constexpr std::uint64_t plain_send(std::uint32_t position) noexcept {
  return std::bit_cast<std::uint64_t>(Header{0, Operation::send, Inbox::lap_flag(position), 0});
}
constexpr auto plain_send_mask = std::bit_cast<std::uint64_t>(
    Header{0, Operation{0xff},
           Header::with_immediate | Header::with_invalidate | Header::staged | Header::odd_lap, 0});

}  // namespace

/// `memcpy` reads a short payload in an order that the core's own prefetcher does not follow.
inline void Responder::prefetch_payload(std::uint32_t position) const noexcept {
  if (!inbox_.holds(position)) return;
  Slot& slot = inbox_.slot(position);
  const Packet packet =
      unpack(slot, std::bit_cast<Header>(slot.header.load(std::memory_order_relaxed)));
  prefetch_for_load(range_of(packet.payload, std::min(packet.bytes, most_prefetched_bytes)));
}

/// They then travel while the completion makes its way to the program.
inline void Responder::prefetch_written(Header header) const noexcept {
  if (header.operation != Operation::write || (header.flags & Header::with_immediate) == 0) return;
  prefetch_for_load(
      {inbox_.slot(position_).address, std::min(header.length, most_prefetched_bytes)});
}

/// A write with an immediate that has no bytes, or whose bytes the requester has checked and put in
/// place.
inline bool Responder::is_notice_of_write(Header header, const Slot& slot) const noexcept {
  const bool is_placed = (header.flags & Header::staged) != 0
                             ? slot.fragment.offset == header.length && slot.fragment.bytes == 0
                             : header.length == 0;
  return header.operation == Operation::write && (header.flags & Header::with_immediate) != 0 &&
         is_placed && (inbox_.terms.rights.load(std::memory_order_relaxed) & remote_write) != 0;
}

[[gnu::always_inline]] inline bool Responder::may_deliver() noexcept {
  if (receives_.empty() || taken_ || dropping_) return false;
  if (keys_.withdrawals() != withdrawals_seen_) [[unlikely]] {
    check_keys_again();
  }
  return true;
}

[[gnu::always_inline]] inline void Responder::count_delivered(std::uint32_t count) noexcept {
  position_ += count;
  receives_.pop(count);
  own_target_.completions->added(receives_.retirement(count));
}

/// The front of what `deliver_to_poll` delivers, for as long as it is of the smallest kind and
/// neither ring wraps. Returns how many.
[[gnu::always_inline]] inline std::uint32_t Responder::deliver_plain_sends(
    std::span<ibv_wc> completions) const noexcept {
  const std::span<const ReceiveQueue::Entry> receives = receives_.oldest_run();
  const std::size_t most =
      std::min({completions.size(), receives.size(),
                std::size_t{Inbox::slot_count - position_ % Inbox::slot_count}});
  const std::uint64_t wanted = plain_send(position_);
  const std::uint32_t number = number_;
  const std::uint32_t requester = requester_number_;
  Slot* const slots = &inbox_.slot(position_);
  std::size_t count = 0;
  for (ibv_wc* completion = completions.data(); count != most; ++count, ++completion) {
    const std::uint64_t header = slots[count].header.load(std::memory_order_acquire);
    const std::uint32_t length = std::bit_cast<Header>(header).length;
    if ((header & plain_send_mask) != wanted || length > receives[count].ready_bytes) break;
    copy_small(receives[count].memory(), slots[count].payload(Operation::send), length);
    set_success(*completion, receives[count].id, IBV_WC_RECV, length, number, requester);
  }
  return static_cast<std::uint32_t>(count);
}

/// The common case: a whole send, into a receive that was checked when it was posted, or the notice
/// of a write. False for anything else.
[[gnu::always_inline]] inline bool Responder::deliver_one(Slot& slot, Header header,
                                                          const ReceiveQueue::Entry& receive,
                                                          ibv_wc& completion) noexcept {
  if (header.operation != Operation::send) [[unlikely]] {
    if (!is_notice_of_write(header, slot)) return false;
    if (header.length != 0) payloads_.note({slot.address, header.length}, most_foreseen_bytes);
    describe(completion, header, slot, receive.id);
    completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    return true;
  }
  if (header.length > receive.ready_bytes || (header.flags & Header::with_invalidate) != 0)
    return false;
  if ((header.flags & Header::staged) == 0) {
    copy_small(receive.memory(), slot.payload(Operation::send), header.length);
  } else {
    const Packet packet = unpack(slot, header);
    if (!packet.is_last()) return false;
    Contiguous(receive.memory()).scatter(packet.offset, packet.payload, packet.bytes);
    payloads_.note(range_of(packet.payload, packet.bytes), most_foreseen_bytes);
  }
  describe(completion, header, slot, receive.id);
  return true;
}

/// Gives such arrivals to a poll that is under way.
[[gnu::always_inline]] inline void Responder::deliver_to_poll() noexcept {
  if (!may_deliver()) return;
  const std::span<ibv_wc> sink = own_target_.completions->sink();
  const auto most =
      static_cast<std::uint32_t>(std::min<std::size_t>(sink.size(), receives_.size()));
  const std::uint32_t first_slot = position_;
  const std::uint32_t first_receive = receives_.taken();
  Inbox& inbox = inbox_;

  std::uint32_t count = deliver_plain_sends(sink.first(most));
  for (; count != most; ++count) {
    Slot& slot = inbox.slot(first_slot + count);
    const auto header = std::bit_cast<Header>(slot.header.load(std::memory_order_acquire));
    if ((header.flags & Header::odd_lap) != Inbox::lap_flag(first_slot + count)) break;
    if (header.operation == Operation::send && (header.flags & Header::staged) != 0) {
      prefetch_payload(first_slot + count + slots_to_look_ahead);
    }
    if (!deliver_one(slot, header, receives_.at(first_receive + count), sink[count])) break;
  }
  count_delivered(count);
}

bool Responder::deliver_answer(Header header) noexcept {
  if ((header.flags & Header::staged) != 0) [[unlikely]] {
    return deliver_staged_answer(header);
  }
  return deliver_alone(header);
}

[[gnu::noinline]] bool Responder::deliver_staged_answer(Header header) noexcept {
  if (header.length - 1 >= Lookahead::brief_bytes) return false;
  prefetch_written(header);
  return deliver_alone(header);
}

void Responder::deliver_stream(Header first) noexcept {
  if (first.length > Lookahead::brief_bytes) prefetch_written(first);
  advance(false);
}

[[gnu::always_inline]] inline bool Responder::deliver_alone(Header header) noexcept {
  if (!running_ || inbox_.notices.withdrawn.load(std::memory_order_acquire) || !may_deliver()) {
    return false;
  }
  const std::span<ibv_wc> sink = own_target_.completions->sink();
  if (sink.empty() ||
      !deliver_one(inbox_.slot(position_), header, receives_.at(receives_.taken()), sink.front())) {
    return false;
  }
  count_delivered(1);
  starved_ = false;
  inbox_.progress.consumed.store(position_, std::memory_order_release);
  tell_requester();
  return true;
}

void Responder::advance(bool all) noexcept {
  const std::uint32_t start = position_;
  starved_ = false;
  // One lap at most, so that a fast requester cannot hold the caller here.
  while (running_ && position_ - start < Inbox::slot_count) {
    if (!inbox_.notices.withdrawn.load(std::memory_order_acquire)) [[likely]] {
      deliver_to_poll();
    } else if (reached(position_, inbox_.notices.withdrawn_from)) {
      break;
    }
    // Even a satisfied poll takes one slot, or send completions could starve the peer.
    const bool enough = !all && position_ != start && own_target_.completions->satisfied();
    if (enough || !has_arrivals()) break;
    const Header header = next_header();
    if (execute(inbox_.slot(position_), header) != Outcome::consumed) break;
    // The requester can refill the staging area, or take answers, while the next are copied.
    if (++position_ % slots_per_report == 0 || header.length >= page_bytes) {
      inbox_.progress.consumed.store(position_, std::memory_order_release);
    }
  }
  if (position_ == start) return;
  inbox_.progress.consumed.store(position_, std::memory_order_release);
  tell_requester();
}

}  // namespace verbena::shm
