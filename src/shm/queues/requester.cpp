// What ends a request: the peer's progress, a failure, or a timer.

#include "shm/queues/requester.hpp"

#include <algorithm>
#include <chrono>

#include "shm/queues/requester_inline.hpp"

namespace verbena::shm {
namespace {

constexpr std::uint8_t retry_for_ever = 7;

/// How long an unreliable request waits for a peer that is stopped or has a full inbox.
constexpr std::chrono::seconds unreliable_patience{1};

/// With this many requests waiting, there is work enough to look at the peer's progress only so
/// often. Each look takes a cache line from the peer, which stalls it.
constexpr std::uint32_t long_backlog = 32;
constexpr std::chrono::nanoseconds between_looks{1000};

constexpr std::chrono::microseconds patience_with_a_hot_peer{900};
/// A hot queue pair looks for a stalled or dead peer only so often.
constexpr std::uint32_t looks_per_full_look = 16;

/// The times that ibv_modify_qp(3) gives `min_rnr_timer`: 0.01 ms, 0.02, 0.03, 0.04, 0.06 and so
/// on.
constexpr std::chrono::microseconds rnr_delay(unsigned code) noexcept {
  if (code == 0) code = 32;
  return std::chrono::microseconds(code == 1 ? 10 : (code % 2 == 0 ? 10 : 15) << code / 2);
}
static_assert(rnr_delay(12).count() == 640 && rnr_delay(31).count() == 491'520 &&
              rnr_delay(0).count() == 655'360);

}  // namespace

Requester::Requester(QueuePair& queue_pair, SendQueue queue) noexcept
    : queue_pair_(queue_pair),
      queue_(std::move(queue)),
      reliable_(queue_pair.qp_base.qp_type == IBV_QPT_RC ||
                queue_pair.qp_base.qp_type == IBV_QPT_XRC_SEND) {}

void Requester::connect(std::shared_ptr<Peer> peer, std::uint32_t queue_pair) {
  link_.emplace(std::move(peer), queue_pair, queue_pair_.node().service.doorbell());
  if (queue_pair_.owner().settings.always_streams) link_->always_stream();
}

void Requester::review() noexcept {
  close_run();
  const Settings& settings = queue_pair_.owner().settings;
  const bool staged_faults = settings.delay.count() != 0 || settings.fail_after != Settings::never;
  shortcuts_open_ = attached() && !link_->terms().wants_times &&
                    queue_pair_.current_state() == IBV_QPS_RTS && queue_pair_.port_is_up() &&
                    !staged_faults && queue_pair_.qp_base.qp_type != IBV_QPT_XRC_SEND;
  quick_way_open_ = shortcuts_open_ && reliable_ && link_->paired();
}

void Requester::set_mood(Inbox::Mood mood) noexcept {
  mood_ = mood;
  if (attached()) link_->inbox().notices.mood = mood;
}

[[gnu::noinline]] void Requester::advance(bool eagerly) noexcept {
  const ibv_qp_state state = queue_pair_.current_state();
  if (state == IBV_QPS_ERR || state == IBV_QPS_SQE) return flush();
  if (!eagerly && queue_.posted - queue_.settled >= long_backlog) {
    const auto now = Clock::now();
    if (now - last_look_ < between_looks) return;
    last_look_ = now;
  }
  if (++looks_ % looks_per_full_look != 0 && !eagerly && awaits_only_news()) return;

  // Most requests need no news from the peer to start, and fetching it takes a while.
  issue_waiting();
  if (!idle()) {
    do {
      settle();
    } while (issue_waiting() && !idle());
  }
  tell_peer();
  if (idle()) return;
  if (queue_.issued != queue_.posted) queue_pair_.watch_closely();
  prod_peer();
  watch_stall();
}

/// Whether all is issued, and the peer has done nothing since the last look.
inline bool Requester::awaits_only_news() noexcept {
  if (!attached() || queue_.issued != queue_.posted || news_ != 0) return false;
  // A lone answer then travels together with the news of it.
  if (const Request& oldest = queue_.request(queue_.settled);
      oldest.expects_answer && queue_.settled + 1 == queue_.posted) {
    Inbox& inbox = link_->inbox();
    __builtin_prefetch(inbox.staged(inbox.slot(oldest.first_slot).fragment));
  }
  return link_->consumed() == link_->reusable() && link_->credit().receives == credit_.receives;
}

/// A hot peer is not told of requests, and may have stopped polling.
void Requester::prod_peer() noexcept {
  if (!attached() || (queue_pair_.hot() && looks_ % looks_per_full_look != 0)) return;
  const std::uint32_t consumed = link_->consumed();
  if (consumed == link_->published() || link_->cold_after_push()) return;
  const auto now = Clock::now();
  if (consumed != prod_.consumed) prod_ = {consumed, now, patience_with_a_hot_peer};
  if (now - prod_.since < prod_.patience) return;
  prod_.patience = 2 * (now - prod_.since);
  link_->demand_service();
}

[[gnu::noinline]] void Requester::settle() noexcept {
  if (!attached()) return;
  const std::uint32_t consumed = link_->consumed();
  credit_ = link_->credit();
  while (reliable_ && (!is_oldest() || in_inbox_)) {
    Request& request = queue_.request(queue_.settled);
    if (request.expects_answer && !collect_answers(request, consumed)) return;
    if (is_oldest() || !(reached(consumed, request.end_slot) || is_sure_to_land(request))) break;
    answered_ = 0;
    finish(request);
  }
  link_->reuse_up_to(consumed);
}

bool Requester::collect_answers(Request& request, std::uint32_t consumed) noexcept {
  const auto next_slot = [&] { return request.first_slot + answered_; };
  const auto is_answered = [&] {
    return next_slot() != request.end_slot && !reached(next_slot(), consumed);
  };
  if (!is_answered()) return true;

  Scattered local;
  if (const auto refused =
          local.claim(queue_pair_.directory, queue_pair_.claimant, queue_.work(queue_.settled).sges,
                      request.length, local_write)) {
    queue_pair_.explain(*refused, queue_pair_.claimant, "answer");
    fail(IBV_WC_LOC_PROT_ERR);
    return false;
  }
  for (; is_answered() && request.length != 0; ++answered_) {
    const Fragment fragment = link_->inbox().slot(next_slot()).fragment;
    local.scatter(fragment.offset, link_->inbox().staged(fragment),
                  std::min<std::uint32_t>(fragment.bytes, request.length));
  }
  return true;
}

void Requester::fail(ibv_wc_status status) noexcept {
  queue_pair_.owner().explain("request {} of queue pair {:#x} failed: {}",
                              queue_.request(queue_.settled).id, queue_pair_.number(),
                              ::ibv_wc_status_str(status));
  flush(status);
  queue_pair_.fail_sends();
}

void Requester::withdraw() noexcept {
  if (!reliable_ || !attached() || drained()) return;
  Inbox::Notices& notices = link_->inbox().notices;
  notices.withdrawn_from = queue_.request(queue_.settled).first_slot;
  notices.withdrawn = true;
}

void Requester::settle_and_flush() noexcept {
  settle();
  tell_peer();
  flush();
}

void Requester::flush(ibv_wc_status first_status) noexcept {
  withdraw();
  sent_ = answered_ = 0;
  in_inbox_ = false;
  queue_.issued = queue_.posted;
  for (ibv_wc_status status = first_status; !idle(); status = IBV_WC_WR_FLUSH_ERR) {
    const std::uint64_t id = queue_.request(queue_.settled++).id;
    next_completion(true) = {.wr_id = id, .status = status, .qp_num = queue_pair_.number()};
  }
}

bool Requester::lacks_only_receives() noexcept {
  if (idle() || queue_.issued != queue_.posted || queue_.posted - queue_.settled >= long_backlog ||
      !link_->terms().advertises) {
    return false;
  }
  for (std::uint32_t number = queue_.settled; number != queue_.posted; ++number) {
    if (!queue_.request(number).predictable) return false;
  }
  return reached(queue_.request(queue_.settled).receive, credit_.receives);
}

void Requester::tell_peer() noexcept {
  const unsigned news = std::exchange(news_, 0);
  if (!attached() || (news == 0 && idle()) || !link_->cold_after_push()) return;

  if ((news & News::chore) == 0 && lacks_only_receives()) {
    if (news != 0) link_->announce_arrival();
  } else if (!idle() || (news & News::chore) != 0 || !link_->terms().advertises) {
    // Once is enough for any slot: a peer that starves goes on by itself after its next post.
    const std::uint32_t published = link_->published();
    if (std::exchange(service_demanded_at_, published) != published &&
        link_->consumed() != published) {
      link_->demand_service();
    }
  } else if (reliable_) {
    link_->announce_completion((news & News::solicited) != 0);
  } else {
    link_->announce_arrival();
  }
}

Requester::Stall Requester::diagnose() noexcept {
  if (!reliable_) return Stall::peer_is_working;
  const bool started = !drained();
  if (!started && (queue_pair_.current_state() != IBV_QPS_RTS ||
                   Clock::now() < queue_.work(queue_.issued).not_before)) {
    return Stall::peer_is_working;
  }
  if (!attached() && link_->peer().owes_answer()) return Stall::peer_is_working;
  if (!attached() || !link_->open() || !queue_pair_.port_is_up()) return Stall::unreachable;
  if (queue_pair_.attributes().rnr_retry == retry_for_ever) return Stall::peer_is_working;

  const Request& oldest = queue_.request(queue_.settled);
  const std::uint32_t receive = is_oldest() ? receives_taken_ : oldest.receive;
  const bool starved = link_->terms().advertises ? reached(receive, credit_.receives)
                                                 : link_->inbox().progress.starved.load();
  return oldest.takes_receive && starved ? Stall::receiver_not_ready : Stall::peer_is_working;
}

Clock::time_point Requester::stall_deadline() const noexcept {
  const ibv_qp_attr& attributes = queue_pair_.attributes();
  if (stall_ == Stall::receiver_not_ready) {
    return stalled_since_ + attributes.rnr_retry * rnr_delay(link_->terms().rnr_timer);
  }
  if (stall_ != Stall::unreachable || attributes.timeout == 0) return Clock::time_point::max();
  return stalled_since_ +
         (attributes.retry_cnt + 1) * std::chrono::nanoseconds(4096LL << attributes.timeout);
}

void Requester::note_stall(Stall stall) noexcept {
  if (stall == stall_ && stalled_request_ == queue_.settled) return;
  stall_ = stall;
  overdue_ = false;
  stalled_request_ = queue_.settled;
  stalled_since_ = Clock::now();
}

void Requester::watch_stall() noexcept {
  const Stall stall = diagnose();
  if (stall == Stall::peer_is_working && queue_pair_.hot()) return;
  note_stall(stall);

  if (stall == Stall::unreachable) {
    settle();  // The peer may have finished more before it closed.
    if (idle() || stalled_request_ != queue_.settled) return;
    const ibv_wc_status fault = attached() ? link_->terms().fault.load() : IBV_WC_SUCCESS;
    if (fault != IBV_WC_SUCCESS && !drained() &&
        reached(link_->consumed(), queue_.request(queue_.settled).first_slot)) {
      return fail(fault);
    }
    // Retrying cannot bring a process back.
    if (link_->peer().gone()) return fail(IBV_WC_RETRY_EXC_ERR);
  }
  // The look that decides must come after the deadline, however long this thread was preempted.
  if (stall != Stall::peer_is_working &&
      std::exchange(overdue_, Clock::now() >= stall_deadline())) {
    fail(stall == Stall::unreachable ? IBV_WC_RETRY_EXC_ERR : IBV_WC_RNR_RETRY_EXC_ERR);
  }
}

bool Requester::gives_up_on_delivery() noexcept {
  if (Clock::now() < queue_.work(queue_.issued).not_before) return false;
  if (link_ && link_->peer().reach() != Peer::Reach::pending && !reach_peer()) return true;
  note_stall(Stall::peer_is_working);
  return Clock::now() - stalled_since_ > unreliable_patience;
}

Clock::time_point Requester::next_check() noexcept {
  using namespace std::chrono_literals;
  const auto now = Clock::now();
  const auto pause = std::clamp<Clock::duration>((now - stalled_since_) / 4, 1ms, 100ms);
  auto due = std::min(now + pause, stall_deadline());
  if (queue_.issued != queue_.posted && queue_.work(queue_.issued).not_before > now) {
    due = std::min(due, queue_.work(queue_.issued).not_before);
  }
  return due;
}

}  // namespace verbena::shm
