#pragma once

#include <cstring>
#include <string_view>

#include <verbena/channel/messenger.hpp>

#include "channel/fixture.hpp"
#include "support/eventually.hpp"

namespace verbena::test {

inline constexpr std::size_t default_ring = MessengerOptions{}.ring_bytes;

/// Bytes that differ with the seed and with their position.
inline Bytes message_of(std::size_t size, std::uint64_t seed = 0) {
  Bytes bytes(size + sizeof seed);
  std::byte* const data = bytes.data();
  std::uint64_t word = (seed + size + 1) * 0x9e3779b97f4a7c15;
  for (std::size_t i = 0; i < size; i += sizeof word, word += 0xd1342543de82ef95) {
    std::memcpy(data + i, &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

/// Far quicker than comparing containers in an unoptimized build, and prints no megabytes.
inline bool same(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

template <class T>
T required(std::optional<T> value) {
  if (!value) throw std::runtime_error("a value was expected, and none came");
  return std::move(*value);
}

/// Both ends in one thread, which takes turns at them.
class MessengerPairTest : public DeviceTest {
 protected:
  MessengerPairTest() { reconnect(); }

  void reconnect(const MessengerOptions& near_options = {},
                 const MessengerOptions& far_options = {}, const ChannelOptions& channel = {}) {
    auto [first, second] = channel_pair(pd, pd, channel, channel);
    first.set_peer("far");
    second.set_peer("near");
    near = Messenger(std::move(first), near_options);
    far = Messenger(std::move(second), far_options);
    // Each side has the other's greeting once it can reserve.
    static_cast<void>(near.reserve(0, patience));
    static_cast<void>(far.reserve(0, patience));
  }

  /// Moves one message from `near` to `far`, and checks it.
  void expect_carried(std::size_t size, std::uint64_t seed = 0) {
    const Bytes message = message_of(size, seed);
    Bytes buffer(size);
    bool is_sent = false;
    Receipt receipt;
    ASSERT_TRUE(eventually([&] {
      is_sent = is_sent || near.try_send(message);
      if (!receipt.has_message()) receipt = far.try_receive(buffer);
      return is_sent && receipt.has_message();
    })) << size;
    EXPECT_TRUE(same(receipt.bytes(), message)) << size;
  }

  void expect_next(std::size_t size, std::uint64_t seed = 0) {
    const Bytes message = required(far.receive_bytes(patience));
    EXPECT_TRUE(same(message, message_of(size, seed))) << size << " bytes, seed " << seed;
  }

  /// Sends messages with the seeds 0, 1, ... until `far` has no room, and returns how many.
  std::uint64_t fill_far(std::size_t size) {
    std::uint64_t count = 0;
    const std::chrono::milliseconds time(on_shm0() ? 5 : 500);
    while (near.try_send(message_of(size, count), time)) ++count;
    return count;
  }

  Messenger near;
  Messenger far;
};

}  // namespace verbena::test
