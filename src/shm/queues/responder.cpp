#include "shm/queues/responder.hpp"

#include <algorithm>
#include <bit>

#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

constexpr std::uint32_t slots_to_look_ahead = 4;

}  // namespace

Responder::Responder(QueuePair& queue_pair, Inbox& inbox, ReceiveQueue receives) noexcept
    : queue_pair_(queue_pair),
      keys_(queue_pair.node().keys),
      inbox_(inbox),
      number_(queue_pair.number()),
      reliable_(queue_pair.qp_base.qp_type == IBV_QPT_RC ||
                queue_pair.qp_base.qp_type == IBV_QPT_XRC_RECV),
      receives_(std::move(receives)) {
  SharedReceiveQueue* shared = queue_pair.shared_receives();
  const std::uint32_t domain = queue_pair.claimant.domain;
  own_target_ = {.receives = shared != nullptr ? &shared->receives() : &receives_,
                 .completions = queue_pair.receive_completions(),
                 .shared = shared,
                 .receive_domain = shared != nullptr ? shared->domain() : domain,
                 .domain = domain};

  Inbox::Terms& terms = inbox_.terms;
  const CompletionQueue* completions = own_target_.completions;
  terms.advertises = shared == nullptr && completions != nullptr;
  terms.wants_times = completions != nullptr && completions->stamps_time();
  terms.domain = domain;
  terms.bell = completions != nullptr ? completions->bell_index() : Inbox::no_bell;
  terms.bell_bit = CompletionQueue::bit_of(queue_pair);
  terms.type = queue_pair.qp_base.qp_type;
}

void Responder::connect(std::shared_ptr<Peer> requester) {
  const ibv_qp_attr& attributes = queue_pair_.attributes();
  Inbox::Terms& terms = inbox_.terms;
  terms.mtu = attributes.path_mtu;
  terms.requester = requester_number_ = attributes.dest_qp_num;
  terms.first_psn = attributes.rq_psn;
  terms.has_gid = attributes.ah_attr.is_global != 0;
  if (terms.has_gid) {
    terms.gid = queue_pair_.owner().device.gid(attributes.ah_attr.grh.sgid_index)->gid;
  }
  queue_pair_.node().inboxes.set_requester(index_of(number_), requester);
  requester_ = std::move(requester);
}

void Responder::review() noexcept {
  const ibv_qp_attr& attributes = queue_pair_.attributes();
  const unsigned possible =
      reliable_ && attributes.max_dest_rd_atomic != 0 ? any_remote : remote_write;
  inbox_.terms.rights = static_cast<std::uint16_t>(attributes.qp_access_flags & possible);
  inbox_.terms.rnr_timer = attributes.min_rnr_timer;

  const ibv_qp_state state = queue_pair_.current_state();
  if (state < IBV_QPS_RTR || state == IBV_QPS_ERR || !queue_pair_.port_is_up()) {
    close();
  } else {
    inbox_.terms.open = running_ = true;
    shortcut_open_ = reliable_ && inbox_.terms.advertises && !inbox_.terms.wants_times;
  }
}

int Responder::close() noexcept {
  shortcut_open_ = false;
  if (!inbox_.terms.open.exchange(false)) return 0;
  const int error = queue_pair_.owner().attempt("stopping a queue pair",
                                                [&] { keys_.revoker().after_closing(inbox_); });
  advance(true);
  running_ = false;
  tell_requester();
  return error;
}

void Responder::flush() noexcept {
  while (taken_ || (!receives_.empty() && take_receive(own_target_) == Outcome::consumed)) {
    fail_taken(IBV_WC_WR_FLUSH_ERR);
  }
}

void Responder::give_back_receive() noexcept {
  if (taken_) taken_->target.receives->retirement(1).apply();
  taken_.reset();
}

void Responder::lose(const SharedReceiveQueue& queue) noexcept {
  if (taken_ && taken_->target.shared == &queue) taken_.reset();
}

[[gnu::always_inline]] inline Permit Responder::check_receive(ibv_sge sge) noexcept {
  const Permit permit = check(queue_pair_.directory, {sge.lkey, sge.addr, sge.length, local_write},
                              queue_pair_.claimant);
  auto& keys = queue_pair_.receive_keys;
  keys.store(keys.load(std::memory_order_relaxed) | QueuePair::bit_of_key(sge.lkey),
             std::memory_order_relaxed);
  if (permit.has(any_remote | window_bind) && permit.has(mappable) &&
      !inbox_.terms.exposed.load(std::memory_order_relaxed)) [[unlikely]] {
    inbox_.terms.exposed.store(true, std::memory_order_relaxed);
  }
  return permit;
}

