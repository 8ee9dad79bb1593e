#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include <verbena/group/multi_channel.hpp>
#include <verbena/verbs/buffer_pool.hpp>
#include <verbena/verbs/device_memory.hpp>

#include "channel/fixture.hpp"
#include "support/reports.hpp"
#include "unchecked_half.hpp"

namespace verbena::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using Word = std::uint64_t;

static_assert(is_checked, "a build without NDEBUG is checked");

constexpr const char* overlap = "two requests in flight overlap, and one of them writes";
constexpr const char* remote_overlap = "two requests in flight overlap at the peer";
constexpr const char* dangling = "a slice has outlived its region";
constexpr const char* destroyed = "a region was destroyed with a request in flight";
constexpr const char* threads = "a channel is used by two threads at once";

struct World {
  World() { std::tie(near, far) = channel_pair(pd, pd, {.send_depth = 8, .peer = "far"}); }

  /// Its two peers are each other's far ends.
  MultiChannel multi() const {
    PreparedMultiChannel prepared(pd, 2);
    const auto ends = prepared.endpoints();
    return std::move(prepared).handshake(std::array{ends[1], ends[0]});
  }

  ProtectionDomain pd = open(device_name()).allocate_pd();
  Buffer<Word> words = pd.allocate<Word>(64);
  Buffer<Word> other = pd.allocate<Word>(64);
  Buffer<Word> table = pd.allocate<Word>(64, Remote::all);
  RemoteSpan<Word> theirs = table.remote();
  Channel near;
  Channel far;
};

class CheckedMode : public ::testing::TestWithParam<std::string> {
 protected:
  static void expect_report(const char* fault, const std::function<void(World&)>& misuse,
                            const char* words = "") {
    const auto run = [&] {
      World world;
      misuse(world);
    };
    EXPECT_THAT(last_words_of(run),
                AllOf(IsReportOf(fault, HERE "/checked_test.cpp"), HasSubstr(words)));
  }
};
VERBENA_ON_DEVICE(CheckedMode);

TEST_P(CheckedMode, ReportsTwoReceivesThatShareOneByte) {
  const auto misuse = [](World& w) {
    // [overlap]
    auto head = w.near.post_receive(w.words.bytes().slice(0, 65));  // first
    auto rest = w.near.post_receive(w.words.bytes().slice(64));     // then
    // [end]
  };
  expect_report(overlap, misuse, "a receive from far was posted, which writes 65 bytes");
}

TEST_P(CheckedMode, ReportsAnOverlapInEveryStyleAndAcrossChannels) {
  expect_report(overlap, [](World& w) {
    Scope scope(w.near);
    scope.send(w.words);                  // first
    w.near.receive(w.words.slice(9, 1));  // then
  });
  expect_report(overlap, [](World& w) {
    Scope scope(w.far);
    scope.receive_many(std::array{w.other.bytes(), w.words.bytes()});  // first
    w.near.write_many(std::array{WriteItem{w.words, w.theirs}});       // then
  });
  expect_report(overlap, [](World& w) {
    MultiChannel peers = w.multi();
    const std::array items{PeerRead{w.words, PeerBytes(1, w.theirs)}};
    auto arrival = peers.post_receive(0, w.words);  // first
    peers.gather_read(items);                       // then
  });
}

TEST_P(CheckedMode, NamesEachRequestOfABatchByItsOwnLine) {
  expect_report(overlap, [](World& w) {
    w.near.batch([&](ChannelBatch& batch) {
      batch.write(w.other, w.theirs);
      batch.fetch_add(w.words.slice(3), w.theirs, 1);  // first
      batch.read(w.other, w.theirs);
      batch.read(w.words, w.theirs);  // then
    });
  });
}

TEST_P(CheckedMode, ReportsAListThatOverlapsItself) {
  const auto misuse = [] {
    World w;
    w.near.receive({w.words, w.words.slice(5)});
  };
  EXPECT_THAT(last_words_of(misuse), HasSubstr("that one request writes must not overlap"));
}

TEST_P(CheckedMode, ReportsUsingAReadsResultWithoutAFence) {
  const auto misuse = [](World& w) {
    Scope scope(w.near);
    scope.read(w.words, w.theirs);  // first
    scope.send(w.words);            // then
  };
  expect_report(overlap, misuse, "{.fence = true}");
  expect_report(overlap, [](World& w) {
    Scope scope(w.near);
    scope.read(w.words, w.theirs);  // first
    scope.send(w.other, {.fence = true});
    // It is inline, and so is copied ahead of that fence.
    scope.send(w.words.slice(0, 1));  // then
  });
}

