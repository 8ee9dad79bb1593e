#include "channel/messenger/core.hpp"

#include <format>

namespace verbena::detail {

MessengerCore::MessengerCore(Channel channel, const MessengerOptions& options)
    : link(std::move(channel), options),
      sender(link),
      receiver(link),
      terms(agree(link.greeting(), link.greeting())) {}

void MessengerCore::dispatch_arrivals() noexcept {
  if (!receiver.trusts_arrivals()) return;
  try {
    if (!has_met_peer_) meet_peer();
    while (link.has_arrival()) {
      if (const auto credit = receiver.accept()) sender.refund(*credit);
    }
  } catch (const Error& violation) {
    receiver.distrust_arrivals();
    link.fail(
        link.error(violation.code(), Operation::receive, violation.cause(), violation.remedy()));
  }
}

void MessengerCore::meet_peer() {
  const auto greeting = messaging::Greeting::decode(link.peer_greeting());
  link.pop_arrival();
  has_met_peer_ = true;
  terms = agree(link.greeting(), greeting);
  sender.open(greeting, terms);
  receiver.open(terms);
}

Error MessengerCore::timeout_error(Operation operation) const {
  if (!link.is_open()) {
    const Error& why = *link.channel().error();  // NOLINT(bugprone-unchecked-optional-access)
    return link.error(Errc::timeout, operation, "the deadline passed, and " + why.cause(),
                      why.remedy());
  }
  if (!has_met_peer_) {
    return link.error(Errc::timeout, operation, "the peer had not greeted by the deadline",
                      "Make a Messenger on both ends of the channel.");
  }
  return link.error(Errc::timeout, operation,
                    operation == Operation::receive ? "no message had come by the deadline"
                                                    : "the peer had made no room by the deadline",
                    "Nothing was lost, and the connection can still be used.");
}

std::optional<std::size_t> insist(const Receipt& receipt, const MessengerLink* link) {
  if (receipt.has_message()) return receipt.size;
  if (receipt.status == Receipt::Status::end_of_stream) return std::nullopt;
  throw ShortBuffer(
      {.operation = "receive",
       .peer = link != nullptr ? link->channel().peer() : "",
       .cause = std::format("the buffer is too short for a message of {} bytes", receipt.size),
       .remedy = "The message is still first in line: receive it into a longer buffer.",
       .rank = link != nullptr ? link->channel().rank() : std::nullopt},
      receipt.size);
}

bool MessengerCore::advance(StartedSend& send) {
  return send.is_done = send.is_done || sender.advance(send.message);
}

bool MessengerCore::advance(StartedReceive& receive) {
  Receipt& receipt = receive.receipt;
  if (receipt.status == Receipt::Status::not_yet) receipt = receiver.advance(receive.destination);
  return receipt.status != Receipt::Status::not_yet;
}

// A failure lasts, so the operation's own wait will meet it again and report it.
void MessengerCore::advance_started() noexcept {
  dispatch();
  try {
    if (started_send_) advance(*started_send_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  try {
    // Any other message can wait whole in the area, where cancelling will not lose it.
    if (started_receive_ && receiver.is_large_next()) advance(*started_receive_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

void MessengerCore::start_send(messaging::Outgoing message) {
  sender.claim();
  started_send_ = {message};
  advance_started();
}

bool MessengerCore::wait_for_send(Deadline deadline) {
  StartedSend& send = started_send_.value();  // NOLINT(bugprone-unchecked-optional-access)
  persist(deadline, [&] {
    dispatch();
    return advance(send);
  });
  return send.is_done;
}

bool MessengerCore::cancel_started_send() noexcept {
  const bool was_sent = (started_send_ && started_send_->is_done) || sender.cancel();
  started_send_.reset();
  sender.unclaim();
  return was_sent;
}

void MessengerCore::start_receive(std::span<std::byte> into) {
  receiver.claim();
  started_receive_ = {{.buffer = into, .is_patient = true}};
}

Receipt MessengerCore::wait_for_receive(Deadline deadline) {
  StartedReceive& receive = started_receive_.value();  // NOLINT(bugprone-unchecked-optional-access)
  persist(deadline, [&] {
    dispatch();
    return advance(receive);
  });
  return receive.receipt;
}

Receipt MessengerCore::cancel_started_receive() noexcept {
  const Receipt receipt = started_receive_ ? started_receive_->receipt : Receipt{};
  started_receive_.reset();
  receiver.cancel();
  receiver.unclaim();
  return receipt;
}

}  // namespace verbena::detail
