// Who drives a queue pair: the program's posts and polls, or the service thread.

#include <algorithm>
#include <chrono>

#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

/// How often the service thread checks that a hot queue pair is still polled. Each check takes the
/// core from the program for some microseconds, so they grow rarer while nothing waits on one.
constexpr std::chrono::milliseconds shortest_check_period{1};
constexpr std::chrono::milliseconds longest_check_period{16};

constexpr std::uint32_t most_turns_between = 32;
constexpr std::uint32_t most_heat_needed = 1U << 16;
constexpr std::uint32_t most_heat_after_idling = 1U << 10;

}  // namespace

int QueuePair::post_whole(ibv_send_wr* chain) noexcept {
  const GroupLock::Guard guard(group_);
  const int error = owner().attempt("ibv_wr_complete", [&] { requester_->vet_chain(chain); });
  return error != 0 ? error : requester_->post(chain, &chain, false);
}

int QueuePair::bind(ibv_mw& window, const ibv_mw_bind& request) noexcept {
  const std::uint32_t key = ibv_inc_rkey(window.rkey);
  ibv_send_wr work{.wr_id = request.wr_id,
                   .opcode = IBV_WR_BIND_MW,
                   .send_flags = request.send_flags,
                   .bind_mw = {&window, key, request.bind_info}};
  ibv_send_wr* refused = nullptr;
  const GroupLock::Guard guard(group_);
  const int error = requester_->post(&work, &refused, true);
  if (error == 0) window.rkey = key;
  return error;
}

[[gnu::noinline]] int QueuePair::post_receive_chain(ibv_recv_wr* request,
                                                    ibv_recv_wr** refused) noexcept {
  const GroupLock::Guard guard(group_);
  if (current_state() == IBV_QPS_RESET || !responder_->inbox().terms.advertises) [[unlikely]] {
    if (request == nullptr) return 0;
    owner().explain(
        "ibv_post_recv: the queue pair is in RESET, or has no receive queue of its own");
    *refused = request;
    return EINVAL;
  }
  const int error = responder_->post(request, refused);
  if (current_state() == IBV_QPS_ERR) [[unlikely]] {
    responder_->flush();
  }
  return error;
}

void QueuePair::progress() noexcept {
  progress_sends();
  responder_->advance(true);
}

[[gnu::noinline]] void QueuePair::progress_sends() noexcept {
  if (requester_->idle()) return;
  requester_->advance();
  if (!requester_->idle() && !hot()) {
    // Only a poll or an event could show that such messages have got their receives.
    if (send_cq_->armed() || !requester_->lacks_only_receives()) {
      requester_->set_mood(Inbox::Mood::waiting);
      full_fence();
      requester_->advance();  // The peer may have got on just before it could see the mood.
    }
    if (requester_->idle()) {
      requester_->set_mood(Inbox::Mood::idle);
    } else {
      send_cq_->mark_ready(*this);
      schedule(requester_->next_check());
    }
  }
  report_drained();
}

void QueuePair::advance_sends_while_hot() noexcept {
  requester_->advance(false);
  report_drained();
}

[[gnu::noinline]] void QueuePair::take_stream(Header first) noexcept {
  responder_->deliver_stream(first);
  if (!pacer_.wants_to_know(consumed()) || responder_->has_arrivals()) return;
  is_to_pause_ = pacer_.caught_up({consumed(), requester_->posted()}, Clock::now());
  std::atomic<bool>& paced = responder_->inbox().terms.paced;
  if (paced.load(std::memory_order_relaxed) != is_to_pause_) {
    paced.store(is_to_pause_, std::memory_order_relaxed);
  }
}

[[gnu::noinline]] void QueuePair::pause() noexcept {
  is_to_pause_ = false;
  pacer_.wait();
}

void QueuePair::report_drained() noexcept {
  if (attributes_.sq_draining == 0 || !requester_->drained()) return;
  attributes_.sq_draining = 0;
  if (attributes_.en_sqd_async_notify != 0) raise(IBV_EVENT_SQ_DRAINED);
}

