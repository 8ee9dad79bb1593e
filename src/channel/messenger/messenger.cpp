// Each call tries its direction's quick way first, and leaves the rest to a function of its own so
// that the quick way pays for no large stack frame.

#include <verbena/channel/messenger.hpp>

#include "channel/messenger/core.hpp"

namespace verbena {
namespace {

using detail::MessengerCore;

[[gnu::noinline]] bool send_slowly(MessengerCore& core, std::span<const std::byte> message,
                                   Deadline deadline) {
  return core.persist(deadline, [&] {
    core.dispatch();
    return core.sender.send({message});
  });
}

bool send_at_once(MessengerCore& core, std::span<const std::byte> message) {
  return core.sender.pack_quickly(message) || core.sender.send_promptly(message);
}

[[gnu::noinline]] void send_or_throw(MessengerCore& core, std::span<const std::byte> message,
                                     Deadline deadline) {
  if (send_at_once(core, message) || send_slowly(core, message, deadline)) return;
  core.sender.cancel();
  throw core.timeout_error(detail::Operation::send);
}

[[gnu::noinline]] Receipt receive_slowly(MessengerCore& core, std::span<std::byte> into,
                                         Deadline deadline) {
  messaging::Destination to{.buffer = into, .is_patient = deadline != no_wait};
  Receipt receipt;
  core.persist(deadline, [&] {
    if (const std::size_t size = core.receiver.receive_promptly(into)) {
      receipt = {Receipt::Status::message, size, into.data()};
      return true;
    }
    core.dispatch();
    if (core.receiver.is_starved()) return false;
    receipt = core.receiver.receive(to);
    return receipt.status != Receipt::Status::not_yet;
  });
  return receipt;
}

[[gnu::noinline]] std::size_t receive_or_throw(MessengerCore& core, std::span<std::byte> into,
                                               Deadline deadline) {
  if (core.wait_if_idle(deadline)) {
    if (const std::size_t size = core.receiver.receive_quickly(into)) return size;
  }
  if (const std::size_t size = core.receiver.receive_promptly(into)) return size;
  const Receipt receipt = receive_slowly(core, into, deadline);
  if (receipt.has_message()) return receipt.size;
  if (receipt.status != Receipt::Status::not_yet) {
    return detail::insist(receipt, &core.link).value_or(detail::no_more_messages);
  }
  core.receiver.cancel();
  throw core.timeout_error(detail::Operation::receive);
}

}  // namespace

void detail::throw_opaque_memory() {
  throw Error(Errc::invalid_argument,
              {.operation = "copying memory",
               .cause = "the CPU cannot reach it",
               .remedy = "Use host memory, or leave it to the device: a Channel takes it, and so "
                         "does Messenger::send_in_place."});
}

Messenger::Messenger(Channel channel, const MessengerOptions& options)
    : core_(std::make_shared<MessengerCore>(std::move(channel), options)) {}

void Messenger::send(MessageBytes message, Deadline deadline) {
  if (!core_->sender.send_quickly(message)) send_or_throw(*core_, message, deadline);
}

bool Messenger::try_send(MessageBytes message, Deadline deadline) {
  return core_->sender.send_quickly(message) || send_at_once(*core_, message) ||
         send_slowly(*core_, message, deadline);
}

void Messenger::cancel_send() noexcept {
  if (!core_->sender.is_claimed()) core_->sender.cancel();
}

bool Messenger::send_is_midway() const noexcept { return core_->sender.is_midway(); }

PendingSend Messenger::start_send(MessageBytes message) {
  core_->start_send({message});
  return PendingSend(core_);
}

void Messenger::send_in_place(Slice<const std::byte> message, Deadline deadline) {
  start_send_in_place(message).wait(deadline);
}

PendingSend Messenger::start_send_in_place(Slice<const std::byte> message) {
  if (message.empty()) return start_send({});
  if (!channel().pd().owns(message.raw())) detail::throw_foreign_region("send", message.raw());
  core_->start_send({message, message.raw().region});
  return PendingSend(core_);
}

std::span<std::byte> Messenger::reserve(std::size_t bytes, Deadline deadline) {
  if (const auto room = try_reserve(bytes, deadline)) return *room;
  throw core_->timeout_error(detail::Operation::send);
}

std::optional<std::span<std::byte>> Messenger::try_reserve(std::size_t bytes, Deadline deadline) {
  std::optional<std::span<std::byte>> room;
  core_->persist(deadline, [&] {
    core_->dispatch();
    room = core_->sender.reserve(bytes);
    return room.has_value();
  });
  return room;
}

void Messenger::commit(std::size_t bytes) { core_->sender.commit(bytes); }
void Messenger::begin_batch() noexcept { core_->sender.begin_batch(); }
void Messenger::end_batch() noexcept { core_->sender.end_batch(); }

void Messenger::shutdown(Deadline deadline) {
  if (!try_shutdown(deadline)) throw core_->timeout_error(detail::Operation::send);
}

bool Messenger::try_shutdown(Deadline deadline) {
  return core_->persist(deadline, [&] {
    core_->dispatch();
    return core_->sender.shutdown();
  });
}

std::size_t Messenger::receive_size(MessageBuffer into, Deadline deadline) {
  if (const std::size_t size = core_->receiver.receive_quickly(into)) return size;
  return receive_or_throw(*core_, into, deadline);
}

Receipt Messenger::try_receive(MessageBuffer into, Deadline deadline) {
  if (const std::size_t size = core_->receiver.receive_quickly(into)) {
    return {Receipt::Status::message, size, into.data()};
  }
  return receive_slowly(*core_, into, deadline);
}

void Messenger::cancel_receive() noexcept {
  if (!core_->receiver.is_claimed()) core_->receiver.cancel();
}

bool Messenger::receive_is_midway() const noexcept { return core_->receiver.is_midway(); }

PendingReceive Messenger::start_receive(MessageBuffer into) {
  core_->start_receive(into);
  return PendingReceive(core_);
}

std::optional<std::span<const std::byte>> Messenger::borrow(Deadline deadline) {
  const Receipt receipt = try_borrow(deadline);
  if (receipt.status == Receipt::Status::not_yet)
    throw core_->timeout_error(detail::Operation::receive);
  return receipt.has_message() ? std::optional(receipt.bytes()) : std::nullopt;
}

Receipt Messenger::try_borrow(Deadline deadline) {
  Receipt receipt;
  core_->persist(deadline, [&] {
    core_->dispatch();
    receipt = core_->receiver.borrow();
    return receipt.status != Receipt::Status::not_yet;
  });
  return receipt;
}

void Messenger::release() noexcept { core_->receiver.release(); }

std::optional<Bytes> Messenger::receive_bytes(Deadline deadline) {
  const auto message = borrow(deadline);
  if (!message) return std::nullopt;
  Bytes bytes;
  core_->receiver.keep(*message, bytes);
  return bytes;
}

Receipt Messenger::try_receive_bytes(Bytes& into, Deadline deadline) {
  const Receipt receipt = try_borrow(deadline);
  if (!receipt.has_message()) return receipt;
  core_->receiver.keep(receipt.bytes(), into);
  return {Receipt::Status::message, into.size(), into.data()};
}

const Channel& Messenger::channel() const noexcept { return core_->link.channel(); }
void Messenger::set_token(std::uint64_t token) noexcept { core_->link.channel().set_token(token); }
void Messenger::abort() noexcept { core_->link.channel().abort(); }
std::size_t Messenger::ring_bytes() const noexcept { return core_->terms.ring_bytes; }
std::uint64_t Messenger::max_message_bytes() const noexcept {
  return core_->terms.max_message_bytes;
}

}  // namespace verbena
