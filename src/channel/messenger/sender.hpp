#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "channel/messenger/link.hpp"
#include "channel/messenger/spare_room.hpp"
#include "channel/messenger/staging.hpp"
#include "channel/messenger/wire.hpp"
#include "os/copy.hpp"

namespace verbena::messaging {

struct Outgoing {
  std::span<const std::byte> bytes;
  /// Set if the device is to read them in place.
  const RegionRecord* region = nullptr;
};

/// Turns messages into frames. Each call does all that it can without polling, and returns false
/// where only a completion can take it further.
class Sender {
 public:
  explicit Sender(detail::MessengerLink& link) noexcept;

  /// Nothing is sent before this.
  void open(const Greeting& peer, Terms terms) noexcept;
  /// Throws `Errc::protocol_violation`.
  void refund(Credit credit);

  /// The common case of `send`: a short message.
  [[gnu::always_inline]] bool send_quickly(std::span<const std::byte> message) {
    if (message.size() - 1 >= short_limit_ || !has_frame()) [[unlikely]] {
      return false;
    }
    send_short(message);
    return true;
  }
  /// Within a batch: a message for a pack that is open.
  [[gnu::always_inline]] bool pack_quickly(std::span<const std::byte> message) noexcept {
    if (message.size() >= quick_pack_limit_ || !pack_has_room(message.size())) return false;
    os::copy(record_data(), message);
    finish_record(message.size());
    return true;
  }

  /// The next most common: a message of up to a ring, for which there is room.
  bool send_promptly(std::span<const std::byte> message);

  /// Begins or resumes it, and returns true once its memory is free.
  bool send(const Outgoing& message);
  /// Returns whether the message in progress turned out to be sent.
  bool cancel() noexcept;
  bool is_midway() const noexcept { return current_.has_value(); }

  /// A `PendingSend` has the sender to itself from `claim` to `unclaim`, and calls `advance`.
  void claim();
  void unclaim() noexcept;
  bool advance(const Outgoing& message);
  bool is_claimed() const noexcept { return is_claimed_; }

  std::optional<std::span<std::byte>> reserve(std::size_t bytes);
  void commit(std::size_t bytes);

  void begin_batch() noexcept;
  void end_batch() noexcept;
  /// Sends the open pack, unless a reservation lies in it. A failure shows in the next call.
  void flush() noexcept;

  /// Returns true once the end has reached the peer.
  bool shutdown();

 private:
  bool has_frame() const noexcept { return window_.frames_left() != 0 && link_.has_room(); }
  /// Whether a run of the area, and as much of the staging ring if wanted, can be had with a frame.
  bool has_room_for(std::size_t bytes, bool staged);
  /// How the bytes of a frame get to the device.
  enum class Way { inlined, staged, in_place };
  Way way_of(const Outgoing& message) const noexcept;

  void expect_idle() const;
  /// Throws if it can never be sent, and returns false before the peer's greeting.
  bool admit(std::size_t bytes);
  /// Decides what `send_quickly` may do.
  void review() noexcept;

  [[gnu::always_inline]] void send_short(std::span<const std::byte> message) {
    window_.take_frame();
    link_.send_inline(message, last_frame_);
  }
  bool is_worth_splitting(std::size_t bytes) const noexcept {
    return bytes >= piece_bytes_ * 3 / 2;
  }
  bool send_whole(const Outgoing& message);
  /// For a message that takes one run of the area.
  bool send_run(const Outgoing& message, Way way, bool may_split);
  bool send_large(const Outgoing& message);
  /// `stage` is the run of the staging ring to use, if that is the way.
  void send_piece(const Outgoing& piece, Way way, std::byte* stage, std::size_t offset, Tag tag);
  void post_staged(std::span<const std::byte> run, std::size_t offset, Tag tag);
  void drop_reservation() noexcept;

  bool goes_in_pack(std::size_t bytes) const noexcept {
    return batches_ != 0 && bytes <= pack_bytes_ / 8;
  }
  bool pack_has_room(std::size_t bytes) const noexcept {
    return record_bytes(bytes) <= pack_.size() - packed_ && link_.is_open();
  }
  bool make_room_in_pack(std::size_t bytes);
  std::byte* record_data() const noexcept { return pack_.data() + packed_ + length_bytes; }
  void finish_record(std::size_t bytes) noexcept {
    store_length(pack_.data() + packed_, bytes);
    packed_ += record_bytes(bytes);
  }
  void send_pack();

  detail::MessengerLink& link_;
  Window window_;
  /// The longest short message, and one more than the longest for a pack and for `send_promptly`.
  /// Zero shuts that way.
  std::size_t short_limit_ = 0;
  std::size_t quick_pack_limit_ = 0;
  std::size_t whole_limit_ = 0;
  detail::Sequence last_frame_ = 0;

  /// An open pack holds a frame, a place in the send queue, and its room in the area.
  std::span<std::byte> pack_;
  std::size_t packed_ = 0;
  std::size_t pack_bytes_ = 0;
  unsigned batches_ = 0;

  Staging staging_;
  SpareRoom spare_room_;
  Terms terms_;
  std::size_t piece_bytes_ = 0;

  /// The message that has begun to leave, and how much of it is posted.
  std::optional<Outgoing> current_;
  std::size_t posted_bytes_ = 0;
  /// It holds what a pack does, or lies in one.
  std::optional<std::span<std::byte>> reservation_;
  std::optional<detail::Sequence> end_frame_;
  bool is_open_ = false;
  bool is_claimed_ = false;
};

}  // namespace verbena::messaging