TEST_P(CheckedMode, ReportsChangingWhatAReadOrAnAtomicReadsWithoutAFence) {
  expect_report(remote_overlap, [](World& w) {
    Scope scope(w.near);
    scope.read(w.words, w.theirs);              // first
    scope.fetch_add(w.theirs.slice(63, 1), 1);  // then
  });
  expect_report(remote_overlap, [](World& w) {
    Scope scope(w.near);
    scope.compare_swap(w.theirs, 0, 1);  // first
    scope.write(w.words, w.theirs);      // then
  });
}

TEST_P(CheckedMode, ReportsASliceThatOutlivesItsRegion) {
  expect_report(dangling, [](World& w) {
    const Slice<Word> slice = w.words;
    w.words = {};  // first
    w.words = w.pd.allocate<Word>(64);
    w.near.send(slice);  // then
  });
  expect_report(dangling, [](World& w) {
    const Slice<Word> slice = w.words;
    w.words = {};  // first
    slice[0] = 1;  // then
  });
  expect_report(dangling, [](World& w) {
    MultiChannel peers = w.multi();
    const std::array items{PeerSend{0, w.words}};
    w.words = {};               // first
    peers.scatter_send(items);  // then
  });
  expect_report(dangling, [](World& w) {
    const Slice<Word> slice = w.words;
    w.words = {};               // first
    RcRequest<>().send(slice);  // then
  });
}

TEST_P(CheckedMode, ReportsASliceOfAPooledBufferThatHasBeenReused) {
  expect_report(dangling, [](World& w) {
    const BufferPool pool(w.pd);
    PooledBuffer<Word> buffer = pool.allocate<Word>(8);
    const Slice<Word> slice = buffer;
    buffer = {};  // first
    buffer = pool.allocate<Word>(8);
    w.near.send(slice);  // then
  });
}

TEST_P(CheckedMode, ReportsARegionThatEndsWithARequestInFlight) {
  expect_report(destroyed, [](World& w) {
    Scope scope(w.near);
    {
      auto local = w.pd.allocate(8);
      scope.send(local);  // first
    }  // then
  });
  expect_report("a region was revoked with a request in flight", [](World& w) {
    auto arrival = w.near.post_receive(w.table);  // first
    w.table.revoke();                             // then
  });
  expect_report("a region was destroyed with a request in a batch", [](World& w) {
    w.near.batch([&](ChannelBatch& batch) {
      batch.write(w.words, w.theirs);  // first
      w.words = {};                    // then
    });
  });
}

/// Stays inside a call of the reactor for good.
void occupy(Reactor& reactor) {
  static std::atomic<bool> is_inside = false;
  const auto never = [] { return is_inside = true, is_inside.notify_one(), false; };
  std::thread([&reactor, never] { reactor.wait_until(never); }).detach();  // first
  is_inside.wait(false);
}

TEST_P(CheckedMode, ReportsAChannelThatTwoThreadsUseAtOnce) {
  expect_report(threads, [](World& w) {
    occupy(w.near.reactor());
    w.near.write(w.words, w.theirs);  // then
  });
  expect_report(threads, [](World& w) {
    occupy(w.near.reactor());
    w.near.abort();  // then
  });
  expect_report(threads, [](World& w) {
    MultiChannel peers = w.multi();
    occupy(peers[0].reactor());
    peers.send(1, w.words);  // then
  });
}

TEST_P(CheckedMode, AllowsWhatAQueuePairKeepsInOrder) {
  World w;
  std::ranges::fill(w.words, 7);
  Scope receiver(w.far);
  receiver.receive(w.other);
  w.near.scope([&](Scope& scope) {
    scope.write(w.words, w.theirs);
    scope.write(w.words, w.theirs);
    scope.read(w.words, w.theirs);
    scope.read(w.words, w.theirs, {.fence = true});
    scope.send(w.words, {.fence = true});
    scope.write(w.words, w.theirs);
    for (int i = 0; i < 20; ++i) scope.fetch_add(w.theirs, 1);
  });
  receiver.wait(patience);
  EXPECT_THAT(w.other, Each(7));
  EXPECT_EQ(w.table[0], 27);
}

TEST_P(CheckedMode, AllowsAWindowAsDeepAsTheQueueSinceAPostWaitsForRoom) {
  World w;
  w.table[0] = 5;
  w.near.scope([&](Scope& scope) {
    for (std::size_t i = 0; i < 100; ++i) scope.read(w.words.slice(i % 8, 1), w.theirs);
  });
  EXPECT_THAT(w.words.slice(0, 8), Each(5));
}

TEST_P(CheckedMode, GivesMemoryBackHoweverARequestEnds) {
  World w;
  auto arrival = w.near.post_receive(w.words);
  auto never = w.far.post_receive(w.other);
  w.near.abort();
  w.words = {};
  w.far = {};
  w.other = {};
  EXPECT_THROW(arrival.wait(), Error);
  EXPECT_THROW(never.wait(), Error);
}

