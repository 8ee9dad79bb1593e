#include "channel/messenger/receiver.hpp"

#include <algorithm>
#include <bit>

namespace verbena::messaging {
namespace {

constexpr auto receiving = detail::Operation::receive;

}  // namespace

Receiver::Receiver(detail::MessengerLink& link)
    : link_(link),
      parser_(link.greeting(), {}),
      frames_per_credit_((link.greeting().frames + 3U) / 4),
      backlog_mask_(std::bit_ceil<std::size_t>(link.greeting().frames) - 1) {
  backlog_.reserve(backlog_mask_ + 1);
}

void Receiver::open(Terms terms) noexcept {
  parser_ = FrameParser(link_.greeting(), terms);
  review();
}

std::optional<Credit> Receiver::accept() {
  const Frame frame = parser_.parse(static_cast<Received>(link_.arrival()), link_.area());
  if (frame.extends) {
    at(end_ - 1).frame.bytes += frame.bytes;
  } else if (frame.kind < Kind::credit) {
    if (is_empty()) first_ = end_ = 0;
    if ((end_ & backlog_mask_) == backlog_.size()) backlog_.emplace_back();
    Waiting& waiting = at(end_++);
    waiting.frame = frame;
    if (frame.kind == Kind::short_message) {
      std::memcpy(waiting.bytes.data(), link_.arrival_data(), short_bytes);
    }
  }
  link_.pop_arrival();
  review();
  return frame.kind == Kind::credit ? std::optional(frame.credit) : std::nullopt;
}

void Receiver::replenish() noexcept {
  try {
    link_.post_receives();
    // One place in the send queue may be promised to a pack or a reservation.
    if (!owes_credit() || link_.room() < 2 || parser_.has_ended()) return;
    const Credit credit{static_cast<std::uint16_t>(frames_owed()),
                        parser_.window().eighths_before(consumed_)};
    if (parser_.window().refund(credit)) link_.write({}, 0, credit.tag());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the channel has ended, and keeps why.
  }
}

[[gnu::noinline]] std::size_t Receiver::replenish_after(std::size_t size) noexcept {
  replenish();
  return size;
}

void Receiver::count_consumed(Position end) noexcept {
  consumed_ = end;
  if (owes_credit() || link_.has_batch_to_post()) replenish();
}

void Receiver::pop() noexcept {
  count_consumed(at(first_++).frame.end);
  review();
}

std::optional<Receiver::Next> Receiver::next() {
  if (large_size_ != 0) return Next{large_size_, gathered_};
  if (is_empty()) return std::nullopt;
  const Waiting& waiting = front();
  const Frame& frame = waiting.frame;
  switch (frame.kind) {
    case Kind::short_message:
      return Next{frame.bytes, std::span(waiting.bytes).first(frame.bytes)};
    case Kind::pack:
      if (const auto record =
              first_record(payload(frame).subspan(unpacked_), parser_.terms().max_message_bytes)) {
        return Next{record->size(), *record};
      }
      link_.fail(link_.error(Errc::protocol_violation, receiving,
                             "the peer sent a pack with too long a record"));
      discard_all();
      return std::nullopt;
    case Kind::large:
      large_size_ = frame.message_bytes;
      pop();
      return Next{large_size_, {}};
    default:
      return Next{frame.message_bytes, payload(frame)};
  }
}

void Receiver::consume(std::size_t size) noexcept {
  if (large_size_ != 0) {
    large_size_ = large_copied_ = 0;
    gathered_ = Bytes();
    return review();
  }
  if (const Frame& frame = front().frame; frame.kind == Kind::pack) {
    unpacked_ += record_bytes(size);
    if (unpacked_ != frame.bytes) return;
    unpacked_ = 0;
  }
  pop();
}

Receipt Receiver::nothing() {
  if (parser_.has_ended() && trusts_arrivals_) return {Receipt::Status::end_of_stream};
  tidy();
  if (link_.is_open() || (link_.has_arrival() && trusts_arrivals_)) return {};
  discard_all();
  link_.throw_ended(receiving);
}

std::size_t Receiver::receive_promptly(std::span<std::byte> into) noexcept {
  if (short_limit_ == 0 || !link_.has_arrival()) return 0;
  const detail::Arrival& arrival = link_.arrival();
  if (arrival.opcode != IBV_WC_RECV_RDMA_WITH_IMM) return receive_quickly(into);
  const std::uint32_t size = arrival.bytes;
  if (size > into.size() || !parser_.is_whole_message(be32toh(arrival.immediate), size)) return 0;

  Window& window = parser_.window();
  window.take_frame();
  os::copy(into.data(), link_.area().subspan(window.place(size), size));
  link_.pop_arrival();
  count_consumed(window.position());
  return size;
}

Receipt Receiver::receive(Destination& to) {
  if (is_claimed_) throw_busy();
  return advance(to);
}

Receipt Receiver::advance(Destination& to) {
  release();
  if (large_copied_ != 0 && (to.buffer.data() != large_target_ || to.buffer.size() < large_size_)) {
    throw_busy();
  }
  std::optional<Next> message = next();
  if (!message) return nothing();
  const std::size_t size = message->size;
  if (size > to.buffer.size()) return {Receipt::Status::short_buffer, size};
  if (large_size_ != 0) {
    if (gathered_.empty()) return receive_large(to.buffer);
    message = gather_large();
  }

  const std::size_t arrived = message->arrived.size();
  if (arrived == size || to.is_patient) {
    os::copy(to.buffer.data() + to.copied, message->arrived.subspan(to.copied));
    to.copied = arrived;
  }
  if (arrived != size) return nothing();
  consume(size);
  return {Receipt::Status::message, size, to.buffer.data()};
}

Receipt Receiver::receive_large(std::span<std::byte> into) {
  const std::size_t size = large_size_;
  large_target_ = into.data();
  while (large_copied_ != size) {
    if (is_empty()) return nothing();
    const std::span<const std::byte> piece = payload(front().frame);
    os::copy(into.data() + large_copied_, piece);
    large_copied_ += piece.size();
    pop();
  }
  consume(size);
  return {Receipt::Status::message, size, into.data()};
}

Receiver::Next Receiver::gather_large() {
  gathered_.reserve(large_size_);
  while (gathered_.size() != large_size_ && !is_empty()) {
    const std::span<const std::byte> piece = payload(front().frame);
    gathered_.append_range(piece);
    pop();
  }
  return {large_size_, gathered_};
}

Receipt Receiver::borrow() {
  if (is_claimed_ || large_copied_ != 0) throw_busy();
  release();
  std::optional<Next> message = next();
  if (large_size_ != 0) message = gather_large();
  if (!message || message->arrived.size() != message->size) return nothing();
  is_lending_ = true;
  lent_bytes_ = message->size;
  return {Receipt::Status::message, message->size, message->arrived.data()};
}

void Receiver::keep(std::span<const std::byte> borrowed, Bytes& into) {
  is_lending_ = false;  // If there is no memory for it, it stays first in line.
  if (large_size_ != 0) {
    into = std::move(gathered_);
  } else {
    into.assign(borrowed.begin(), borrowed.end());
  }
  end_loan();
}

void Receiver::end_loan() noexcept {
  is_lending_ = false;
  consume(lent_bytes_);
}

void Receiver::cancel() noexcept {
  if (large_copied_ == 0) return;
  link_.abandon(receiving, large_copied_, large_size_);
  discard_all();
}

void Receiver::discard_all() noexcept {
  first_ = end_;
  large_size_ = large_copied_ = 0;
  gathered_ = Bytes();
  distrust_arrivals();
}

void Receiver::claim() {
  if (is_claimed_ || large_copied_ != 0) throw_busy();
  release();
  is_claimed_ = true;
  review();
}

void Receiver::unclaim() noexcept {
  is_claimed_ = false;
  review();
}

void Receiver::throw_busy() const {
  throw link_.error(Errc::invalid_argument, receiving, "another receive is in progress",
                    is_claimed_
                        ? "Wait for its PendingReceive, or cancel it."
                        : "Call try_receive with the same memory until it has the message.");
}

}  // namespace verbena::messaging
