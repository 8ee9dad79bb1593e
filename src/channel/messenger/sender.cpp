#include "channel/messenger/sender.hpp"

#include <algorithm>
#include <array>
#include <format>

namespace verbena::messaging {
namespace {

constexpr auto sending = detail::Operation::send;

/// The receiver copies one piece out while the sender copies the next in.
constexpr std::size_t longest_piece = 64 << 10;
constexpr std::size_t longest_pack = 8 << 10;

Outgoing part_of(const Outgoing& message, std::size_t offset, std::size_t bytes) noexcept {
  return {message.bytes.subspan(offset, bytes), message.region};
}

}  // namespace

Sender::Sender(detail::MessengerLink& link) noexcept
    : link_(link), staging_(link.staging()), terms_(agree(link.greeting(), link.greeting())) {}

void Sender::open(const Greeting& peer, Terms terms) noexcept {
  link_.aim_at(peer);
  window_ = Window(peer);
  terms_ = terms;
  piece_bytes_ = std::min(terms.ring_bytes / 2, longest_piece);
  pack_bytes_ = std::min(terms.ring_bytes / 2, longest_pack);
  is_open_ = true;
  review();
}

void Sender::refund(Credit credit) {
  if (!window_.refund(credit)) throw_violation("the peer gave back more credit than was spent");
}

void Sender::review() noexcept {
  const bool is_plain = is_open_ && !current_ && !reservation_ && !end_frame_ && !is_claimed_;
  const auto capped = [this](std::size_t bytes) {
    return std::min<std::uint64_t>(bytes, terms_.max_message_bytes);
  };
  short_limit_ =
      is_plain && batches_ == 0 ? capped(std::min(short_bytes, link_.inline_bytes())) : 0;
  quick_pack_limit_ = is_plain && batches_ != 0 ? capped(pack_bytes_ / 8) + 1 : 0;
  whole_limit_ = is_plain && batches_ == 0 ? capped(terms_.ring_bytes) + 1 : 0;
}

void Sender::expect_idle() const {
  if (!current_ && !is_claimed_) return;
  if (!link_.is_open()) link_.throw_ended(sending);
  throw link_.error(Errc::invalid_argument, sending, "another send is in progress",
                    is_claimed_ ? "Wait for its PendingSend, or cancel it."
                                : "Call try_send with the same memory until it returns true.");
}

void Sender::drop_reservation() noexcept {
  if (!reservation_) return;
  reservation_.reset();
  spare_room_.give_back();
  review();
}

bool Sender::admit(std::size_t bytes) {
  if (end_frame_) throw link_.error(Errc::channel_ended, sending, "this side has shut down");
  if (bytes > terms_.max_message_bytes) {
    throw link_.error(Errc::message_too_large, sending,
                      std::format("the message has {} bytes, and max_message_bytes is {}", bytes,
                                  terms_.max_message_bytes),
                      "Raise MessengerOptions::max_message_bytes on both sides.");
  }
  if (!link_.is_open()) link_.throw_ended(sending);
  return is_open_;
}

bool Sender::has_room_for(std::size_t bytes, bool staged) {
  return has_frame() && window_.fits(bytes) &&
         (!staged || link_.has_completed(staging_.obstacle(bytes)));
}

void Sender::claim() {
  expect_idle();
  is_claimed_ = true;
  review();
}

void Sender::unclaim() noexcept {
  is_claimed_ = false;
  review();
}

bool Sender::send(const Outgoing& message) {
  const bool resumes = current_ && !is_claimed_ && current_->bytes.data() == message.bytes.data() &&
                       current_->bytes.size() == message.bytes.size();
  if (!resumes) expect_idle();
  return advance(message);
}

bool Sender::advance(const Outgoing& message) {
  const std::size_t size = message.bytes.size();
  if (!current_) {
    drop_reservation();
    if (!admit(size)) return false;
    if (message.region == nullptr && goes_in_pack(size)) {
      if (!make_room_in_pack(size)) return false;
      os::copy(record_data(), message.bytes);
      finish_record(size);
      return true;
    }
    send_pack();
    if (size <= terms_.ring_bytes) {
      if (!send_whole(message)) return false;
      if (message.region == nullptr) return true;
      current_ = message;
      posted_bytes_ = size;
      review();
    }
  }
  if (!send_large(message) || (message.region != nullptr && !link_.has_completed(last_frame_))) {
    if (!link_.is_open()) link_.throw_ended(sending);
    return false;
  }
  current_.reset();
  review();
  return true;
}

Sender::Way Sender::way_of(const Outgoing& message) const noexcept {
  if (message.region != nullptr) return Way::in_place;
  return link_.inlines_write(message.bytes.size()) ? Way::inlined : Way::staged;
}

[[gnu::flatten]] bool Sender::send_promptly(std::span<const std::byte> message) {
  if (message.size() >= whole_limit_) return false;
  const bool is_usual = message.size() > short_bytes && link_.inlines_write(message.size()) &&
                        !is_worth_splitting(message.size());
  return is_usual ? send_run({message}, Way::inlined, false) : send_whole({message});
}

[[gnu::flatten, gnu::noinline]] bool Sender::send_whole(const Outgoing& message) {
  if (message.region != nullptr ||
      message.bytes.size() - 1 >= std::min(short_bytes, link_.inline_bytes())) {
    return send_run(message, way_of(message), true);
  }
  if (!has_frame()) return false;
  send_short(message.bytes);
  return true;
}

inline bool Sender::send_run(const Outgoing& message, Way way, bool may_split) {
  const std::size_t size = message.bytes.size();
  if (!has_room_for(size, way == Way::staged)) return false;
  const std::size_t offset = window_.place(size);
  std::byte* const stage = staging_.next(size).data();
  Tag tag{Kind::message, static_cast<std::uint32_t>(size)};
  std::size_t done = 0;
  do {
    // The last frame that can be had takes all the rest, so that the message never waits midway.
    const std::size_t rest = size - done;
    const bool splits =
        may_split && is_worth_splitting(rest) && window_.frames_left() > 1 && link_.room() > 1;
    const std::size_t bytes = splits ? piece_bytes_ : rest;
    send_piece(part_of(message, done, bytes), way, stage + done, offset + done, tag);
    tag = {Kind::piece};
    done += bytes;
  } while (done < size);
  return true;
}

bool Sender::send_large(const Outgoing& message) {
  const std::size_t size = message.bytes.size();
  const auto try_piece = [this](const Outgoing& piece, Kind kind) {
    const Way way = way_of(piece);
    const std::size_t bytes = piece.bytes.size();
    if (!has_room_for(bytes, way == Way::staged)) return false;
    send_piece(piece, way, staging_.next(bytes).data(), window_.place(bytes), {kind});
    return true;
  };
  if (!current_) {
    std::array<std::byte, length_bytes> length;
    store_length(length.data(), size);
    if (!try_piece({length}, Kind::large)) return false;
    current_ = message;
    posted_bytes_ = 0;
    review();
  }

  while (posted_bytes_ < size) {
    const Outgoing piece =
        part_of(message, posted_bytes_, std::min(size - posted_bytes_, piece_bytes_));
    if (!try_piece(piece, Kind::piece)) break;
    posted_bytes_ += piece.bytes.size();
  }
  return posted_bytes_ == size;
}

void Sender::send_piece(const Outgoing& piece, Way way, std::byte* stage, std::size_t offset,
                        Tag tag) {
  const std::span<const std::byte> bytes = piece.bytes;
  if (way == Way::staged) {
    os::copy(stage, bytes);
    return post_staged({stage, bytes.size()}, offset, tag);
  }
  window_.take_frame();
  if (way == Way::inlined) {
    last_frame_ = link_.write(bytes, offset, tag);
  } else {
    const RawSlice raw{reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), piece.region};
    last_frame_ = link_.write_in_place(Slice<const std::byte>(raw), offset, tag);
  }
}

