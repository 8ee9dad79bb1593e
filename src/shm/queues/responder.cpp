#include "shm/queues/responder.hpp"

#include <algorithm>
#include <bit>

#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {

Responder::Responder(QueuePair& queue_pair, Inbox& inbox, ReceiveQueue receives) noexcept
    : queue_pair_(queue_pair),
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
  }
}

int Responder::close() noexcept {
  if (!inbox_.terms.open.exchange(false)) return 0;
  const int error = queue_pair_.owner().attempt(
      "stopping a queue pair", [&] { queue_pair_.node().keys.revoker().after_closing(inbox_); });
  advance(true);
  running_ = false;
  tell_requester();
  return error;
}

void Responder::flush() noexcept {
  while (taken_ || (!receives_.empty() && take_receive(own_target_) == Outcome::consumed)) {
    complete({.wr_id = taken_->id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = number_}, true);
  }
}

void Responder::give_back_receive() noexcept {
  if (taken_) ++*taken_->target.receives->retirement().retired;
  taken_.reset();
}

void Responder::lose(const SharedReceiveQueue& queue) noexcept {
  if (taken_ && taken_->target.shared == &queue) taken_.reset();
}

[[gnu::always_inline]] inline void Responder::advertise(const ibv_recv_wr& request) noexcept {
  constexpr auto relaxed = std::memory_order_relaxed;
  const std::uint32_t receive = receives_.posted() - 1;
  std::uint64_t total = 0;
  ibv_sge sge{};
  for (const ibv_sge& listed : sges_of(request)) {
    sge = load_by_field(listed);
    const Permit permit = check(
        queue_pair_.directory, {sge.lkey, sge.addr, sge.length, local_write}, queue_pair_.claimant);
    if (!permit) break;  // A message that needs more must wait for this side's verdict.
    if (permit.has(any_remote | window_bind) && permit.has(mappable) &&
        !inbox_.terms.exposed.load(relaxed)) [[unlikely]] {
      inbox_.terms.exposed.store(true, relaxed);
    }
    total += sge.length;
  }
  const auto capacity = static_cast<std::uint32_t>(std::min<std::uint64_t>(total, ~0U));
  Inbox::Advert& advert = inbox_.advert(receive);
  advert.address.store(sge.addr, relaxed);
  advert.capacity.store(capacity, relaxed);
  advert.key.store(request.num_sge == 1 ? sge.lkey : 0, relaxed);

  if ((receive & inbox_.terms.receive_mask) == 0) floor_ = std::exchange(floor_this_lap_, ~0U);
  floor_this_lap_ = std::min(floor_this_lap_, capacity);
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

int Responder::post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept {
  // What came before its receive is lost, unless the transport retries.
  if (!reliable_ && has_arrivals()) advance(true);

  int error = 0;
  for (; request != nullptr; request = request->next) {
    error = receives_.push(*request, queue_pair_.owner());
    if (error != 0) [[unlikely]] {
      *refused = request;
      break;
    }
    advertise(*request);
  }
  const Inbox::Credit credit{receives_.posted(), std::min(floor_, floor_this_lap_)};
  inbox_.progress.credit.store(std::bit_cast<std::uint64_t>(credit), std::memory_order_release);
  tell_requester();
  // A hot queue pair's next poll goes on.
  if (starved_ && !queue_pair_.hot()) advance(true);
  return error;
}

/// The common case: a whole send, for a good receive of one SGE on the queue pair's own queue.
[[gnu::always_inline]] inline bool Responder::deliver_simply(Slot& slot, Header header) noexcept {
  if (header.operation != Operation::send || (header.flags & Header::with_invalidate) != 0 ||
      receives_.empty() || taken_ || dropping_) {
    return false;
  }
  const Packet packet = unpack(slot, header);
  const ReceiveQueue::Receive receive = receives_.front();
  if (!packet.is_last() || receive.sges.size() != 1) return false;
  const ibv_sge& sge = receive.sges.front();
  const Permit permit =
      check(queue_pair_.directory, {sge.lkey, sge.addr, header.length, local_write},
            queue_pair_.claimant);
  if (!permit || header.length > sge.length) return false;

  Contiguous(permit.memory()).scatter(packet.offset, packet.payload, packet.bytes);
  receives_.pop();
  own_target_.completions->add(receives_.retirement(), packet.is_solicited()) =
      success(packet, receive.id);
  return true;
}

void Responder::advance(bool all) noexcept {
  const std::uint32_t start = position_;
  starved_ = false;
  // One lap at most, so that a fast requester cannot hold the caller here.
  while (running_ && position_ - start != Inbox::slot_count) {
    Slot& slot = inbox_.slot(position_);
    const Header header = next_header();
    if (!is_new(header)) break;
    if (inbox_.notices.withdrawn.load(std::memory_order_acquire) &&
        reached(position_, inbox_.notices.withdrawn_from)) [[unlikely]] {
      break;
    }
    if (!deliver_simply(slot, header)) {
      if (execute(slot, header) != Outcome::consumed) break;
      // The requester can refill the staging area while the next fragment is copied.
      inbox_.progress.consumed.store(position_ + 1, std::memory_order_release);
    }
    ++position_;
    if (!all && own_target_.completions->satisfied()) break;
  }
  if (position_ == start) return;
  inbox_.progress.consumed.store(position_, std::memory_order_release);
  tell_requester();
}

}  // namespace verbena::shm