/// Describes the receive that was posted last. A longer message must wait for this side's verdict.
[[gnu::always_inline]] inline void Responder::advertise(ibv_sge usable) noexcept {
  const std::uint32_t receive = receives_.posted() - 1;
  Inbox::Advert& advert = inbox_.advert(receive);
  if (&advert == &inbox_.advert(0)) [[unlikely]] {
    floor_ = std::exchange(floor_this_lap_, ~0U);
  }
  if (usable.length < floor_this_lap_) [[unlikely]] {
    floor_this_lap_ = usable.length;
    floor_ = std::min(floor_, usable.length);
  }
  advert.address.store(usable.addr, std::memory_order_relaxed);
  advert.capacity.store(usable.length, std::memory_order_relaxed);
  advert.key.store(usable.lkey, std::memory_order_relaxed);
}

void Responder::advertise_list(std::span<const ibv_sge> sges) noexcept {
  std::uint64_t total = 0;
  for (const ibv_sge& sge : sges) {
    if (!check_receive(sge)) break;
    total += sge.length;
  }
  advertise({.length = static_cast<std::uint32_t>(std::min<std::uint64_t>(total, ~0U))});
}

inline void Responder::tell_requester() noexcept {
  light_fence(has_heavy_fence);  // Pairs with the heavy fence of a requester that stops polling.
  if (inbox_.notices.mood.load(std::memory_order_relaxed) != Inbox::Mood::polling) call_requester();
}

void Responder::call_requester() noexcept {
  full_fence();
  auto waiting = Inbox::Mood::waiting;
  if (inbox_.notices.mood == waiting && requester_ &&
      inbox_.notices.mood.compare_exchange_strong(waiting, Inbox::Mood::idle) &&
      requester_->reach() == Peer::Reach::ready) {
    call_service(requester_->directory(), index_of(requester_number_),
                 queue_pair_.node().service.doorbell());
  }
}

[[gnu::always_inline]] inline void Responder::publish_credit() noexcept {
  const Inbox::Credit credit{receives_.posted(), floor_};
  inbox_.progress.credit.store(std::bit_cast<std::uint64_t>(credit), std::memory_order_release);
  tell_requester();
  // A hot queue pair's next poll goes on.
  if (starved_ && (!queue_pair_.hot() || inbox_.terms.wants_times)) [[unlikely]] {
    advance(true);
  }
}

inline bool Responder::is_in_last_region(ibv_sge sge) const noexcept {
  const std::uint64_t offset = sge.addr - last_region_.start;
  return sge.lkey == last_region_.key && offset < last_region_.length &&
         sge.length <= last_region_.length - offset &&
         keys_.withdrawals() == last_region_.withdrawals;
}

[[gnu::noinline]] bool Responder::enter_region(ibv_sge sge) noexcept {
  const std::uint32_t withdrawals = keys_.withdrawals();
  const Permit permit = check_receive(sge);
  if (!permit) return false;
  const Grant& grant = *permit.grant;
  last_region_ = {sge.lkey, withdrawals, grant.start, grant.length, grant.memory};
  return true;
}

[[gnu::always_inline]] inline bool Responder::post_checked(const ibv_recv_wr& request) noexcept {
  if (request.num_sge != 1 || receives_.full()) return false;
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (!is_in_last_region(sge) && !enter_region(sge)) [[unlikely]] {
    return false;
  }
  receives_.push(request.wr_id, sge, last_region_.memory + (sge.addr - last_region_.start));
  advertise(sge);
  return true;
}

[[gnu::always_inline]] inline bool Responder::take_shortcut(const ibv_recv_wr& request) noexcept {
  if (!shortcut_open_ || request.next != nullptr || !post_checked(request)) return false;
  publish_credit();
  return true;
}

int Responder::post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept {
  // What came before its receive is lost, or if the transport retries, dated from now.
  if ((!reliable_ || inbox_.terms.wants_times) && has_arrivals()) advance(true);

  int error = 0;
  for (; request != nullptr; request = request->next) {
    if (post_checked(*request)) continue;
    error = receives_.push(*request, queue_pair_.owner());
    if (error != 0) {
      *refused = request;
      break;
    }
    advertise_list(sges_of(*request));
  }
  publish_credit();
  return error;
}

bool Responder::doubt_receives(std::uint32_t key) noexcept {
  std::uint64_t bits = 0;
  bool used = false;
  for (std::uint32_t number = receives_.taken(); number != receives_.posted(); ++number) {
    for (const ibv_sge& sge : receives_.sges(number)) {
      bits |= QueuePair::bit_of_key(sge.lkey);
      used = used || sge.lkey == key;
    }
  }
  last_region_ = {};  // Its bit may be gone.
  queue_pair_.receive_keys.store(bits, std::memory_order_relaxed);
  if (!used && !taken_) return false;
  inbox_.terms.doubtful = true;
  heavy_fence();  // Pairs with the fence between a requester's push and its look at the terms.
  advance(true);
  return true;
}

