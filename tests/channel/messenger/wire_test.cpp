#include <random>

#include "channel/messenger/fixture.hpp"
#include "channel/messenger/frame_parser.hpp"

namespace verbena::test {
namespace {

using namespace std::string_view_literals;
using messaging::FrameParser;
using messaging::Greeting;
using testing::ElementsAre;

Bytes bytes_of(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

constexpr std::string_view golden_greeting =
    "VBMS\x00\x01\x00\x28\x00\x00\x10\x00\x0a\x0b\x0c\x0d"
    "\x01\x02\x03\x04\x05\x06\x07\x08\x00\x00\x00\x00\x80\x00\x00\x00"sv;
constexpr Greeting small_greeting{.frames = 40,
                                  .ring_bytes = 4096,
                                  .area_key = 0x0a0b0c0d,
                                  .area_address = 0x0102030405060708,
                                  .max_message_bytes = 1ULL << 31};
constexpr std::string_view golden_pack =
    "\0\0\0\0\0\0\0\x08"
    "8 bytes."
    "\0\0\0\0\0\0\0\0"sv;

TEST(MessengerGreeting, HasTheseBytes) {
  EXPECT_EQ(small_greeting.encode(), bytes_of(golden_greeting));
  EXPECT_EQ(Greeting::decode(bytes_of(golden_greeting)), small_greeting);
}

TEST(MessengerGreeting, SaysWhatIsWrongWithIt) {
  const auto with = [](std::size_t index, int value) {
    Bytes bytes = bytes_of(golden_greeting);
    bytes[index] = static_cast<std::byte>(value);
    return [bytes] { return Greeting::decode(bytes); };
  };
  constexpr Errc violation = Errc::protocol_violation;
  EXPECT_THAT(with(0, 'X'), ThrowsError(violation, "not a messenger"));
  EXPECT_THAT(with(5, 2), ThrowsError(violation, "version 2"));
  EXPECT_THAT(with(7, 0), ThrowsError(violation, "0 frames"));
  EXPECT_THAT(with(11, 1), ThrowsError(violation, "4097 bytes"));
  for (std::size_t size = 0; size < golden_greeting.size(); ++size) {
    EXPECT_THAT([&] { return Greeting::decode(bytes_of(golden_greeting.substr(0, size))); },
                ThrowsError(violation));
  }
}

Received written(std::uint32_t immediate, std::size_t bytes = 0) {
  return {bytes, immediate, true};
}

TEST(MessengerParser, RefusesEachKindOfBadFrame) {
  struct Case {
    std::vector<Received> frames;
    const char* words;
    std::uint64_t length_in_area = 0;
  };
  const Received full = written(0x1000'1000, 4096);
  const std::vector<Case> cases = {
      {{{.bytes = 0}}, "short message of 0"},
      {{{.bytes = 17}}, "short message of 17"},
      {{{.bytes = 8, .immediate = 0x1000'0008}}, "no known kind"},
      {{written(0)}, "no known kind"},
      {{written(0x7000'0000)}, "no known kind"},
      {{written(0x6000'0001)}, "no known kind"},
      {{written(0x5000'0001, 1)}, "control frame of 1"},
      {{written(0x1000'0008, 9)}, "front of 9"},
      {{written(0x1000'1001, 1)}, "more than a ring"},
      {{written(0x1000'0008, 4), written(0x3000'0000, 5)}, "stray piece of 5"},
      {{written(0x1000'0008, 4), written(0x6000'0000)}, "4 bytes short"},
      {{written(0x3000'0000, 1)}, "stray piece"},
      {{written(0x4000'0000, 12)}, "pack of 12"},
      {{written(0x2000'0000, 4)}, "length of 4"},
      {{written(0x2000'0000, 8)}, "large message of 4096", 4096},
      {{written(0x2000'0000, 8)}, "max_message_bytes", (1ULL << 31) + 1},
      {{written(0x6000'0000), {.bytes = 1}}, "after the end"},
      {{full, full, written(0x1000'0001, 1)}, "bytes without credit"},
      {std::vector<Received>(41, {.bytes = 1}), "frame without credit"},
  };
  for (const Case& bad : cases) {
    FrameParser parser(small_greeting, agree(small_greeting, small_greeting));
    Bytes area(small_greeting.area().size());
    messaging::store_length(area.data(), bad.length_in_area);
    for (std::size_t i = 0; i + 1 < bad.frames.size(); ++i) parser.parse(bad.frames[i], area);
    EXPECT_THAT([&] { return parser.parse(bad.frames.back(), area); },
                ThrowsError(Errc::protocol_violation, bad.words));
  }
}

TEST(MessengerParser, WhateverItAcceptsLiesWithinTheArea) {
  std::mt19937_64 random(1);
  const auto any_size = [&] {
    return static_cast<std::uint32_t>(random() % (2U << random() % 13));
  };
  Bytes area(small_greeting.area().size());
  for (std::size_t i = 0; i < area.size(); i += 8) messaging::store_length(&area[i], 4097 + i);
  FrameParser parser(small_greeting, agree(small_greeting, small_greeting));
  std::size_t accepted = 0;
  std::size_t end = 0;
  for (int i = 0; i < 20'000; ++i) {
    const auto kind = static_cast<std::uint32_t>(1 + random() % 4);
    FrameParser attempt = parser;
    try {
      const messaging::Frame frame =
          attempt.parse(written(kind << 28 | (kind == 1 ? any_size() : 0), any_size()), area);
      end = (frame.extends ? end : frame.offset) + frame.bytes;
      ASSERT_LE(end, area.size());
      messaging::Window& window = attempt.window();
      ASSERT_TRUE(window.refund({1, window.eighths_before(window.position())}));
      parser = attempt;
      ++accepted;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), Errc::protocol_violation);
    }
  }
  EXPECT_GT(accepted, 1000);
}

TEST(MessengerParser, ARingFitsWheneverAllIsConsumedAndNoCreditIsDue) {
  std::mt19937 random(2);
  messaging::Window window(small_greeting);
  for (int i = 0; i < 20'000; ++i) {
    window.place(1 + random() % (i % 4 == 0 ? small_greeting.ring_bytes : 200));
    if (window.has_quarter_before(window.position())) {
      ASSERT_TRUE(window.refund({0, window.eighths_before(window.position())}));
    }
    ASSERT_TRUE(window.fits(small_greeting.ring_bytes)) << "at " << window.position();
  }
}

/// A messenger whose peer is this test, speaking the documented format over a bare channel.
class MessengerWire : public DeviceTest {
 protected:
  MessengerWire() {
    auto [first, second] = channel_pair(pd, pd);
    raw = std::move(second);
    raw_scope = std::make_unique<Scope>(raw);
    for (std::size_t i = 0; i < 32; ++i) raw_scope->receive(slots.slice(32 * i, 32));
    messenger = Messenger(std::move(first), {.ring_bytes = 4096});
  }

  void greet() {
    EXPECT_EQ(raw_scope->next_received(patience).bytes, golden_greeting.size());
    their_area = Greeting::decode(slots.slice(0, 32)).area();
    Greeting mine = small_greeting;
    mine.area_address = area.remote().address();
    mine.area_key = area.remote().rkey();
    raw.send(staged(mine.encode()), patience);
  }

  Slice<std::byte> staged(const Bytes& bytes) {
    std::ranges::copy(bytes, outgoing.begin());
    return outgoing.slice(0, bytes.size());
  }
  void write(std::uint32_t immediate, std::size_t offset = 0, std::string_view text = {}) {
    raw.write(staged(bytes_of(text)), their_area.slice(offset), {.immediate = immediate}, patience);
  }

  /// The immediate and the length of the messenger's next frame.
  std::array<std::size_t, 2> next_frame() {
    const Received frame = raw_scope->next_received(patience);
    return {frame.immediate.value_or(0), frame.bytes};
  }
  bool area_holds(std::size_t offset, std::string_view text) {
    return same(area.slice(offset, text.size()), bytes_of(text));
  }

  Buffer<std::byte> slots = pd.allocate(1024);
  Buffer<std::byte> outgoing = pd.allocate(4096);
  Buffer<std::byte> area = pd.allocate(8192, Remote::write);
  RemoteBytes their_area;
  Channel raw;
  std::unique_ptr<Scope> raw_scope;
  Messenger messenger;
};
VERBENA_ON_DEVICE(MessengerWire);

TEST_P(MessengerWire, ItSendsTheseFrames) {
  greet();
  messenger.send("short"sv, patience);
  EXPECT_THAT(next_frame(), ElementsAre(0, 5));
  EXPECT_TRUE(same(slots.slice(32, 5), bytes_of("short")));

  messenger.send("seventeen letters"sv, patience);
  EXPECT_THAT(next_frame(), ElementsAre(0x1000'0011, 17));
  EXPECT_TRUE(area_holds(0, "seventeen letters"));

  messenger.batch([&] {
    messenger.send("8 bytes."sv, patience);
    messenger.send({}, patience);
  });
  EXPECT_THAT(next_frame(), ElementsAre(0x4000'0000, 24));
  EXPECT_TRUE(area_holds(64, golden_pack));

  messenger.send(std::string(3100, 'm'), patience);
  EXPECT_THAT(next_frame(), ElementsAre(0x1000'0c1c, 2048));
  EXPECT_THAT(next_frame(), ElementsAre(0x3000'0000, 1052));
  EXPECT_TRUE(area_holds(128, std::string(3100, 'm')));

  messenger.send(std::string(4097, 'l'), patience);
  EXPECT_THAT(next_frame(), ElementsAre(0x2000'0000, 8));
  for (const std::size_t bytes : {2048U, 2048U, 1U}) {
    EXPECT_THAT(next_frame(), ElementsAre(0x3000'0000, bytes));
  }
  EXPECT_TRUE(area_holds(3264, "\0\0\0\0\0\0\x10\x01"sv));
  EXPECT_TRUE(area_holds(3328, std::string(4097, 'l')));

  messenger.shutdown(patience);
  EXPECT_THAT(next_frame(), ElementsAre(0x6000'0000, 0));
}

TEST_P(MessengerWire, ItTakesTheseFramesAndGivesThisCredit) {
  greet();
  write(0x4000'0000, 0, golden_pack);
  write(0x1000'0800, 64, std::string(2000, 'm'));
  EXPECT_EQ(messenger.receive_bytes(patience), bytes_of("8 bytes."));
  EXPECT_EQ(messenger.receive_bytes(patience), Bytes());

  Bytes buffer(2048);
  EXPECT_THAT([&] { return messenger.receive(buffer, std::chrono::milliseconds(5)); },
              ThrowsError(Errc::timeout, "Nothing was lost"));
  write(0x3000'0000, 2064, std::string(48, 'm'));
  EXPECT_EQ(messenger.receive_bytes(patience), bytes_of(std::string(2048, 'm')));
  EXPECT_THAT(next_frame(), ElementsAre(0x5002'0003, 0));
  write(0x6000'0000);
  EXPECT_EQ(messenger.borrow(patience), std::nullopt);
}

TEST_P(MessengerWire, CreditThatWasNeverSpentEndsTheConnectionAfterTheMessagesBeforeIt) {
  greet();
  raw.send(staged(bytes_of("good")), patience);
  write(0x5000'0001);
  EXPECT_EQ(messenger.receive_bytes(patience), bytes_of("good"));
  EXPECT_THAT([&] { return messenger.borrow(patience); },
              ThrowsError(Errc::protocol_violation, "more credit"));
  EXPECT_FALSE(messenger.is_open());
}

TEST_P(MessengerWire, ARecordThatOverrunsItsPackEndsTheConnection) {
  greet();
  write(0x4000'0000, 0, golden_pack.substr(0, 8));
  EXPECT_THAT([&] { return messenger.borrow(patience); },
              ThrowsError(Errc::protocol_violation, "record"));
}

TEST_P(MessengerWire, AnEnormousLengthIsRefusedAndNotAllocated) {
  greet();
  write(0x2000'0000, 0, "\x7f\xff\xff\xff\xff\xff\xff\xff");
  EXPECT_THAT([&] { return messenger.receive_bytes(patience); },
              ThrowsError(Errc::protocol_violation, "max_message_bytes is 2147483648"));
}

TEST_P(MessengerWire, APeerThatIsNoMessengerIsNamedAsSuch) {
  EXPECT_THAT([&] { messenger.send({}, no_wait); }, ThrowsError(Errc::timeout, "not greeted"));
  raw.send(staged(bytes_of("GET / HTTP/1.1")), patience);
  EXPECT_THAT([&] { messenger.send({}, patience); },
              ThrowsError(Errc::protocol_violation, "Messenger on both ends"));
}

}  // namespace
}  // namespace verbena::test
