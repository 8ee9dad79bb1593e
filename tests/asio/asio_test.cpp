// One source, since Asio is slow to compile. It is built once for each of the two libraries.

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <string_view>
#include <thread>
#include <vector>

#include <verbena/channel/poller.hpp>

#include "fixture.hpp"
#include "support/child_process.hpp"
#include "support/errors.hpp"

#include VERBENA_ASIO_HEADER(bind_executor)
#include VERBENA_ASIO_HEADER(experimental/awaitable_operators)
#include VERBENA_ASIO_HEADER(redirect_error)
#include VERBENA_ASIO_HEADER(strand)

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_view_literals;
using Cancel = asio::cancellation_type;
using Task = asio::awaitable<void>;
using Word = std::uint64_t;
using Size = std::optional<std::size_t>;

class AsyncChannelTest : public AsioTest {
 protected:
  AsyncChannelTest() { std::iota(source.begin(), source.end(), 1); }

  static constexpr std::size_t words = 100;

  Buffer<Word> source = pd.allocate<Word>(words);
  Buffer<Word> target = pd.allocate<Word>(words, Remote::read | Remote::write | Remote::atomic);
  Buffer<Word> copy = pd.allocate<Word>(words);
};
VERBENA_ON_ASIO(AsyncChannelTest);

TEST_P(AsyncChannelTest, ACoroutineDoesEveryOperation) {
  auto [a, b] = channels();
  const auto use = [&](AsyncChannel& channel) -> Task {
    const SendOptions marked{.immediate = 7};
    co_await channel.async_write(source, target.remote());
    co_await channel.async_read(copy, target.remote(), patience);
    EXPECT_EQ(co_await channel.async_fetch_add(target.remote(), 10), 1);
    EXPECT_EQ(co_await channel.async_compare_swap(target.remote(), 11, 5), 11);
    co_await channel.async_send(source.slice(3, 1), marked);
    co_await channel.async_flush();
    co_await channel.async_close();
  };
  Outcome<Received> message;
  Outcome<Received> end;
  b.async_receive(target.slice(1, 1), message.handler());
  b.async_receive(target.slice(2, 1), end.handler());
  spawn(use(a));
  run();

  EXPECT_TRUE(std::ranges::equal(source, copy));
  EXPECT_EQ(target[0], 5);
  EXPECT_EQ(target[1], 4);
  EXPECT_EQ(message.result().bytes, sizeof(Word));
  EXPECT_EQ(message.result().immediate, 7);
  EXPECT_EQ(end.code(), Errc::peer_closed);
  EXPECT_EQ(a->state(), ChannelState::closed);
}

TEST_P(AsyncChannelTest, MoreOperationsThanTheQueuesHoldWaitTheirTurn) {
  auto [a, b] = channels({.send_depth = 4, .receive_depth = 4});
  std::vector<Word> order;
  for (Word i = 0; i < words; ++i) {
    a.async_send(source.slice(i, 1), [&order, i](ErrorCode error) {
      EXPECT_FALSE(error);
      order.push_back(i + 1);
    });
  }
  std::deque<Outcome<Received>> receives(words);
  for (Word i = 0; i < words; ++i) b.async_receive(copy.slice(i, 1), receives[i].handler());
  run();
  EXPECT_TRUE(std::ranges::equal(source, order));
  EXPECT_TRUE(std::ranges::equal(source, copy));
}

TEST_P(AsyncChannelTest, ListsLongerThanTheQueueDoNotBlock) {
  auto [a, b] = channels({.send_depth = 4});
  std::vector<WriteItem> writes;
  std::vector<ReadItem> reads;
  for (Word i = 0; i < words; ++i) {
    writes.push_back({source.slice(i, 1), target.remote()[i]});
    reads.push_back({copy.slice(i, 1), target.remote()[i]});
  }
  Outcome<> sent;
  Outcome<> written;
  Outcome<> read;
  // The send holds up the queue until this same thread posts a receive.
  a.async_send({}, sent.handler());
  a.async_write_many(writes, written.handler());
  a.async_read_many(reads, read.handler());
  settle();
  EXPECT_FALSE(written.done());

  Outcome<Received> received;
  b.async_receive({}, received.handler());
  run();
  EXPECT_TRUE(written.succeeded() && read.succeeded());
  EXPECT_TRUE(std::ranges::equal(source, copy));
}