void QueuePair::progress_when_polled() noexcept {
  progress();
  if (hot() || (!worked_since_last_asked() && requester_->idle())) return;

  std::uint32_t arms = 0;
  std::uint32_t turns = 0;
  bool stays_cold = false;
  for_each_cq([&](CompletionQueue& cq) {
    arms += cq.arms();
    turns += cq.count_turn();
    stays_cold |= cq.armed() || cq.hot_is_full();
  });
  // One that waits for many others to have their turn would only be cooled again.
  stays_cold |= turns - std::exchange(turns_seen_, turns) > most_turns_between;
  if (std::exchange(arms_seen_, arms) != arms || stays_cold) heat_ = 0;
  if (++heat_ >= heat_needed_ && has_heavy_fence) warm();
}

bool QueuePair::worked_since_last_asked() noexcept {
  const std::uint32_t work = requester_->posted() + responder_->consumed();
  return std::exchange(work_seen_, work) != work;
}

bool QueuePair::forfeits_heat() noexcept {
  if (worked_since_last_asked()) return false;
  heat_needed_ = std::max(heat_needed_, std::min(heat_needed_ * 4, most_heat_after_idling));
  return true;
}

void QueuePair::warm() noexcept {
  set_hot(true);
  is_awaited_ = false;
  watch_closely();
}

void QueuePair::watch_closely() noexcept {
  if (!hot() || is_awaited_.load(std::memory_order_relaxed)) return;
  is_awaited_ = true;
  schedule(Clock::now() + shortest_check_period);
}

void QueuePair::set_hot(bool hot) noexcept {
  heat_ = 0;
  hot_ = hot;
  responder_->inbox().terms.set(&Inbox::Terms::hot, hot);
  requester_->set_mood(hot ? Inbox::Mood::polling : Inbox::Mood::idle);
  for_each_cq([&](CompletionQueue& cq) { cq.set_hot(*this, hot); });
}

void QueuePair::cool(std::span<QueuePair* const> queue_pairs) noexcept {
  if (queue_pairs.empty()) return;
  for (QueuePair* queue_pair : queue_pairs) queue_pair->set_hot(false);
  heavy_fence();  // Peers now signal, and whatever they did without signalling is visible.
  for (QueuePair* queue_pair : queue_pairs) queue_pair->progress();
}

void QueuePair::call_service() noexcept {
  shm::call_service(node().directory, index_of(number()), node().service.doorbell());
}

void QueuePair::schedule(Clock::time_point due) noexcept {
  if (due >= due_.load()) return;
  due_ = due;
  node().service.watch(index_of(number()));
}

bool QueuePair::serve() noexcept {
  const GroupLock::Guard guard(group_);
  for_each_cq([&](const CompletionQueue& cq) {
    if (!cq.overrun() || current_state() == IBV_QPS_ERR) return;
    raise(IBV_EVENT_QP_FATAL);
    enter_error();
  });
  const std::uint32_t before = responder_->consumed();
  watch_closely();  // Nobody calls a hot queue pair, unless it has kept them waiting.
  progress();
  return responder_->consumed() != before;
}

Clock::time_point QueuePair::tend(Clock::time_point now) noexcept {
  if (const auto due = due_.load(); now < due) return due;
  std::uint32_t polls = 0;
  for_each_cq([&](const CompletionQueue& cq) { polls += cq.polls(); });
  // Taking the lock would cost the poller its bias.
  if (std::exchange(polls_seen_, polls) != polls && hot()) {
    check_period_ = is_awaited_.exchange(false) ? shortest_check_period
                                                : std::min(2 * check_period_, longest_check_period);
    return due_ = now + check_period_;
  }

  const GroupLock::Guard guard(group_);
  due_ = Clock::time_point::max();
  if (!hot()) {
    progress();
    return due_;
  }
  // A program that polls now and then, and otherwise watches memory, is better left cold.
  const bool kept_peer_waiting = responder_->has_chore();
  heat_needed_ = kept_peer_waiting ? std::min(heat_needed_ * 16, most_heat_needed)
                                   : std::max(heat_needed_ / 2, least_heat_needed);
  QueuePair* const self = this;
  cool({&self, 1});
  return due_;
}

}  // namespace verbena::shm
