#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <verbena/channel/options.hpp>

#include "channel/messenger/wire.hpp"

namespace verbena::messaging {

/// A frame that has passed every check.
struct Frame {
  Kind kind = Kind::end;
  /// A piece that only lengthens the `message` before it.
  bool extends = false;
  Credit credit;
  /// Where its payload lies in the area. A short message lies in its receive.
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
  /// The whole size of the message that it starts.
  std::uint64_t message_bytes = 0;
  /// All before here is free once it has been consumed.
  Position end = 0;
};

/// Checks what a peer sends after its greeting. It is a function of the bytes and of its own state
/// alone, and whatever it returns lies within the area.
class FrameParser {
 public:
  FrameParser() noexcept = default;
  FrameParser(const Greeting& mine, Terms terms) noexcept : window_(mine), terms_(terms) {}

  /// Throws `Errc::protocol_violation`, after which it must not be used.
  Frame parse(const Received& arrival, std::span<const std::byte> area);

  /// The longest short message that may come now.
  std::size_t short_limit() const noexcept {
    if (missing_ != 0 || has_ended_) return 0;
    return std::min<std::uint64_t>(short_bytes, terms_.max_message_bytes);
  }
  /// Whether a write, between messages, is a whole message of some bytes that `parse` would accept.
  bool is_whole_message(std::uint32_t immediate, std::uint32_t bytes) const noexcept {
    return bytes != 0 && bytes <= terms_.ring_bytes && bytes <= terms_.max_message_bytes &&
           immediate == Tag{Kind::message, bytes}.encode() && window_.frames_left() != 0 &&
           window_.fits(bytes);
  }
  bool has_ended() const noexcept { return has_ended_; }
  const Terms& terms() const noexcept { return terms_; }

  /// The peer's, as far as its frames have been parsed and credit has been given.
  Window& window() noexcept { return window_; }
  const Window& window() const noexcept { return window_; }

 private:
  Frame parse_data(Tag tag, std::size_t bytes, std::span<const std::byte> area);
  Frame parse_piece(std::size_t bytes);
  Frame place(Kind kind, std::size_t bytes, std::size_t room);
  void check_size(std::uint64_t message_bytes) const;

  Window window_;
  Terms terms_;
  /// Of the message that has begun.
  std::uint64_t missing_ = 0;
  bool is_large_ = false;
  bool has_ended_ = false;
};

}  // namespace verbena::messaging
