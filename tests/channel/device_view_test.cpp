// What a NIC would see of each operation, counted where the driver is called.
//
// The yardstick is perftest with its defaults. It makes one post call for each operation. Its
// latency tests take a completion for each, and its streams one for each 100 messages of up to
// 8 KiB (DEF_CQ_MOD in perftest_parameters.h).

#include "channel/fixture.hpp"

namespace verbena::test {
namespace {

using ::testing::FieldsAre;
using ::testing::Le;

constexpr std::size_t perftest_moderation = 100;

struct Seen {
  std::size_t doorbells = 0;
  std::size_t completions = 0;
};

/// Stands between one context and its driver, and counts for the send queues of one domain.
class Tap {
 public:
  explicit Tap(const ProtectionDomain& pd) : ops_(pd.context().native()->ops) {
    driver = ops_;
    domain = pd.native();
    ops_.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
      seen.doorbells += qp->pd == domain;
      return driver.post_send(qp, request, refused);
    };
    ops_.poll_cq = [](ibv_cq* cq, int room, ibv_wc* into) {
      const int count = driver.poll_cq(cq, room, into);
      for (int i = 0; i < count; ++i) seen.completions += (into[i].opcode & IBV_WC_RECV) == 0;
      return count;
    };
  }
  Tap(const Tap&) = delete;
  ~Tap() { ops_ = driver; }

  static Seen count(std::size_t times, const std::function<void()>& action) {
    seen = {};
    while (times-- != 0) action();
    return seen;
  }

 private:
  static inline ibv_context_ops driver;
  static inline const ibv_pd* domain;
  static inline Seen seen;

  ibv_context_ops& ops_;
};

class DeviceView : public ChannelPairTest {
 protected:
  DeviceView() { reconnect({.probe = Probe::never}); }  // A slow run would add probes.

  void stream_writes(std::size_t count) {
    near.scope([&](Scope& scope) {
      for (std::size_t i = 0; i < count; ++i) scope.write(word, theirs);
    });
  }

  Buffer<std::uint64_t> word = pd.allocate<std::uint64_t>(1);
  Buffer<std::uint64_t> table = far_pd.allocate<std::uint64_t>(64, Remote::all);
  RemoteSpan<std::uint64_t> theirs = table.remote();
  Tap tap{pd};
};
VERBENA_ON_DEVICE(DeviceView);

TEST_P(DeviceView, ABlockingOperationRingsOnceAndCompletesOnce) {
  const auto send = [&] {
    auto arrival = far.post_receive(table);
    near.send(word);
    arrival.wait();
  };
  EXPECT_THAT(Tap::count(10, send), FieldsAre(10, 10));
  EXPECT_THAT(Tap::count(10, [&] { near.write(word, theirs); }), FieldsAre(10, 10));
  EXPECT_THAT(Tap::count(10, [&] { near.read(word, theirs); }), FieldsAre(10, 10));
  EXPECT_THAT(Tap::count(10, [&] { near.fetch_add(theirs, 1); }), FieldsAre(10, 10));
  EXPECT_THAT(Tap::count(10, [&] { near.compare_swap(theirs, 0, 1); }), FieldsAre(10, 10));
}

TEST_P(DeviceView, OnlyTheFirstOfManyLoneRequestsNeedsASecondDoorbell) {
  EXPECT_THAT(Tap::count(10, [&] { near.post_write(word, theirs).wait(); }), FieldsAre(11, 10));
  EXPECT_THAT(Tap::count(10, [&] { near.post_fetch_add(theirs, 1).wait(); }), FieldsAre(10, 10));
  EXPECT_THAT(Tap::count(10, [&] { stream_writes(1); }), FieldsAre(10, 10));
}

TEST_P(DeviceView, BurstsOfOneLengthCompleteOnceEach) {
  EXPECT_THAT(Tap::count(10, [&] { stream_writes(7); }), FieldsAre(71, 10));
  stream_writes(20);
  stream_writes(20);
  EXPECT_THAT(Tap::count(10, [&] { stream_writes(20); }), FieldsAre(200, 10));
}

TEST_P(DeviceView, AStreamCompletesNoMoreOftenThanPerftests) {
  constexpr std::size_t length = 6 * perftest_moderation;
  const auto expect_stream = [&](const std::function<void(Scope&)>& post) {
    const auto stream = [&](Scope& scope) {
      for (std::size_t i = 0; i < length; ++i) post(scope);
    };
    EXPECT_THAT(Tap::count(1, [&] { near.scope(stream); }), FieldsAre(length, 6));
  };
  expect_stream([&](Scope& scope) { scope.write(word, theirs); });
  expect_stream([&](Scope& scope) { scope.fetch_add(theirs, 1); });
  auto landing = pd.allocate<std::uint64_t>(length);
  std::size_t read = 0;
  expect_stream([&](Scope& scope) { scope.read(landing.slice(read++, 1), theirs); });
  Scope receiver(far);
  expect_stream([&](Scope& scope) {
    receiver.receive(table);
    scope.send(word);
    receiver.next_received();
  });
}

TEST_P(DeviceView, AStreamMarksOnlyItsTail) {
  EXPECT_THAT(Tap::count(1, [&] { stream_writes(650); }), FieldsAre(651, 7));
  EXPECT_EQ(near.counters().probes, 1U);
}

TEST_P(DeviceView, AStreamAfterLoneRequestsIsModeratedOnceItHasFilledTheQueue) {
  stream_writes(1);
  const std::size_t depth = near.send_depth();
  const Seen seen = Tap::count(1, [&] { stream_writes(depth + 5 * perftest_moderation); });
  EXPECT_THAT(seen, FieldsAre(depth + 5 * perftest_moderation, depth + 5));
}

TEST_P(DeviceView, SixtyFourSmallWritesInABatchRingOnceAndCompleteAtMostTwice) {
  std::vector<WriteItem> items;
  items.reserve(64);
  for (std::size_t i = 0; i < 64; ++i) items.push_back({word, theirs[i]});
  const auto fill = [&](ChannelBatch& batch) {
    for (const WriteItem& item : items) batch.write(item.from, item.to);
  };
  // Whatever went before.
  for (const std::size_t burst : {0U, 1U, 7U, 99U, 150U}) {
    SCOPED_TRACE(burst);
    stream_writes(burst);
    EXPECT_THAT(Tap::count(1, [&] { near.batch(fill); }), FieldsAre(1, Le(2)));
    stream_writes(burst);
    EXPECT_THAT(Tap::count(1, [&] { near.write_many(items); }), FieldsAre(1, Le(2)));
  }
}

TEST_P(DeviceView, TheCountersAgreeWithTheDriver) {
  const Seen seen = Tap::count(3, [&] {
    stream_writes(130);
    near.write_many(std::vector<WriteItem>(70, {word, theirs}));
    near.post_read(word, theirs).wait();
  });
  EXPECT_THAT(seen, FieldsAre(near.counters().doorbells, near.counters().completions));
}

}  // namespace
}  // namespace verbena::test
