#include "shm/queues/responder.hpp"

#include <algorithm>

#include "shm/queues/queue_pair.hpp"
#include "shm/queues/responder_inline.hpp"

namespace verbena::shm {
namespace {

/// Whether a receive's address is that of its memory, as it is unless the region was given another.
bool is_ready(Permit permit, ibv_sge sge) noexcept {
  return permit && reinterpret_cast<std::uintptr_t>(permit.memory()) == sge.addr;
}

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
    running_ = true;
    inbox_.terms.set(&Inbox::Terms::open, true);
    shortcut_open_ = reliable_ && inbox_.terms.advertises && !inbox_.terms.wants_times;
  }
}

int Responder::close() noexcept {
  shortcut_open_ = false;
  if (!inbox_.terms.open) return 0;
  inbox_.terms.set(&Inbox::Terms::open, false);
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

void Responder::advertise_list(std::span<const ibv_sge> sges) noexcept {
  std::uint64_t total = 0;
  for (const ibv_sge& sge : sges) {
    if (!check_receive(sge)) break;
    total += sge.length;
  }
  advertise(receives_.posted() - 1,
            {.length = static_cast<std::uint32_t>(std::min<std::uint64_t>(total, ~0U))});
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

[[gnu::noinline]] bool Responder::enter_region(ibv_sge sge) noexcept {
  const std::uint32_t withdrawals = keys_.withdrawals();
  const Permit permit = check_receive(sge);
  if (!is_ready(permit, sge)) return false;
  const Grant& grant = *permit.grant;
  last_region_ = {sge.lkey, withdrawals, grant.start, grant.start + grant.length,
                  receives_.posted()};
  return true;
}

[[gnu::always_inline]] inline bool Responder::post_checked(const ibv_recv_wr& request) noexcept {
  if (request.num_sge != 1 || receives_.full()) [[unlikely]] {
    return false;
  }
  const ibv_sge sge = load_by_field(*request.sg_list);
  if (!is_in_last_region(sge) && !enter_region(sge)) [[unlikely]] {
    return false;
  }
  post_ready(request.wr_id, sge);
  return true;
}

/// Posts the front of a chain, for as long as it lies in the last region, no ring wraps and the
/// floor stands. Returns the rest.
[[gnu::always_inline]] inline ibv_recv_wr* Responder::post_run(ibv_recv_wr* request) noexcept {
  const std::uint32_t place = receives_.posted() & inbox_.terms.receive_mask;
  if (place == 0 || keys_.withdrawals() != last_region_.withdrawals) return request;
  const std::span<ReceiveQueue::Entry> entries = receives_.free_run();
  const LastRegion region = last_region_;
  const std::uint32_t floor = floor_this_lap_;
  auto entry = entries.begin();
  const auto has_more = [&] {
    return entry != entries.end() && request != nullptr && request->num_sge == 1;
  };
  // Most programs go round a ring of buffers. What was checked and advertised a lap ago stands.
  const bool has_gone_round =
      region.end != 0 && receives_.posted() - region.first_receive > inbox_.terms.receive_mask;
  if (has_gone_round && floor != 0) {
    for (; has_more(); ++entry, request = request->next) {
      const ibv_sge sge = load_by_field(*request->sg_list);
      if (sge.length < floor || !entry->is_ready_for(sge)) break;
      entry->id = request->wr_id;
    }
  }
  Inbox::Advert* advert = &inbox_.advert(place) + (entry - entries.begin());
  for (; has_more(); ++entry, ++advert) {
    const ibv_sge sge = load_by_field(*request->sg_list);
    if (!region.holds(sge) || sge.length < floor) break;
    entry->assign(request->wr_id, sge, sge.length);
    advert->describe(sge);
    request = request->next;
  }
  receives_.pushed(static_cast<std::uint32_t>(entry - entries.begin()));
  return request;
}

int Responder::post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept {
  // What came before its receive is lost, or if the transport retries, dated from now.
  if ((!reliable_ || inbox_.terms.wants_times) && has_arrivals()) advance(true);

  int error = 0;
  for (; (request = post_run(request)) != nullptr; request = request->next) {
    if (post_checked(*request)) continue;
    error = receives_.push(*request, queue_pair_.owner());
    if (error != 0) {
      *refused = request;
      break;
    }
    advertise_list(sges_of(*request));
  }
  publish_credit(receives_.posted());
  tell_requester();
  // A hot queue pair's next poll goes on.
  if (starved_ && (!queue_pair_.hot() || inbox_.terms.wants_times)) [[unlikely]] {
    advance(true);
  }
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
  inbox_.terms.set(&Inbox::Terms::doubtful, true);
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
  inbox_.terms.set(&Inbox::Terms::doubtful, !all_good);
}

void Responder::check_keys_again() noexcept {
  withdrawals_seen_ = keys_.withdrawals();
  for (std::uint32_t number = receives_.taken(); number != receives_.posted(); ++number) {
    ReceiveQueue::Entry& entry = receives_.at(number);
    if (entry.ready_bytes != 0 && !is_ready(check_receive(entry.only), entry.only)) {
      entry.ready_bytes = 0;
    }
  }
}

}  // namespace verbena::shm