void Sender::post_staged(std::span<const std::byte> run, std::size_t offset, Tag tag) {
  window_.take_frame();
  // What is inlined is free again at once, so the next run takes its place. The device would take
  // a snapshot of a run that it cannot copy in one go.
  if (link_.inlines_write(run.size()) && run.size() <= SpareRoom::most_bytes) {
    last_frame_ = link_.write(run, offset, tag);
    return;
  }
  last_frame_ = link_.write_staged(run, offset, tag, staging_.ends_segment(run));
  staging_.use(run, last_frame_);
}

bool Sender::cancel() noexcept {
  if (!current_ || link_.is_inherited()) return false;
  const std::size_t size = current_->bytes.size();
  current_.reset();
  review();
  if (posted_bytes_ == size) return link_.settle(last_frame_);
  link_.abandon(sending, posted_bytes_, size);
  return false;
}

std::optional<std::span<std::byte>> Sender::reserve(std::size_t bytes) {
  expect_idle();
  drop_reservation();
  const bool is_admitted = admit(bytes);
  if (bytes > terms_.ring_bytes) {
    throw link_.error(
        Errc::message_too_large, sending,
        std::format("{} bytes were to be reserved, and ring_bytes is {}", bytes, terms_.ring_bytes),
        "Raise MessengerOptions::ring_bytes on both sides, or use send_in_place.");
  }
  if (!is_admitted) return std::nullopt;
  if (goes_in_pack(bytes)) {
    if (!make_room_in_pack(bytes)) return std::nullopt;
    reservation_.emplace(record_data(), bytes);
  } else {
    send_pack();
    if (!has_room_for(bytes, true)) return std::nullopt;
    const bool is_spare = SpareRoom::suits(bytes) && link_.inlines_write(bytes);
    reservation_ = is_spare ? spare_room_.take(bytes) : staging_.next(bytes);
  }
  short_limit_ = quick_pack_limit_ = whole_limit_ = 0;
  return reservation_;
}

