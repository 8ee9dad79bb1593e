#include <gmock/gmock.h>

#include <stdexcept>
#include <vector>

#include "bench/harness/two_sided.hpp"

namespace verbena::bench {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

auto throws_saying(const std::string& words) {
  return ThrowsMessage<std::runtime_error>(HasSubstr(words));
}

TEST(Payload, AFlippedBitIsFoundWhereverItIs) {
  for (const std::size_t size : {1U, 7U, 8U, 9U, 64U, 333U}) {
    std::vector<std::byte> bytes(size);
    Payload{}.produce(bytes, 5);
    Payload{}.consume(bytes, 5);
    for (std::size_t i = 0; i < size; ++i) {
      bytes[i] ^= std::byte{0x10};
      EXPECT_THAT([&] { Payload{}.consume(bytes, 5); },
                  throws_saying("byte " + std::to_string(i) + " of"));
      bytes[i] ^= std::byte{0x10};
    }
  }
}

TEST(Payload, WritesEveryByteOfTheMessageAndNoOther) {
  for (std::size_t size = 1; size < 200; ++size) {
    std::vector over_zeros(size + 2, std::byte{0});
    std::vector over_ones(size + 2, std::byte{0xff});
    Payload{}.produce(std::span(over_zeros).subspan(1, size), size);
    Payload{}.produce(std::span(over_ones).subspan(1, size), size);
    for (std::size_t i = 0; i < size + 2; ++i) {
      ASSERT_EQ(over_zeros[i] == over_ones[i], i >= 1 && i <= size) << i << " of " << size;
    }
  }
}

TEST(Payload, ASlotsLastMessageNeverPassesForItsNextEvenAtOneByte) {
  std::byte byte{};
  for (std::uint64_t buffers = 16; buffers <= 2048; buffers *= 2) {
    for (std::uint64_t message = 0; message < 5000; ++message) {
      Pattern(message).fill({&byte, 1});
      ASSERT_FALSE(Pattern(message + buffers).matches({&byte, 1})) << message << " " << buffers;
    }
  }
}

TEST(Payload, WordsThatChangedPlacesAreFound) {
  std::vector<std::byte> bytes(128);
  Pattern(1).fill(bytes);
  EXPECT_TRUE(Pattern(1).skip(8).matches(std::span(bytes).subspan(64)));
  std::ranges::rotate(bytes, bytes.begin() + 64);
  EXPECT_FALSE(Pattern(1).matches(bytes));
}

TEST(Layout, RotatesAtLeastSixteenBuffersAndAWholeWindow) {
  EXPECT_EQ((Layout{8, 1, true}.buffers), 16U);
  EXPECT_EQ((Layout{8, 100, true}.buffers), 128U);
  EXPECT_EQ((Layout{65, 1, true}.offset(17)), 128U);
}

/// Carries messages over the partner's own line, and loses one if asked to.
class LossyLink {
 public:
  struct Library {
    std::uint64_t lost = UINT64_MAX;
    static std::string device_name() { return "lossy"; }
  };

  LossyLink(Library& library, Partner& partner, const Layout& layout)
      : lost_(library.lost), partner_(partner), outbox_(layout.size, 0), inbox_(layout.size, 0) {}

  std::span<std::byte> outbox(std::uint64_t) { return std::as_writable_bytes(std::span(outbox_)); }
  std::span<std::byte> inbox(std::uint64_t) { return std::as_writable_bytes(std::span(inbox_)); }
  void post_send(std::uint64_t message) {
    if (message != lost_) partner_.send(outbox_);
  }
  void await_send(std::uint64_t) {}
  void post_receive(std::uint64_t) {}
  void await_receive(std::uint64_t) { inbox_ = partner_.receive(); }

 private:
  std::uint64_t lost_;
  Partner& partner_;
  std::string outbox_;
  std::string inbox_;
};

void stream(LossyLink::Library library) {
  const Request request{.sizes = {100}, .duration = Seconds(0.001), .json = true};
  Report report(request);
  run_local_pair(
      [&](Partner& partner) { sweep<SendRate<LossyLink>>(request, report, library, partner); });
}

TEST(Stream, FailsExactlyIfAMessageIsLost) {
  EXPECT_NO_THROW(stream({}));
  EXPECT_THAT([] { stream({.lost = 3}); }, throws_saying("message 3 arrived with wrong data"));
}

/// Counts the receives that are posted at each send, which is all that an unreliable link can rely
/// on.
class CountingLink : public LossyLink {
 public:
  using LossyLink::LossyLink;

  void post_send(std::uint64_t message) {
    posted_at_last_send = posted_;
    LossyLink::post_send(message);
  }
  void post_receive(std::uint64_t) { ++posted_; }

  static inline std::uint64_t posted_at_last_send = 0;

 private:
  std::uint64_t posted_ = 0;
};

TEST(PingPong, HasReceivesPostedForAllThatCanFollowTheLastReplyOfAPass) {
  EXPECT_NO_THROW(run_local_pair([](Partner& partner) {
    const Request request{.window = 2};
    LossyLink::Library library;
    SendLatency<CountingLink> workload({request, partner, 8}, library);
    Stopwatch watch;
    std::uint64_t from_leader = 0;
    for (const std::uint64_t count : {1U, 1U, 5U, 2U}) {
      workload.pass(count, watch);
      from_leader += count + 1;
      // The leader opens the next pass without waiting.
      if (!partner.i_lead() && CountingLink::posted_at_last_send <= from_leader) {
        throw std::runtime_error("the next message could find no receive");
      }
    }
  }));
}

TEST(LocalPair, ReportsWhyTheChildFailed) {
  const auto side = [](Partner& partner) {
    if (!partner.i_lead()) throw std::runtime_error("out of luck");
  };
  EXPECT_THAT([&] { run_local_pair(side); }, throws_saying("The other side: out of luck"));
}

}  // namespace
}  // namespace verbena::bench
