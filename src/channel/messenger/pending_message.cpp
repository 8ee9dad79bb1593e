#include <verbena/channel/pending_message.hpp>

#include "channel/messenger/core.hpp"

namespace verbena {
namespace {

[[noreturn]] void throw_was_cancelled(const char* operation) {
  throw Error(Errc::cancelled,
              {.operation = operation, .cause = "it has been cancelled, or has failed before"});
}

}  // namespace

PendingSend& PendingSend::operator=(PendingSend&& other) noexcept {
  if (this == &other) return *this;
  cancel();
  core_ = std::move(other.core_);
  was_sent_ = other.was_sent_;
  return *this;
}

void PendingSend::wait(Deadline deadline) {
  const auto core = core_;
  if (!wait_for(deadline) && !cancel()) throw core->timeout_error(detail::Operation::send);
}

bool PendingSend::wait_for(Deadline timeout) {
  try {
    if (core_ && !core_->wait_for_send(timeout)) return false;
  } catch (...) {
    cancel();
    throw;
  }
  if (!cancel()) throw_was_cancelled("send");
  return true;
}

bool PendingSend::cancel() noexcept {
  if (core_) was_sent_ = std::exchange(core_, nullptr)->cancel_started_send();
  return was_sent_;
}

PendingReceive& PendingReceive::operator=(PendingReceive&& other) noexcept {
  if (this == &other) return *this;
  cancel();
  core_ = std::move(other.core_);
  receipt_ = other.receipt_;
  return *this;
}

std::optional<std::size_t> PendingReceive::wait(Deadline deadline) {
  const auto core = core_;
  if (wait_for(deadline).status == Receipt::Status::not_yet) {
    cancel();
    throw core->timeout_error(detail::Operation::receive);
  }
  return detail::insist(receipt_, core ? &core->link : nullptr);
}

Receipt PendingReceive::wait_for(Deadline timeout) {
  try {
    if (core_ && core_->wait_for_receive(timeout).status == Receipt::Status::not_yet) return {};
  } catch (...) {
    cancel();
    throw;
  }
  if (cancel().status == Receipt::Status::not_yet) throw_was_cancelled("receive");
  return receipt_;
}

Receipt PendingReceive::cancel() noexcept {
  if (core_) receipt_ = std::exchange(core_, nullptr)->cancel_started_receive();
  return receipt_;
}

}  // namespace verbena
