#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/serialize.hpp>

/// The wire format of docs/messenger.md. Nothing here touches a device.
namespace verbena::messaging {

/// The longest message that may travel as a plain send.
inline constexpr std::size_t short_bytes = 16;
inline constexpr std::size_t length_bytes = sizeof(std::uint64_t);

/// A side's first send: what the other may put into it, and where.
struct Greeting {
  static constexpr std::uint16_t version = 1;
  /// Of this and any later version, so that a mismatch can be told in words.
  static constexpr std::size_t most_bytes = 256;
  static constexpr std::uint32_t least_ring_bytes = 256;
  static constexpr std::uint32_t most_ring_bytes = 64U << 20;

  std::uint16_t frames = 0;
  /// A power of two. The area is twice as long.
  std::uint32_t ring_bytes = 0;
  std::uint32_t area_key = 0;
  std::uint64_t area_address = 0;
  std::uint64_t max_message_bytes = 0;

  RemoteBytes area() const noexcept {
    return {area_address, 2 * std::size_t{ring_bytes}, area_key};
  }

  Bytes encode() const;
  /// Throws `Errc::protocol_violation`.
  static Greeting decode(std::span<const std::byte> bytes);

  friend bool operator==(const Greeting&, const Greeting&) = default;
};

/// What both greetings allow.
struct Terms {
  std::size_t ring_bytes = 0;
  std::uint64_t max_message_bytes = 0;
};

Terms agree(const Greeting& mine, const Greeting& theirs) noexcept;

enum class Kind : std::uint8_t {
  short_message,  ///< A plain send. All others are writes, with a `Tag` for an immediate.
  message,        ///< The front of a message that lies in one place. The value is its whole size.
  large,          ///< The size of a message that is longer than a ring.
  piece,          ///< More of either.
  pack,           ///< Several messages, as records.
  credit,
  end,
};

struct Tag {
  static constexpr unsigned value_bits = 28;

  Kind kind;
  std::uint32_t value = 0;

  constexpr std::uint32_t encode() const noexcept {
    return (static_cast<std::uint32_t>(kind) << value_bits) | value;
  }
  static constexpr Tag decode(std::uint32_t immediate) noexcept {
    return {static_cast<Kind>(immediate >> value_bits), immediate & ((1U << value_bits) - 1)};
  }
};

/// What a receiver gives back.
struct Credit {
  std::uint16_t frames = 0;
  /// Of the area.
  std::uint16_t eighths = 0;

  constexpr Tag tag() const noexcept {
    return {Kind::credit, (std::uint32_t{eighths} << 16) | frames};
  }
  static constexpr Credit of(Tag tag) noexcept {
    return {static_cast<std::uint16_t>(tag.value), static_cast<std::uint16_t>(tag.value >> 16)};
  }
};

/// A count of the bytes that have passed through an area.
using Position = std::uint64_t;

/// How much one direction may send, and where it goes. The sender keeps one to obey and the
/// receiver one to check, so no offset travels.
///
/// The area holds two rings and comes back in whole eighths. So once all has been consumed, a
/// ring's worth fits in one run wherever the position stands, and nobody ever has to ask for
/// credit.
class Window {
 public:
  static constexpr std::size_t alignment = 64;

  Window() noexcept = default;
  explicit Window(const Greeting& receiver) noexcept
      : frames_left_(receiver.frames),
        frames_(receiver.frames),
        area_bytes_(receiver.area().size()) {}

  std::uint32_t frames_left() const noexcept { return frames_left_; }
  std::uint32_t frames_spent() const noexcept { return frames_ - frames_left_; }
  void take_frame() noexcept { --frames_left_; }

  bool fits(std::size_t bytes) const noexcept {
    return start_of(bytes) + bytes <= returned_ + area_bytes_;
  }
  /// Where in the area they would go.
  std::size_t next_offset(std::size_t bytes) const noexcept {
    return start_of(bytes) & (area_bytes_ - 1);
  }
  /// Returns their offset.
  std::size_t place(std::size_t bytes) noexcept {
    const std::size_t offset = next_offset(bytes);
    position_ = start_of(bytes) + ((bytes + alignment - 1) & ~(alignment - 1));
    return offset;
  }
  Position position() const noexcept { return position_; }

  /// The whole eighths before `consumed` that have not come back yet.
  std::uint16_t eighths_before(Position consumed) const noexcept {
    return static_cast<std::uint16_t>((consumed - returned_) / eighth());
  }
  /// Whether `consumed` has passed into another quarter, which is often enough to give credit.
  bool has_quarter_before(Position consumed) const noexcept {
    return (consumed & ~(2 * eighth() - 1)) > returned_;
  }

  /// False if that is more than was taken.
  [[nodiscard]] bool refund(Credit credit) noexcept {
    const Position returned = returned_ + credit.eighths * eighth();
    if (credit.frames > frames_spent() || returned > position_) return false;
    frames_left_ += credit.frames;
    returned_ = returned;
    return true;
  }

 private:
  std::size_t eighth() const noexcept { return area_bytes_ / 8; }
  Position start_of(std::size_t bytes) const noexcept {
    const std::size_t tail = area_bytes_ - (position_ & (area_bytes_ - 1));
    return bytes <= tail ? position_ : position_ + tail;
  }

  std::uint32_t frames_left_ = 0;
  std::uint32_t frames_ = 0;
  std::size_t area_bytes_ = 0;
  Position position_ = 0;
  Position returned_ = 0;
};

inline void store_length(std::byte* to, std::uint64_t length) noexcept {
  const std::uint64_t word = htobe64(length);
  std::memcpy(to, &word, length_bytes);
}

inline std::uint64_t load_length(const std::byte* from) noexcept {
  std::uint64_t word;
  std::memcpy(&word, from, length_bytes);
  // The peer can still write there, so the compiler must not load it again after it is checked.
  asm("" : "+r"(word));
  return be64toh(word);
}

/// What a message takes in a pack: its length, its bytes, and padding to a multiple of 8.
constexpr std::size_t record_bytes(std::size_t message_bytes) noexcept {
  return length_bytes + ((message_bytes + length_bytes - 1) & ~(length_bytes - 1));
}

/// The message at the front of `records`, which are a positive multiple of 8 bytes. Empty if it
/// does not fit them, or is longer than `most`.
inline std::optional<std::span<const std::byte>> first_record(std::span<const std::byte> records,
                                                              std::uint64_t most) noexcept {
  const std::uint64_t length = load_length(records.data());
  if (length > records.size() - length_bytes || length > most) return std::nullopt;
  return records.subspan(length_bytes, length);
}

[[noreturn]] void throw_violation(std::string cause, std::string remedy = {});

}  // namespace verbena::messaging
