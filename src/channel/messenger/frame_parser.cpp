#include "channel/messenger/frame_parser.hpp"

#include <format>

namespace verbena::messaging {
namespace {

[[noreturn]] void refuse_length(const char* what, std::uint64_t bytes) {
  throw_violation(std::format("the peer sent {} of {} bytes", what, bytes));
}

}  // namespace

Frame FrameParser::parse(const Received& arrival, std::span<const std::byte> area) {
  const Tag tag = Tag::decode(arrival.immediate.value_or(0));
  if (arrival.is_write != arrival.immediate.has_value() ||
      arrival.is_write == (tag.kind == Kind::short_message) || tag.kind > Kind::end ||
      (tag.value != 0 && tag.kind != Kind::message && tag.kind != Kind::credit)) {
    throw_violation(std::format("the peer sent a frame of no known kind ({:#x})", tag.encode()));
  }
  if (tag.kind >= Kind::credit && arrival.bytes != 0) {
    refuse_length("a control frame", arrival.bytes);
  }
  if (tag.kind == Kind::credit) return {.kind = Kind::credit, .credit = Credit::of(tag)};

  if (has_ended_) throw_violation("the peer sent more after the end of its stream");
  if (missing_ != 0 && tag.kind != Kind::piece) {
    throw_violation(std::format("the peer left a message {} bytes short", missing_));
  }
  if (tag.kind == Kind::end) {
    has_ended_ = true;
    return {.kind = Kind::end};
  }
  if (window_.frames_left() == 0) throw_violation("the peer sent a frame without credit");
  window_.take_frame();
  return parse_data(tag, arrival.bytes, area);
}

Frame FrameParser::parse_data(Tag tag, std::size_t bytes, std::span<const std::byte> area) {
  switch (tag.kind) {
    case Kind::short_message:
      if (bytes == 0 || bytes > short_bytes) refuse_length("a short message", bytes);
      check_size(bytes);
      return {.kind = tag.kind,
              .bytes = static_cast<std::uint32_t>(bytes),
              .message_bytes = bytes,
              .end = window_.position()};
    case Kind::message: {
      check_size(tag.value);
      if (bytes > tag.value) refuse_length("too long a front", bytes);
      Frame frame = place(tag.kind, bytes, tag.value);
      frame.message_bytes = tag.value;
      missing_ = tag.value - bytes;
      is_large_ = false;
      return frame;
    }
    case Kind::large: {
      if (bytes != length_bytes) refuse_length("a length", bytes);
      Frame frame = place(tag.kind, bytes, bytes);
      frame.message_bytes = missing_ = load_length(area.data() + frame.offset);
      check_size(missing_);
      if (missing_ <= terms_.ring_bytes) refuse_length("a large message", missing_);
      is_large_ = true;
      return frame;
    }
    case Kind::pack:
      if (bytes == 0 || bytes % length_bytes != 0) refuse_length("a pack", bytes);
      return place(tag.kind, bytes, bytes);
    default:
      return parse_piece(bytes);
  }
}

Frame FrameParser::parse_piece(std::size_t bytes) {
  if (bytes == 0 || bytes > missing_) refuse_length("a stray piece", bytes);
  missing_ -= bytes;
  if (is_large_) return place(Kind::piece, bytes, bytes);
  return {.kind = Kind::piece, .extends = true, .bytes = static_cast<std::uint32_t>(bytes)};
}

Frame FrameParser::place(Kind kind, std::size_t bytes, std::size_t room) {
  if (room > terms_.ring_bytes) refuse_length("more than a ring in one run", room);
  if (!window_.fits(room)) throw_violation("the peer sent bytes without credit");
  const std::size_t offset = window_.place(room);
  return {.kind = kind,
          .offset = static_cast<std::uint32_t>(offset),
          .bytes = static_cast<std::uint32_t>(bytes),
          .end = window_.position()};
}

void FrameParser::check_size(std::uint64_t message_bytes) const {
  if (message_bytes <= terms_.max_message_bytes) return;
  throw_violation(std::format("the peer began a message of {} bytes, and max_message_bytes is {}",
                              message_bytes, terms_.max_message_bytes));
}

}  // namespace verbena::messaging