TEST_P(AsyncChannelTest, ALongGatherListIsCopiedAndSignalsOnce) {
  auto [a, b] = channels({.send_depth = 4});
  Outcome<> written;
  Outcome<Received> received;
  {
    std::vector<Slice<Word>> backwards;
    for (Word i = words; i-- > 0;) backwards.push_back(source.slice(i, 1));
    a.async_write(backwards, target.remote(), {.immediate = 9}, written.handler());
  }
  b.async_receive({}, received.handler());
  run();
  EXPECT_TRUE(written.succeeded());
  EXPECT_EQ(received.result().immediate, 9);
  EXPECT_TRUE(std::equal(source.begin(), source.end(), std::reverse_iterator(target.end())));
}

TEST_P(AsyncChannelTest, ABatchAsksForItsRequestsAsRoomAppears) {
  auto [a, b] = channels({.send_depth = 8});
  Outcome<> batched;
  Outcome<> empty;
  const auto add = [&](ChannelBatch& batch, std::size_t i) {
    batch.write(source.slice(i, 1), target.remote()[i]);
  };
  a.async_batch(words, add, batched.handler());
  a.async_batch(0, add, empty.handler());
  run();
  EXPECT_TRUE(batched.succeeded() && empty.succeeded());
  EXPECT_TRUE(std::ranges::equal(source, target));
  EXPECT_LT(a->counters().doorbells, words / 2);
}

TEST_P(AsyncChannelTest, ABadArgumentReachesTheHandlerAndPostsNothing) {
  auto [a, b] = channels({.send_depth = 4});
  std::vector<WriteItem> items(words, {source, target.remote()});
  items.back().to = target.remote()[0];
  Outcome<> outcome;
  a.async_write_many(items, outcome.handler());
  EXPECT_FALSE(outcome.done()) << "a handler never runs inside the call that starts it";
  run();
  EXPECT_EQ(outcome.code(), Errc::out_of_range);
  EXPECT_EQ(a->counters().writes, 0);
  EXPECT_TRUE(a->is_open());
}

TEST_P(AsyncChannelTest, APostedReceiveTakesOnlyTerminalCancellationAndComesBackQuiet) {
  auto [a, b] = channels();
  Outcome<Received> received;
  a.async_receive(copy, received.handler());
  received.cancel(Cancel::total | Cancel::partial);
  settle();
  EXPECT_FALSE(received.done());

  received.cancel(Cancel::terminal);
  run();
  EXPECT_EQ(received.error(), aborted);
  EXPECT_EQ(a->state(), ChannelState::failed);

  Outcome<> sent;
  b.async_send(source, within(20ms, sent.handler()));
  run();
  EXPECT_FALSE(sent.succeeded());
  EXPECT_EQ(std::ranges::count(copy, 0), words);
}

TEST_P(AsyncChannelTest, CancellingWhatWaitsForRoomLeavesTheChannelOpen) {
  auto [a, b] = channels({.receive_depth = 1});
  std::array<Outcome<Received>, 3> receives;
  for (Word i = 0; i < 3; ++i) a.async_receive(copy.slice(i, 1), receives[i].handler());
  receives[1].cancel(Cancel::total);
  std::array<Outcome<>, 2> sends;
  for (Word i = 0; i < 2; ++i) b.async_send(source.slice(i, 1), sends[i].handler());
  run();
  EXPECT_EQ(receives[1].error(), aborted);
  EXPECT_THAT(std::vector(copy.begin(), copy.begin() + 3), testing::ElementsAre(1, 0, 2));
}

TEST_P(AsyncChannelTest, ACancellationThatComesTooLateLosesNothing) {
  auto [one, other] = channel_pair();
  AsyncChannel a(executor, std::move(one));
  Outcome<Received> received;
  a.async_receive(copy, received.handler());
  other.send(source);
  received.cancel(Cancel::terminal);
  received.cancel(Cancel::terminal);
  run();
  EXPECT_TRUE(received.succeeded());
  EXPECT_TRUE(std::ranges::equal(source, copy));
}

