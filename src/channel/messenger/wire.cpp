#include "channel/messenger/wire.hpp"

#include <algorithm>
#include <bit>
#include <format>

#include <verbena/error.hpp>

namespace verbena::messaging {
namespace {

constexpr std::uint32_t magic = 0x56424d53;  // "VBMS"
constexpr std::size_t greeting_bytes = 32;

}  // namespace

Bytes Greeting::encode() const {
  ByteWriter out;
  out.put(magic).put(version).put(frames).put(ring_bytes);
  out.put(area_key).put(area_address).put(max_message_bytes);
  return std::move(out).bytes();
}

Greeting Greeting::decode(std::span<const std::byte> bytes) {
  ByteReader in(bytes);
  if (bytes.size() < sizeof magic + sizeof version || in.get<std::uint32_t>() != magic) {
    throw_violation("the peer's first message is not a messenger's greeting",
                    "Make a Messenger on both ends of the channel.");
  }
  if (const auto theirs = in.get<std::uint16_t>(); theirs != version) {
    throw_violation(
        std::format("the peer speaks version {} of the messenger protocol, and this side {}",
                    theirs, version),
        "Use the same release of Verbena on both sides.");
  }
  if (bytes.size() != greeting_bytes) {
    throw_violation(
        std::format("the peer's greeting has {} bytes, not {}", bytes.size(), greeting_bytes));
  }
  const Greeting greeting{in.get<std::uint16_t>(), in.get<std::uint32_t>(), in.get<std::uint32_t>(),
                          in.get<std::uint64_t>(), in.get<std::uint64_t>()};
  if (greeting.frames == 0 || !std::has_single_bit(greeting.ring_bytes) ||
      greeting.ring_bytes < least_ring_bytes || greeting.ring_bytes > most_ring_bytes) {
    throw_violation(std::format("the peer offers {} frames and a ring of {} bytes", greeting.frames,
                                greeting.ring_bytes));
  }
  return greeting;
}

Terms agree(const Greeting& mine, const Greeting& theirs) noexcept {
  return {std::min(mine.ring_bytes, theirs.ring_bytes),
          std::min(mine.max_message_bytes, theirs.max_message_bytes)};
}

void throw_violation(std::string cause, std::string remedy) {
  throw Error(Errc::protocol_violation,
              {.operation = "receive", .cause = std::move(cause), .remedy = std::move(remedy)});
}

}  // namespace verbena::messaging