TEST_P(CheckedMode, AllowsAPooledBufferAndItsPoolToDieInFlight) {
  World w;
  Scope scope(w.near);
  {
    const BufferPool pool(w.pd);
    // More than the pool keeps records for.
    for (int i = 0; i < 3000; ++i) pool.allocate(8);
    PooledBuffer<Word> buffer = pool.allocate<Word>(1);
    buffer[0] = 9;
    scope.write(buffer, w.theirs);
    EXPECT_EQ(pool.registered_bytes(), std::size_t{256} << 10);
  }
  scope.wait(patience);
  EXPECT_EQ(w.table[0], 9);
}

TEST_P(CheckedMode, AllowsThreadsToTakeTurnsEvenWithinAScope) {
  World w;
  w.near.scope([&](Scope& scope) {
    scope.fetch_add(w.theirs, 1);
    std::thread([&] { scope.fetch_add(w.theirs, 1).wait(patience); }).join();
    scope.fetch_add(w.theirs, 1);
  });
  EXPECT_EQ(w.table[0], 3);
}

TEST_P(CheckedMode, TellsOpaqueRegionsApartThoughTheirAddressesAreTheSame) {
  World w;
  if (!w.pd.context().supports(Feature::device_memory)) GTEST_SKIP() << "no device memory";
  OpaqueRegion one = w.pd.register_memory(w.pd.context().allocate_device_memory(8));
  OpaqueRegion other = w.pd.register_memory(w.pd.context().allocate_device_memory(8));
  w.table[0] = 4;
  w.near.scope([&](Scope& scope) {
    scope.read(one, w.theirs);
    scope.read(other, w.theirs);
    scope.write(other, w.theirs.slice(1, 1), {.fence = true});
  });
  EXPECT_EQ(w.table[1], 4);
}

TEST_P(CheckedMode, LetsAForkedChildDestroyWhatItsParentHasInFlight) {
  World w;
  auto arrival = w.near.post_receive(w.words);
  ChildProcess([&](SideChannel&) { w.words = {}; }).join();
  w.far.send(w.other, patience);
  EXPECT_EQ(arrival.wait(patience).bytes, w.other.size_bytes());
}

TEST_P(CheckedMode, SharesChannelsAndHandlesWithUncheckedSourceFiles) {
  ASSERT_FALSE(unchecked::is_on());
  ASSERT_EQ(unchecked::size_of_core(), sizeof(detail::ChannelCore));
  World w;
  auto buffer = w.pd.allocate<int>(1);
  auto ours = w.near.post_receive(buffer);
  w.far.send(w.other.bytes().slice(0, 4), patience);
  EXPECT_EQ(unchecked::wait(ours).bytes, 4);
  auto theirs = unchecked::post_receive(w.near, buffer);
  w.far.send(w.other.bytes().slice(0, 2), patience);
  EXPECT_EQ(theirs.wait(patience).bytes, 2);
  unchecked::destroy(buffer);
}

TEST_P(CheckedMode, FollowsACheckedRequestIntoAnUncheckedSourceFile) {
  const auto misuse = [] {
    World fresh;
    auto memory = fresh.pd.allocate<int>(1);
    const auto arrival = fresh.near.post_receive(memory);
    unchecked::destroy(memory);
  };
  EXPECT_THAT(last_words_of(misuse), HasSubstr(destroyed));
}

#ifdef SANITIZED_PROGRAM

std::string run_sanitized(const char* what) {
  return last_words_of(
      [what] { _exit(execl(SANITIZED_PROGRAM, SANITIZED_PROGRAM, what, nullptr)); });
}

MATCHER(NamesTheOffendingLine, "") {
  return line_named(arg, "use-after-poison", "#0 ", HERE "/sanitized_program.cpp")
      .ends_with("// offends");
}

TEST_P(CheckedMode, HasAddressSanitizerReportATouchOfABufferInFlight) {
  for (const char* what : {"receive", "read", "batch"}) {
    EXPECT_THAT(run_sanitized(what), NamesTheOffendingLine()) << what;
  }
}

TEST_P(CheckedMode, LetsTheDeviceFillWhatAddressSanitizerGuards) {
  EXPECT_EQ(run_sanitized("well"), "it survived");
}

TEST_P(CheckedMode, LeavesAddressSanitizerToReportACopyToFreedMemory) {
  if (device_name() != "shm0") GTEST_SKIP() << "a sanitizer cannot see what a NIC does";
  EXPECT_THAT(run_sanitized("freed"), HasSubstr("heap-use-after-free"));
}

#endif

}  // namespace
}  // namespace verbena::test