void Sender::commit(std::size_t bytes) {
  if (!reservation_) {
    throw link_.error(Errc::invalid_argument, sending, "there is no reservation to commit",
                      "Commit before any other sending call, and within the same batch.");
  }
  const std::span<std::byte> reserved = *reservation_;
  if (bytes > reserved.size()) {
    throw link_.error(
        Errc::out_of_range, sending,
        std::format("{} bytes were committed, and {} reserved", bytes, reserved.size()));
  }
  admit(bytes);
  if (!pack_.empty()) {
    finish_record(bytes);
  } else {
    post_staged(reserved.first(bytes), window_.place(bytes),
                {Kind::message, static_cast<std::uint32_t>(bytes)});
  }
  drop_reservation();
}

void Sender::begin_batch() noexcept {
  ++batches_;
  review();
}

void Sender::end_batch() noexcept {
  if (--batches_ != 0) return;
  if (!pack_.empty()) reservation_.reset();
  flush();
  review();
}

bool Sender::make_room_in_pack(std::size_t bytes) {
  if (pack_has_room(bytes)) return true;
  send_pack();
  if (!has_room_for(pack_bytes_, true)) return false;
  pack_ = staging_.next(pack_bytes_);
  return true;
}

void Sender::send_pack() {
  const std::span<std::byte> run = std::exchange(pack_, {}).first(packed_);
  packed_ = 0;
  if (!run.empty()) post_staged(run, window_.place(run.size()), {Kind::pack});
}

void Sender::flush() noexcept {
  if (pack_.empty() || reservation_) return;
  try {
    send_pack();
  } catch (const Error&) {
    last_frame_ = std::numeric_limits<detail::Sequence>::max();  // It will never arrive.
  }
}

bool Sender::shutdown() {
  if (link_.is_open()) {
    expect_idle();
    if (!end_frame_) {
      drop_reservation();
      if (!admit(0)) return false;
      send_pack();
      if (!link_.has_room()) return false;
      end_frame_ = link_.write({}, 0, {Kind::end}, true);
      review();
    }
    return end_frame_ && link_.has_completed(*end_frame_);
  }
  if (end_frame_ && link_.has_completed(*end_frame_)) return true;
  // A peer that has taken every message and left needs no word of the end.
  if (link_.peer_has_closed() && !current_ && packed_ == 0 && link_.has_completed(last_frame_)) {
    return true;
  }
  link_.throw_ended(sending);
}

}  // namespace verbena::messaging
