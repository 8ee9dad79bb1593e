#include <algorithm>
#include <format>

#include <verbena/channel/channel.hpp>
#include <verbena/channel/scope.hpp>

namespace verbena {

Scope::Scope(Channel& channel, Deadline deadline) noexcept
    : core_(*channel.core_), keep_alive_(core_), next_receive_(core_.receives.posted + 1) {
  if (deadline < core_.scope_deadline) {
    outer_deadline_ = std::exchange(core_.scope_deadline, deadline);
  }
}

Scope::~Scope() {
  cancel();
  if (outer_deadline_) core_.scope_deadline = *outer_deadline_;
}

detail::Sequence Scope::wanted_receive() const noexcept {
  return core_.state() == ChannelState::closed ? 0 : last_receive_;
}

void Scope::await_all(Deadline deadline) {
  core_.await(Operation::transfer, last_send_, deadline);
  core_.await(Operation::receive, wanted_receive(), deadline);
}

bool Scope::watch_all(Deadline timeout) {
  if (!core_.watch(Operation::transfer, last_send_, timeout) ||
      !core_.watch(Operation::receive, wanted_receive(), timeout)) {
    return false;
  }
  wait();
  return true;
}

bool Scope::test_all() {
  if (last_send_ > core_.sends.completed && !core_.test(Operation::transfer, last_send_)) {
    return false;
  }
  if (wanted_receive() > core_.receives.completed &&
      !core_.test(Operation::receive, wanted_receive())) {
    return false;
  }
  wait();
  return true;
}

void Scope::cancel() noexcept {
  if (!has_succeeded()) core_.cancel(last_send_, last_receive_);
  last_send_ = last_receive_ = 0;
}

void Scope::expect_all_awaited() {
  const bool sends_awaited = last_send_ <= core_.sends.awaited;
  const bool receives_awaited =
      wanted_receive() <= std::max(core_.receives.awaited, next_receive_ - 1);
  if (sends_awaited && receives_awaited) return;
  if (!core_.is_open()) wait();  // A failure says more.
  cancel();
  throw core_.make_error(Errc::cancelled, sends_awaited ? Operation::receive : Operation::transfer,
                         "a manual scope ended without waiting for it",
                         "Wait for each request inside the scope, or use Channel::scope.");
}

void Scope::await_next(Deadline deadline) {
  if (next_receive_ > core_.receives.completed) {
    expect_next_posted();
    core_.finish(Operation::receive, next_receive_, deadline);
  }
  if (core_.is_overwritten(next_receive_)) {
    throw core_.make_error(
        Errc::out_of_range, Operation::receive, "the next result has been overwritten",
        std::format("Call next_received before {} more receives complete.", core_.receives.depth));
  }
}

bool Scope::test_next() {
  expect_next_posted();
  return core_.test(Operation::receive, next_receive_);
}

void Scope::expect_next_posted() const {
  if (next_receive_ <= core_.receives.posted || !core_.is_open()) return;
  throw core_.make_error(Errc::invalid_argument, Operation::receive,
                         "a result was asked for, and no receive is posted",
                         "Call Scope::receive first.");
}

}  // namespace verbena
