#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "channel/messenger/frame_parser.hpp"
#include "channel/messenger/link.hpp"
#include "os/copy.hpp"

namespace verbena::messaging {

/// Where one receiving call puts its message.
struct Destination {
  std::span<std::byte> buffer;
  /// The call will wait, so the front of a message is worth copying before the rest has come.
  bool is_patient = false;
  std::size_t copied = 0;
};

/// Turns frames into messages, and gives credit for those that are consumed. Frames wait in a
/// backlog, so that the credits among them reach the sender whether or not anybody receives.
///
/// Each call does all that it can without polling.
class Receiver {
 public:
  explicit Receiver(detail::MessengerLink& link);

  void open(Terms terms) noexcept;
  /// Takes the link's next arrival, and returns the credit in it, if that is what it is.
  /// Throws `Errc::protocol_violation`.
  std::optional<Credit> accept();
  /// Posts receives and gives credit where that is due. A failure shows in the next call.
  void tidy() noexcept {
    if (link_.receives_to_post() * 2 > link_.receive_batch() || owes_credit()) replenish();
  }

  /// After a violation. The backlog is still delivered.
  void distrust_arrivals() noexcept {
    trusts_arrivals_ = false;
    review();
  }
  bool trusts_arrivals() const noexcept { return trusts_arrivals_; }

  /// The common case of `receive`: a short message with nothing ahead of it. Returns its size, or
  /// zero.
  [[gnu::always_inline]] std::size_t receive_quickly(std::span<std::byte> into) noexcept {
    detail::MessengerLink& link = link_;
    if (!link.has_arrival()) [[unlikely]] {
      return 0;
    }
    const detail::Arrival& arrival = link.arrival();
    const std::size_t size = arrival.bytes;
    if (size - 1 >= short_limit_ || size > into.size() || (arrival.flags & IBV_WC_WITH_IMM) != 0 ||
        parser_.window().frames_left() == 0) [[unlikely]] {
      return 0;
    }
    const std::byte* data = link.arrival_data();
    link.pop_arrival();
    parser_.window().take_frame();
    const bool is_due = link.has_batch_to_post();
    os::copy_small(into.data(), data, size);
    if (is_due) [[unlikely]] {
      // Saying that it is not zero lets the caller jump there, with no stack frame.
      const std::size_t same = replenish_after(size);
      [[assume(same != 0)]];
      return same;
    }
    return size;
  }

  /// The same, and also for a message that has come in one write.
  std::size_t receive_promptly(std::span<std::byte> into) noexcept;
  /// Whether `receive` is sure to say "not yet".
  bool is_starved() const noexcept { return short_limit_ != 0 && link_.is_open(); }

  Receipt receive(Destination& to);
  Receipt borrow();
  /// Moves the borrowed message to `into`, and releases it.
  void keep(std::span<const std::byte> borrowed, Bytes& into);
  void release() noexcept {
    if (is_lending_) end_loan();
  }
  void cancel() noexcept;
  bool is_midway() const noexcept { return large_copied_ != 0; }

  /// A `PendingReceive` has the receiver to itself from `claim` to `unclaim`, and calls `advance`.
  void claim();
  void unclaim() noexcept;
  Receipt advance(Destination& to);
  bool is_claimed() const noexcept { return is_claimed_; }
  bool is_large_next() const noexcept {
    return large_size_ != 0 || (!is_empty() && front().frame.kind == Kind::large);
  }

 private:
  struct Waiting {
    Frame frame;
    /// A short message, so that its receive can be posted again.
    alignas(length_bytes) std::array<std::byte, short_bytes> bytes;
  };

  /// The message that is first in line.
  struct Next {
    std::size_t size;
    /// As much of it as has come, unless it is large and goes straight to the caller.
    std::span<const std::byte> arrived;
  };

  bool is_empty() const noexcept { return first_ == end_; }
  Waiting& at(std::size_t index) noexcept { return backlog_[index & backlog_mask_]; }
  const Waiting& front() const noexcept { return backlog_[first_ & backlog_mask_]; }
  std::span<const std::byte> payload(const Frame& frame) const noexcept {
    return {link_.area().data() + frame.offset, frame.bytes};
  }
  void pop() noexcept;
  void count_consumed(Position end) noexcept;

  std::optional<Next> next();
  /// Moves past a message that `next` gave whole.
  void consume(std::size_t size) noexcept;
  Receipt receive_large(std::span<std::byte> into);
  Next gather_large();
  /// For when no whole message is there. Throws if none can come.
  Receipt nothing();
  void end_loan() noexcept;
  void discard_all() noexcept;
  [[noreturn]] void throw_busy() const;

  /// All that have come, less those that wait.
  std::size_t frames_owed() const noexcept {
    return parser_.window().frames_spent() - (end_ - first_);
  }
  bool owes_credit() const noexcept {
    return frames_owed() >= frames_per_credit_ || parser_.window().has_quarter_before(consumed_);
  }
  void replenish() noexcept;
  /// Returns `size`.
  std::size_t replenish_after(std::size_t size) noexcept;
  /// Decides what `receive_quickly` may do.
  void review() noexcept {
    const bool is_plain = is_empty() && large_size_ == 0 && !is_claimed_ && trusts_arrivals_;
    short_limit_ = is_plain ? parser_.short_limit() : 0;
  }

  detail::MessengerLink& link_;
  FrameParser parser_;
  std::size_t short_limit_ = 0;
  std::size_t frames_per_credit_;
  Position consumed_ = 0;

  /// A ring, as long as the credit that the peer has. It starts over when it is empty, and grows
  /// into its capacity, so that little of it is ever touched.
  std::vector<Waiting> backlog_;
  std::size_t backlog_mask_;
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  /// How much of the pack at the front has been consumed.
  std::size_t unpacked_ = 0;

  /// A large message goes either to `large_target_`, or to `gathered_`.
  std::size_t large_size_ = 0;
  std::size_t large_copied_ = 0;
  const std::byte* large_target_ = nullptr;
  Bytes gathered_;

  std::size_t lent_bytes_ = 0;
  bool is_lending_ = false;
  bool is_claimed_ = false;
  bool trusts_arrivals_ = true;
};

}  // namespace verbena::messaging
