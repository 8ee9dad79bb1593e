#include <algorithm>

#include <verbena/channel/core.hpp>

#include "channel/checked.hpp"
#include "channel/farewell.hpp"

namespace verbena::detail {
namespace {

/// How long a cancellation waits to learn that unsignalled requests had in fact finished.
constexpr std::chrono::milliseconds confirmation_time(20);

}  // namespace

void ChannelCore::finish(Operation operation, Sequence sequence, Deadline deadline) {
  if (!watch(operation, sequence, deadline)) [[unlikely]] {
    time_out(operation, sequence);
  }
}

void ChannelCore::time_out(Operation operation, Sequence sequence) {
  end(ChannelState::failed,
      make_error(Errc::timeout, operation, "it had not finished by the deadline",
                 "A posted request cannot be withdrawn, so the channel has ended. "
                 "Pending::wait_for waits without ending it."));
  outcome(operation, sequence);  // It may have won the race with the cancellation.
}

bool ChannelCore::watch(Operation operation, Sequence sequence, Deadline deadline) {
  const WorkQueue& queue = queue_of(operation);
  if (is_open()) {
    ask_for_completion(operation, sequence);
    reactor_->wait_until([&] { return sequence <= queue.completed || notice_farewell(); },
                         std::min(deadline, scope_deadline));
  }
  return outcome(operation, sequence);
}

bool ChannelCore::test(Operation operation, Sequence sequence) {
  if (is_open()) {
    ask_for_completion(operation, sequence);
    reactor_->poll();
    if (sequence > queue_of(operation).completed) notice_farewell();
  }
  return outcome(operation, sequence);
}

bool ChannelCore::outcome(Operation operation, Sequence sequence) {
  if (sequence <= queue_of(operation).completed) return true;
  if (!is_open()) throw_ended(operation, true);
  return false;
}

void ChannelCore::mark_tail(Operation operation) {
  // The next burst is likely to be as long, and a signal on its last request spares the probe.
  signal_every(std::clamp<Sequence>(sends.posted - sends.completed, 1, longest_signal_interval_));
  if (const int error = post_probe()) end(ChannelState::failed, refusal(operation, error));
}

void ChannelCore::cancel(Sequence send, Sequence receive) noexcept {
  const auto settled = [&] {
    return !is_open() || (send <= sends.completed && receive <= receives.completed);
  };
  if (is_inherited()) return;
  const checked::SlowCall call(reactor_);
  while (!settled() && reactor_->take()) {
  }
  if (!settled() && receive <= receives.completed && has_unsignalled(send)) {
    ask_for_completion(Operation::transfer, send);
    reactor_->wait_until(settled, confirmation_time);
  }
  if (settled()) return;
  end(ChannelState::failed,
      make_error(Errc::cancelled, Operation::probe, "an unfinished request was cancelled",
                 "Dropping a Pending or leaving a scope by an exception cancels, and a posted "
                 "request can only be withdrawn by ending the channel."));
}

void ChannelCore::complete_unusual(const ibv_wc& completion) noexcept {
  const RequestId id{completion.wr_id};
  if (completion.status == IBV_WC_SUCCESS) {
    // An empty message is the user's, unless it follows the last one that a farewell counts.
    const std::optional<Sequence> messages = farewell();
    if (!messages || receives.completed < *messages)
      return record_arrival(receives.completed + 1, completion);
  }
  WorkQueue& queue = queue_of(id.operation());
  const bool is_first = queue.flushed <= queue.completed;
  queue.flushed = id.sequence(queue.completed);
  // An unsignalled request that fails does complete, so those before this one have succeeded.
  if (is_first && &queue == &sends) queue.completed = queue.flushed - 1;
  note_failure(completion);
}

void ChannelCore::note_failure(const ibv_wc& completion) noexcept {
  // The other queue's flush may be polled ahead of its cause.
  if (!first_failure_ ||
      (first_failure_->status == IBV_WC_WR_FLUSH_ERR && completion.status != IBV_WC_WR_FLUSH_ERR)) {
    first_failure_ = completion;
  }
  reactor_->has_failures_ |= is_open();
}

void ChannelCore::attend(RequestId completed) noexcept {
  const bool is_news = completed.operation() != Operation::probe || !last_probe_was_idle_ ||
                       sends.completed != last_probe_;
  if (is_news) reactor_->push_ready(*this);
  // The ledger goes first, since the end of a lease may be the end of its region.
  needs_attention_ = (ledger_ && ledger_->settle()) || (has_poller && !is_ready_);
  const auto release = [this](PoolLeases& leases, const WorkQueue& queue) {
    if (leases.empty()) return;
    leases.release_before(queue.completed + 1);
    needs_attention_ |= !leases.empty();
  };
  release(send_leases_, sends);
  release(receive_leases_, receives);
}

void ChannelCore::check_on_peer() {
  if (native_ == nullptr || !is_peer_ready() || notice_farewell()) return;
  const auto activity = [this] { return last_request() + receives.completed; };
  const bool is_idle = std::exchange(activity_, activity()) == activity();
  // A signalled request that is in flight does the work of a probe.
  const bool needs_probe = sends.posted == sends.completed || has_unsignalled(sends.posted);
  if (probe_ == Probe::never || !is_idle || !needs_probe) return;
  if (const int error = post_probe()) end(ChannelState::failed, refusal(Operation::probe, error));
}

std::optional<Sequence> ChannelCore::farewell() const noexcept {
  return Farewell::decode(farewells_.data());
}

bool ChannelCore::accept_farewell() {
  const std::optional<Sequence> messages = farewell();
  if (!messages || receives.completed < *messages) return false;
  while (is_open() && reactor_->take()) {
  }
  end(ChannelState::peer_closed, peer_closed_error());
  return true;
}

}  // namespace verbena::detail
