#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <vector>

#include <verbena/verbs/buffer_pool.hpp>

#include "channel/fixture.hpp"
#include "net/event_set.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using Word = std::uint64_t;

class Scopes : public ChannelPairTest {
 protected:
  /// Checks that `near` has ended, and that a send to it no longer lands in `words`.
  void expect_ended_and_quiet() {
    EXPECT_EQ(near.state(), ChannelState::failed);
    words[0] = 0;
    table[0] = 5;
    try {
      far.send(table.slice(0, 1), 20ms);
    } catch (const Error&) {
      EXPECT_EQ(words[0], 0U);
      return;
    }
    ADD_FAILURE() << "the send succeeded";
  }

  Buffer<Word> words = pd.allocate<Word>(64);
  Buffer<Word> table = far_pd.allocate<Word>(64, Remote::all);
};
VERBENA_ON_DEVICE(Scopes);

TEST_P(Scopes, WaitForDiscardedHandlesAndReturnTheBodysValue) {
  table[0] = 8;
  Pending<> sent;
  const int result = near.scope([&](Scope& scope) {
    scope.receive(words.slice(0, 1));
    scope.read(words.slice(1, 1), table.remote());
    sent = far.post_send(table.slice(0, 1));
    return 3;
  });
  sent.wait();
  EXPECT_EQ(result, 3);
  EXPECT_EQ(words[0], 8U);
  EXPECT_EQ(words[1], 8U);
}

TEST_P(Scopes, AnExceptionCancelsWhatIsUnfinished) {
  const auto body = [&](Scope& scope) {
    scope.receive(words);
    throw std::logic_error("mine");
  };
  EXPECT_THROW(near.scope(body), std::logic_error);
  expect_ended_and_quiet();
}

TEST_P(Scopes, AnExceptionSparesAChannelWhoseRequestsHaveFinished) {
  const auto body = [&](Scope& scope) {
    scope.write(words.slice(0, 1), table.remote());
    throw std::logic_error("mine");
  };
  if (!on_shm0()) GTEST_SKIP() << "an emulated device may take longer than a cancellation waits";
  EXPECT_THROW(near.scope(body), std::logic_error);
  expect_working();
}

TEST_P(Scopes, AFailureIsThrownThoughAReceiveIsPosted) {
  const auto body = [&](Scope& scope) {
    scope.receive(words.slice(32));
    scope.write(words.slice(0, 32),
                RemoteSpan<Word>(table.remote().address(), 64, table.remote().rkey() ^ 1));
  };
  EXPECT_THAT([&] { near.scope(body); }, ThrowsError(Status::remote_access, "write to far"));
}

TEST_P(Scopes, TheDeadlineBoundsEveryWaitInside) {
  EXPECT_THAT([&] { near.scope([&](Scope& scope) { scope.receive(words).wait(); }, 5ms); },
              ThrowsError(Errc::timeout, "receive from far"));
  expect_ended_and_quiet();

  reconnect({.send_depth = 4});
  const auto flood = [&](Scope& scope) {
    for (int i = 0; i < 100; ++i) scope.send(words);
  };
  EXPECT_THAT([&] { near.scope(flood, 5ms); }, ThrowsError(Errc::timeout, "send to far"));
}

TEST_P(Scopes, TheDeadlineEndsWithTheScope) {
  near.scope([](Scope&) {}, 0s);
  auto arrival = near.post_receive(words);
  const Deadline soon = 5ms;
  EXPECT_FALSE(arrival.wait_for(soon));
  EXPECT_TRUE(soon.expired());
}

TEST_P(Scopes, AManualScopeReportsWorkThatWasNotAwaited) {
  near.manual_scope([&](Scope& scope) {
    auto first = scope.write(words, table.remote());
    scope.read(words, table.remote()).wait();
    first.wait();
  });
  EXPECT_THAT([&] { near.manual_scope([&](Scope& scope) { scope.receive(words); }); },
              ThrowsError(Errc::cancelled, "without waiting"));
  expect_ended_and_quiet();
}

TEST_P(Scopes, AWindowOfReceivesGivesEachResultInOrder) {
  reconnect({.receive_depth = 32});
  auto memory = pd.allocate<Word>(32 * words.size());
  std::vector<Slice<std::byte>> slots(32);
  for (std::size_t i = 0; i < 32; ++i) slots[i] = memory.slice(i * words.size(), words.size());
  Scope sender(far);
  near.scope([&](Scope& scope) {
    EXPECT_THAT([&] { scope.next_received(); }, ThrowsError(Errc::invalid_argument, "no receive"));
    scope.receive_many(slots);
    EXPECT_EQ(scope.try_next_received(), std::nullopt);
    for (std::uint32_t i = 0; i < 200; ++i) {
      sender.send(table.slice(0, i % 64), {.immediate = i});
      const Received received = scope.next_received();
      EXPECT_EQ(received.bytes, i % 64 * sizeof(Word));
      EXPECT_EQ(received.immediate, i);
      scope.receive(slots[i % 32]);
    }
    sender.wait();
    near.close();
  });
}