TEST_P(AsyncChannelTest, ADeadlineEndsTheChannelWithAnErrorInWords) {
  auto [a, b] = channels();
  const auto wait = [&](AsyncChannel& channel) -> Task {
    co_await channel.async_receive(copy, 5ms);
  };
  spawn(wait(a));
  EXPECT_THAT([&] { run(); }, ThrowsError(Errc::timeout, "receive", "the far end", "has ended"));
  Outcome<> sent;
  a.async_send(source, sent.handler());
  run();
  EXPECT_EQ(sent.code(), Errc::channel_ended);
}

TEST_P(AsyncChannelTest, AKilledPeerFailsAReceiveThatSleeps) {
  ChildProcess child([](SideChannel& parent) {
    PreparedChannel prepared(open_device().allocate_pd());
    const ChannelEndpoint endpoint = parent.exchange(prepared.endpoint());
    const Channel channel = std::move(prepared).handshake(endpoint);
    parent.meet();
    parent.meet();
  });
  PreparedChannel prepared(pd, {.probe_interval = 20ms});
  const ChannelEndpoint endpoint = child.exchange(prepared.endpoint());
  AsyncChannel channel(executor, std::move(prepared).handshake(endpoint));
  child.meet();
  channel.apply([](Channel& plain) { plain.assume_peer_ready(); });
  Outcome<Received> received;
  channel.async_receive(copy, received.handler());
  io.run_for(5ms);
  child.kill();
  run();
  EXPECT_EQ(received.code(), Errc::peer_lost);
}

class AsyncObjectTest : public AsyncChannelTest {};
VERBENA_ON_ASIO(AsyncObjectTest);

TEST_P(AsyncObjectTest, ASleepingOperationRunsNoHandlersAndWakesForItsCompletion) {
  auto [one, other] = channel_pair();
  AsyncChannel a(executor, std::move(one));
  for (int round = 0; round < 3; ++round) {
    Outcome<Received> received;
    a.async_receive(copy, received.handler());
    settle();
    EXPECT_EQ(io.run_for(5ms), 0);
    other.send(source);
    run();
    EXPECT_TRUE(received.succeeded());
  }
}

TEST_P(AsyncObjectTest, ACompletionTakenInApplyStillWakesItsOperation) {
  auto [one, other] = channel_pair();
  AsyncChannel a(executor, std::move(one));
  Outcome<Received> received;
  a.async_receive(copy, received.handler());
  settle();
  other.send(source);
  a.apply([](Channel& channel) { channel.reactor().arm(); });  // It empties the descriptor too.
  run();
  EXPECT_TRUE(received.succeeded());
}

TEST_P(AsyncObjectTest, DestructionAbortsOperationsAndClosesInGoodOrder) {
  auto [a, b] = channels();
  Outcome<Received> here;
  Outcome<Received> there;
  a.async_receive(copy, here.handler());
  b.async_receive(target, there.handler());
  settle();
  AsyncChannel moved = std::move(a);
  moved = {};
  run();
  EXPECT_EQ(here.error(), aborted);
  EXPECT_EQ(there.code(), Errc::peer_closed);
}

TEST_P(AsyncObjectTest, DestroyingTheContextFreesACoroutineThatOwnsItsChannel) {
  auto [one, other] = channel_pair();
  const auto alive = std::make_shared<int>();
  {
    asio::io_context doomed;
    const auto wait = [](AsyncChannel channel, std::shared_ptr<int> /*alive*/) -> Task {
      auto buffer = channel->pd().allocate<Word>(1);
      co_await channel.async_receive(buffer);
    };
    spawn(wait({doomed.get_executor(), std::move(one)}, alive), doomed.get_executor());
    doomed.run_for(5ms);
    EXPECT_GT(alive.use_count(), 1);
  }
  EXPECT_EQ(alive.use_count(), 1);
}

