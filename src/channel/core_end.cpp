#include <unistd.h>

#include <algorithm>
#include <exception>
#include <format>

#include <verbena/channel/core.hpp>

#include "channel/checked.hpp"
#include "channel/farewell.hpp"
#include "channel/operation_name.hpp"
#include "verbs/reachability.hpp"

namespace verbena::detail {
namespace {

/// How long a destructor waits for its farewell to be acknowledged. A lost packet or a busy
/// software device should not make an orderly end look like a crash.
constexpr std::chrono::milliseconds farewell_time(250);

/// How long a flush may take before the queue pair is reset instead.
constexpr std::chrono::milliseconds flush_time(250);
constexpr std::chrono::milliseconds acknowledgement_time(20);

bool is_drained(const WorkQueue& queue) {
  return std::max(queue.completed, queue.flushed) >= queue.posted;
}

}  // namespace

void ChannelCore::close(Deadline deadline) {
  const checked::SlowCall call(reactor_);
  if (!is_open()) return;
  await(Operation::transfer, last_request(), deadline);
  stop_events();
  say_farewell(std::min(deadline, scope_deadline));
  finish_closing();
}

bool ChannelCore::try_close() {
  const checked::SlowCall call(reactor_);
  if (!is_open()) return true;
  if (!test(Operation::transfer, last_request()) || !try_farewell()) return false;
  stop_events();
  finish_closing();
  return true;
}

void ChannelCore::stop_events() noexcept {
  end_was_reported_ = true;
  reactor_->remove_ready(*this);
}

void ChannelCore::finish_closing() {
  if (is_open()) drain();
  // Whatever has become of the peer meanwhile, all that was sent has arrived.
  record_end(ChannelState::closed,
             make_error(Errc::channel_ended, Operation::probe, "this side closed the channel"));
}

void ChannelCore::abort() noexcept {
  const checked::SlowCall call(reactor_);
  if (!is_open()) return;
  end(ChannelState::failed,
      make_error(Errc::cancelled, Operation::probe, "this side aborted the channel"));
}

void ChannelCore::abandon() noexcept {
  if (!reactor_) return;
  const checked::SlowCall call(reactor_);
  if (native_ != nullptr && is_open()) {
    if (!is_inherited()) {
      if (std::uncaught_exceptions() <= exceptions_at_start_) say_farewell(farewell_time);
      if (is_open()) drain();
    }
    // Not `closed`, which would excuse a scope from reporting its unfinished receives.
    record_end(ChannelState::failed,
               make_error(Errc::channel_ended, Operation::probe, "the channel was destroyed"));
  }
  owner = nullptr;
  native_ = nullptr;
  qp_ = {};
  prepared_ = {};
  farewells_ = {};
  std::exchange(reactor_, nullptr)->leave(*this, seat_);
}

bool ChannelCore::is_inherited() const noexcept { return ::getpid() != process_; }

void ChannelCore::say_farewell(Deadline deadline) {
  reactor_->wait_until([this] { return try_farewell(); }, deadline);
}

bool ChannelCore::try_farewell() {
  if (peer_farewell_.empty() || !is_open() || farewell()) return true;
  if (farewell_write_ != 0) return farewell_write_ <= sends.completed;
  if (sends.room() == 0) return false;  // With the probe's slot, one is room for both requests.

  const Slice<std::uint64_t> note = farewells_.slice(Farewell::words);
  Farewell::encode(counters_.sends + notifying_writes_, note.data());
  ibv_sge sge = note.raw().sge();
  // A write wakes nobody, so an empty message follows it. That may never find a receive.
  ibv_send_wr alarm{.opcode = IBV_WR_SEND};
  ibv_send_wr write{.next = &alarm, .sg_list = &sge, .num_sge = 1};
  describe(write, Operation::write, peer_farewell_, {}, sge.length <= max_inline_bytes_);
  farewell_write_ = number_probe(write);
  number_probe(alarm);
  last_probe_was_idle_ = false;
  ++chained_;
  return !qp_.post(write);
}

void ChannelCore::end_after_failure() {
  // A peer that has read the farewell may be gone before the message that follows it.
  if (farewell_write_ != 0) return finish_closing();
  drain();
  const ibv_wc failure = first_failure_.value_or(ibv_wc{});
  Completion completion;
  completion.native() = failure;
  const Operation operation = RequestId{failure.wr_id}.operation();
  // Soft-RoCE has another status for a receive that is too short.
  if (operation == Operation::receive && failure.status == IBV_WC_LOC_QP_OP_ERR) {
    completion.native().status = IBV_WC_LOC_LEN_ERR;
  }

  const bool peer_is_gone = means_no_path(completion.status(), qp_.context());
  if (const auto messages = farewell();
      messages && receives.completed >= *messages &&
      (peer_is_gone || completion.ok() || completion.status() == Status::flushed)) {
    return record_end(ChannelState::peer_closed, peer_closed_error());
  }
  const Error why =
      qp_.error(completion, {.operation = name_of(operation), .peer = peer, .rank = rank});
  record_end(ChannelState::failed, peer_is_gone ? Error(Errc::peer_lost, why.details()) : why);
}

void ChannelCore::end(ChannelState state, Error why) {
  if (!is_open()) return;
  drain();
  record_end(state, std::move(why));
}

// A peer's farewell can be seen before the acknowledgements that it sent first have become
// completions. A flush would then fail requests that have arrived. The embedded device has no such
// lag.
void ChannelCore::await_last_acknowledgements() {
  if (!farewell() || qp_.context().device().is_embedded()) return;
  const auto none_is_due = [this] {
    return sends.completed >= last_request() || has_unsignalled(sends.completed + 1) ||
           sends.flushed > sends.completed;
  };
  reactor_->wait_until(none_is_due, acknowledgement_time);
}

void ChannelCore::drain() {
  if (is_inherited()) return;
  reactor_->draining_ = true;
  await_last_acknowledgements();
  const auto drained = [this] { return is_drained(sends) && is_drained(receives); };
  const std::error_code refusal = qp_.set_error();
  if (refusal == std::errc::device_or_resource_busy) {
    error_ = make_error(refusal, Operation::probe, {},
                        "A stopped peer may still write to this side's memory, and the device "
                        "cannot shut it out. Free that memory instead of reusing it.");
  }
  // Unsignalled requests that have succeeded leave no completion, so a probe marks the end.
  const bool flushing = !refusal && (!has_unsignalled(sends.posted) || post_probe() == 0);
  // Soft-RoCE does not flush a receive that was posted after the queue pair had failed.
  if (!flushing || !reactor_->wait_until(drained, flush_time)) {
    try {
      qp_.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a dead device touches no memory.
    }
    while (reactor_->take()) {
    }
  }
  reactor_->draining_ = false;
}

void ChannelCore::record_end(ChannelState state, Error why) {
  if (is_open() && error_) {  // `drain` has left a warning.
    Error::Details details = why.details();
    details.remedy = error_->remedy();
    why = {why.code(), std::move(details)};
  }
  state_ = state;
  error_ = std::move(why);
  sends.limit = receives.limit = 0;
  if (ledger_) ledger_->settle();
  send_leases_.release_all();
  receive_leases_.release_all();
  keeper_.reset();
  reactor_->push_ready(*this);
  ++reactor_->batches_;  // It is news to whoever waits.
  reactor_->end_failed_channels();
}

Error ChannelCore::make_error(std::error_code code, Operation operation, std::string cause,
                              std::string remedy) const {
  return {code,
          {.operation = name_of(operation),
           .peer = peer,
           .cause = std::move(cause),
           .remedy = std::move(remedy),
           .rank = rank}};
}

Error ChannelCore::peer_closed_error() const {
  return make_error(Errc::peer_closed, Operation::probe, "the peer closed the channel");
}

void ChannelCore::throw_ended(Operation operation, bool was_posted) const {
  const Error& why = error_.value();  // NOLINT(bugprone-unchecked-optional-access): it has ended.
  const bool blames_peer = why.code() == Errc::peer_closed || why.code() == Errc::peer_lost;
  const bool has_culprit = why.operation() != name_of(Operation::probe);
  Error::Details details = make_error({}, operation, why.cause(), why.remedy()).details();
  if (was_posted && has_culprit && operation == Operation::transfer) {
    details.operation = why.operation();
  } else if (has_culprit && !blames_peer && (!was_posted || why.operation() != details.operation)) {
    details.cause =
        std::format("the channel ended with a failed {}: {}", why.operation(), why.cause());
  }
  throw Error(was_posted || blames_peer ? why.code() : Errc::channel_ended, std::move(details));
}

}  // namespace verbena::detail