TEST_P(Scopes, FallingBehindTheWindowIsAnErrorAndNoWrongResult) {
  reconnect({.receive_depth = 4});
  Scope scope(near);
  for (int i = 0; i < 5; ++i) {
    auto arrival = scope.receive(words);
    far.send(table);
    arrival.wait();
  }
  EXPECT_THAT([&] { scope.next_received(); }, ThrowsError(Errc::out_of_range, "overwritten"));
}

TEST_P(Scopes, HandlesKeepTheirResultsPastManyLaterRequestsAndTheChannel) {
  reconnect({.send_depth = 4, .receive_depth = 4});
  std::vector<Pending<Received>> arrivals;
  std::vector<Pending<Word>> olds;
  for (std::uint32_t i = 0; i < 50; ++i) {
    arrivals.push_back(near.post_receive(words.slice(i, 1)));
    olds.push_back(near.post_fetch_add(table.remote()[63], 1));
    far.send(table.slice(0, 1), {.immediate = i});
  }
  arrivals.back().wait();
  near.flush();
  Pending<Received> unfinished = near.post_receive(words);
  near = {};
  for (std::uint32_t i = 0; i < 50; ++i) {
    EXPECT_EQ(arrivals[i].wait().immediate, i);
    EXPECT_EQ(olds[i].wait(), i);
  }
  EXPECT_THAT([&] { unfinished.wait(); }, ThrowsError(Errc::channel_ended, "destroyed"));
}

TEST_P(Scopes, DroppingOrReplacingAnUnpolledHandleCancels) {
  static_cast<void>(near.post_receive(words));
  expect_ended_and_quiet();
  EXPECT_THAT([&] { near.receive(words); }, ThrowsError(Errc::channel_ended, "cancelled"));

  reconnect();
  Pending<Received> handle = near.post_receive(words);
  handle = {};
  expect_ended_and_quiet();
}

TEST_P(Scopes, LookingAtAHandleCancelsNothing) {
  auto sent = near.post_send(words);
  EXPECT_FALSE(sent.test());
  EXPECT_FALSE(sent.wait_for(2ms));
  EXPECT_EQ(far.receive(table).bytes, words.size_bytes());
  EXPECT_TRUE(sent.wait_for(patience));
  expect_working();
}

TEST_P(Scopes, ASignalledSendFinishesThoughALaterOneIsStuck) {
  auto first = near.post_send(words, {.signal = true});
  auto stuck = near.post_send(words);
  far.receive(table);
  EXPECT_TRUE(first.wait_for(patience));
  EXPECT_FALSE(stuck.test());
}

TEST_P(Scopes, ABatchThatThrowsPostsNothingMore) {
  words[0] = 1;
  const auto fill = [&](ChannelBatch& batch) {
    batch.write(words, table.remote());
    throw std::logic_error("mine");
  };
  EXPECT_THROW(near.batch(fill), std::logic_error);
  expect_working();
  EXPECT_EQ(table[0], 0U);
}

TEST_P(Scopes, APooledBufferIsNotReusedWhileARequestUsesIt) {
  BufferPool pool(pd);
  const void* first = nullptr;
  Pending<> sent;
  near.scope([&](Scope& scope) {
    {
      auto buffer = pool.allocate<Word>(8);
      first = buffer.data();
      scope.receive(buffer);
    }
    const auto other = pool.allocate<Word>(8);
    EXPECT_NE(other.data(), first);
    sent = far.post_send(table.slice(0, 8));
  });
  sent.wait();
  const std::array again{pool.allocate<Word>(8), pool.allocate<Word>(8)};
  EXPECT_TRUE(again[0].data() == first || again[1].data() == first);
}

TEST_P(Scopes, APooledBufferMayDieInsideABatch) {
  BufferPool pool(pd);
  near.batch([&](ChannelBatch& batch) {
    for (std::size_t i = 0; i < table.size(); ++i) {
      auto word = pool.allocate<Word>(1);
      word[0] = i;
      batch.write(word, table.remote()[i]);
    }
  });
  for (std::size_t i = 0; i < table.size(); ++i) EXPECT_EQ(table[i], i);
}

TEST_P(Scopes, AnEventLoopWakesForACompletionBeforeOrAfterArming) {
  reconnect({.probe_interval = 1h});
  Reactor& reactor = near.reactor();
  for (const bool lands_before_arming : {true, false}) {
    auto arrival = near.post_receive(words);
    ASSERT_FALSE(arrival.test());
    if (lands_before_arming) far.send(table);
    const Deadline wake_at = reactor.arm();
    if (!lands_before_arming) far.send(table);
    EXPECT_TRUE(wake_at.expired() || net::wait_for(reactor.descriptor(), patience));
    EXPECT_TRUE(arrival.test());
  }
}

}  // namespace
}  // namespace verbena::test
