#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace verbena::bench {

/// The bytes of one message: 64-bit words that depend on its number and on their position.
class Pattern {
 public:
  /// Even the lowest byte of each word differs from that of the message that last used the buffer,
  /// for any power of two of buffers up to 32768.
  explicit Pattern(std::uint64_t message) : first_((message + 1 + (message >> 8)) * spread) {}

  /// The same pattern from its word number `words` on.
  [[nodiscard]] Pattern skip(std::size_t words) const {
    Pattern rest = *this;
    rest.first_ += words * step;
    return rest;
  }

  void fill(std::span<std::byte> bytes) const {
    if (bytes.size() != sizeof first_) return fill_any(bytes, first_);
    std::memcpy(bytes.data(), &first_, sizeof first_);
  }

  [[nodiscard]] bool matches(std::span<const std::byte> bytes) const {
    if (bytes.size() != sizeof first_) return matches_any(bytes, first_);
    return std::memcmp(bytes.data(), &first_, sizeof first_) == 0;
  }

  static constexpr std::uint64_t step = 0xd1342543de82ef95;

 private:
  static constexpr std::uint64_t spread = 0x9e3779b97f4a7c15;

  static void fill_any(std::span<std::byte> bytes, std::uint64_t word);
  static bool matches_any(std::span<const std::byte> bytes, std::uint64_t word);

  std::uint64_t first_;
};

[[noreturn]] void throw_wrong_payload(std::span<const std::byte> bytes, std::uint64_t message);

/// What the two ends do with a message. Live: write and check every byte. Idle: nothing.
struct Payload {
  bool live = true;

  void produce(std::span<std::byte> bytes, std::uint64_t message) const {
    if (live) Pattern(message).fill(bytes);
  }

  void consume(std::span<const std::byte> bytes, std::uint64_t message) const {
    if (live && !Pattern(message).matches(bytes)) throw_wrong_payload(bytes, message);
  }
};

}  // namespace verbena::bench