TEST_P(AsyncObjectTest, ChannelsOfOnePollerWakeEachOnItsOwn) {
  const Poller poller(pd);
  std::vector<AsyncChannel> near;
  std::vector<Channel> far;
  std::array<Outcome<Received>, 3> receives;
  for (Word i = 0; i < 3; ++i) {
    auto [one, other] = channel_pair({.poller = poller});
    near.emplace_back(executor, std::move(one))
        .async_receive(copy.slice(i, 1), receives[i].handler());
    far.push_back(std::move(other));
  }
  near[0] = {};
  for (const Word i : {Word{2}, Word{1}}) {
    settle();
    EXPECT_FALSE(receives[i].done());
    far[i].send(source.slice(i, 1));
    run_until(receives[i]);
    EXPECT_EQ(copy[i], i + 1);
  }
}

TEST_P(AsyncObjectTest, EachKindOfTokenGetsItsKindOfFailure) {
  auto [a, b] = channels();
  const RemoteBytes short_span = target.remote()[0];
  const auto refusal = ThrowsError(Errc::out_of_range, "the far end", "only 8");

  const auto strand = asio::make_strand(io);
  std::exception_ptr failure;
  a.async_write(source, short_span, asio::bind_executor(strand, [&](std::exception_ptr given) {
                  EXPECT_TRUE(strand.running_in_this_thread());
                  failure = std::move(given);
                }));
  std::future<void> future = a.async_write(source, short_span, asio::use_future);
  ErrorCode redirected;
  const auto write = [&](AsyncChannel& channel) -> Task {
    co_await channel.async_write(source, short_span,
                                 asio::redirect_error(asio::use_awaitable, redirected));
  };
  spawn(write(a));
  run();
  EXPECT_THAT([&] { std::rethrow_exception(failure); }, refusal);
  EXPECT_THAT([&] { future.get(); }, refusal);
  EXPECT_EQ(std::error_code(redirected), Errc::out_of_range);
}

class AsyncConnectTest : public AsioTest {
 protected:
  ScopedVariable secret{"VERBENA_SECRET", Secret::generate_text()};
  AsyncListener listener{executor, pd, "127.0.0.1:0"};
  Outcome<Channel> accepted;
  Outcome<Channel> connected;
};
VERBENA_ON_ASIO(AsyncConnectTest);

TEST_P(AsyncConnectTest, OneThreadAcceptsAndConnectsAfterACancelledAccept) {
  Outcome<Channel> cancelled;
  listener.async_accept(cancelled.handler());
  listener.async_accept(accepted.handler());
  settle();
  cancelled.cancel(Cancel::total);
  async_connect(executor, pd, listener->address(), connected.handler());
  run();
  EXPECT_EQ(cancelled.error(), aborted);
  ASSERT_TRUE(accepted.succeeded() && connected.succeeded());
  auto receive = accepted.result().post_receive();
  connected.result().send({}, {.immediate = 3});
  EXPECT_EQ(receive.wait(patience).immediate, 3);
}

TEST_P(AsyncConnectTest, AWrongSecretFailsTheConnectAndNotTheAccept) {
  listener.async_accept(accepted.handler());
  async_connect(executor, pd, listener->address(),
                {.secret = Secret::from_text(Secret::generate_text())}, connected.handler());
  run_until(connected);
  EXPECT_EQ(connected.code(), Errc::authentication_failed);
  EXPECT_FALSE(accepted.done());
  listener.cancel();
  run();
  EXPECT_EQ(accepted.error(), aborted);
}

TEST_P(AsyncConnectTest, AConnectThatCannotBeginFailsThroughItsHandler) {
  const ScopedVariable unset("VERBENA_SECRET", std::nullopt);
  const ScopedVariable missing("VERBENA_SECRET_FILE", "/nonexistent/secret");
  async_connect(executor, pd, listener->address(), connected.handler());
  run();
  EXPECT_TRUE(connected.done() && connected.error());
}

TEST_P(AsyncConnectTest, AConnectToASilentListenerIsCancelledOrTimesOut) {
  async_connect(executor, pd, listener->address(), connected.handler());
  auto future = async_connect(executor, pd, listener->address(), within(10ms, asio::use_future));
  settle();
  connected.cancel(Cancel::total);
  run();
  EXPECT_EQ(connected.error(), aborted);
  EXPECT_THAT([&] { future.get(); }, ThrowsError(Errc::timeout, "connect", "127.0.0.1"));
}

}  // namespace
}  // namespace verbena::test