void Responder::recheck_receives() noexcept {
  const auto is_good = [&](ibv_sge sge) { return sge.length == 0 || bool(check_receive(sge)); };
  bool all_good = true;
  for (std::uint32_t number = receives_.taken(); number != receives_.posted(); ++number) {
    all_good = all_good && std::ranges::all_of(receives_.sges(number), is_good);
  }
  inbox_.terms.doubtful = !all_good;
}

void Responder::check_keys_again() noexcept {
  withdrawals_seen_ = keys_.withdrawals();
  for (std::uint32_t number = receives_.taken(); number != receives_.posted(); ++number) {
    ReceiveQueue::Entry& entry = receives_.at(number);
    if (entry.ready_bytes == 0) continue;
    if (const Permit permit = check_receive(entry.only)) {
      entry.memory = permit.memory();
    } else {
      entry.ready_bytes = 0;
    }
  }
}

/// `memcpy` reads a short payload in an order that the core's own prefetcher does not follow.
inline void Responder::prefetch_payload(std::uint32_t position) const noexcept {
  if (!inbox_.holds(position)) return;
  Slot& slot = inbox_.slot(position);
  const Packet packet =
      unpack(slot, std::bit_cast<Header>(slot.header.load(std::memory_order_relaxed)));
  for (std::uint32_t done = 0; done < std::min(packet.bytes, 2048U); done += line_bytes) {
    __builtin_prefetch(packet.payload + done);
  }
}

/// A write with an immediate whose bytes the requester has checked and put in place.
inline bool Responder::is_notice_of_write(Header header, const Slot& slot) const noexcept {
  constexpr unsigned wanted = Header::with_immediate | Header::staged;
  return header.operation == Operation::write && (header.flags & wanted) == wanted &&
         slot.fragment.offset == header.length && slot.fragment.bytes == 0 &&
         (inbox_.terms.rights.load(std::memory_order_relaxed) & remote_write) != 0;
}

/// The common case: whole sends, into receives that were checked when they were posted, for a poll
/// that is under way. It stops at anything else.
[[gnu::always_inline]] inline void Responder::deliver_to_poll() noexcept {
  if (receives_.empty() || taken_ || dropping_) return;
  if (keys_.withdrawals() != withdrawals_seen_) [[unlikely]] {
    check_keys_again();
  }
  CompletionQueue& completions = *own_target_.completions;
  const std::span<ibv_wc> sink = completions.sink();
  const auto most =
      static_cast<std::uint32_t>(std::min<std::size_t>(sink.size(), receives_.size()));
  const std::uint32_t first_slot = position_;
  const std::uint32_t first_receive = receives_.taken();
  Inbox& inbox = inbox_;

  std::uint32_t count = 0;
  for (ibv_wc* completion = sink.data(); count != most; ++count, ++completion) {
    Slot& slot = inbox.slot(first_slot + count);
    const auto header = std::bit_cast<Header>(slot.header.load(std::memory_order_acquire));
    const ReceiveQueue::Entry& receive = receives_.at(first_receive + count);
    if ((header.flags & (Header::odd_lap | Header::with_invalidate)) !=
        Inbox::lap_flag(first_slot + count)) {
      break;
    }
    if (header.operation != Operation::send) [[unlikely]] {
      if (!is_notice_of_write(header, slot)) break;
      describe(*completion, header, slot, receive.id);
      completion->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
      continue;
    }
    if (header.length > receive.ready_bytes) break;
    if ((header.flags & Header::staged) == 0) [[likely]] {
      copy_small(receive.memory, slot.payload(Operation::send), header.length);
    } else {
      const Packet packet = unpack(slot, header);
      if (!packet.is_last()) break;
      prefetch_payload(first_slot + count + slots_to_look_ahead);
      Contiguous(receive.memory).scatter(packet.offset, packet.payload, packet.bytes);
    }
    describe(*completion, header, slot, receive.id);
  }
  position_ += count;
  receives_.pop(count);
  completions.added(receives_.retirement(count));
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
    if (enough || !has_arrivals() ||
        execute(inbox_.slot(position_), next_header()) != Outcome::consumed) {
      break;
    }
    // The requester can refill the staging area while the next fragment is copied.
    inbox_.progress.consumed.store(++position_, std::memory_order_release);
  }
  if (position_ == start) return;
  inbox_.progress.consumed.store(position_, std::memory_order_release);
  tell_requester();
}

}  // namespace verbena::shm
