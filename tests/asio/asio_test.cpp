// One source, since Asio is slow to compile. It is built once for each of the two libraries.

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <string_view>
#include <thread>
#include <vector>

#include <verbena/channel/poller.hpp>
#include <verbena/group/node.hpp>

#include "fixture.hpp"
#include "os/reserved_port.hpp"
#include "support/child_process.hpp"
#include "support/errors.hpp"
#include "support/reports.hpp"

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
  AsyncChannelTest() { std::ranges::iota(source, 1); }

  static constexpr std::size_t words = 100;

  Buffer<Word> source = pd.allocate<Word>(words);
  Buffer<Word> target = pd.allocate<Word>(words, Remote::read | Remote::write | Remote::atomic);
  Buffer<Word> copy = pd.allocate<Word>(words);
};
VERBENA_ON_ASIO(AsyncChannelTest);

Task read_over_a_receive(ProtectionDomain pd) {
  auto memory = pd.allocate<Word>(2, Remote::read);
  auto [one, other] = channel_pair(pd, pd);
  AsyncChannel channel(co_await asio::this_coro::executor, std::move(one));
  Outcome<Received> arrival;
  channel.async_receive(memory, arrival.handler());                           // first
  co_await channel.async_read(memory.slice(1), memory.remote().slice(0, 1));  // then
}

TEST_P(AsyncChannelTest, CheckedModeNamesTheLinesThatStartedTheOperations) {
  if (!is_checked) GTEST_SKIP() << "this is no debug build";
  const auto misuse = [] {
    asio::io_context own;
    asio::co_spawn(own, read_over_a_receive(open_device().allocate_pd()), [](const auto&) {});
    own.run();
  };
  EXPECT_THAT(last_words_of(misuse),
              IsReportOf("two requests in flight overlap", HERE "/asio_test.cpp"));
}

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
    const Channel channel = channel_over(parent, open_device().allocate_pd());
    parent.meet();
  });
  AsyncChannel channel(executor, channel_over(child, pd, {.probe_interval = 20ms}));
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
  Outcome<> never;
  {
    asio::io_context doomed;
    const auto wait = [](AsyncChannel channel, std::shared_ptr<int> /*alive*/,
                         Outcome<>& sent) -> Task {
      auto buffer = channel->pd().allocate<Word>(2);
      channel.async_send(buffer.slice(0, 1), sent.handler());
      co_await channel.async_receive(buffer.slice(1));
    };
    spawn(wait({doomed.get_executor(), std::move(one)}, alive, never), doomed.get_executor());
    doomed.run_for(5ms);
    EXPECT_GT(alive.use_count(), 1);
  }
  EXPECT_EQ(alive.use_count(), 1);
  never.cancel(Cancel::terminal);
  EXPECT_FALSE(never.done());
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

TEST_P(AsyncObjectTest, APollersOtherChannelsKeepTheirEvents) {
  Poller poller(pd);
  auto [plain, plain_far] = channel_pair({.poller = poller, .token = 7});
  auto [one, other] = channel_pair({.poller = poller}, {.poller = poller});
  auto word = pd.allocate<Word>(1);
  const auto arrival = plain.post_receive(word);
  plain_far.send(source.slice(0, 1));
  {
    AsyncMessenger near(executor, std::move(one));
    AsyncMessenger far(executor, std::move(other));
    for (Word i = 0; i < 3; ++i) {
      Outcome<std::optional<std::size_t>> receive;
      Outcome<> send;
      far.async_receive(copy.slice(i, 1), receive.handler());
      near.async_send(source.slice(i, 1), send.handler());
      run();
      EXPECT_EQ(copy[i], source[i]);
    }
  }
  const auto event = poller.wait(patience);
  ASSERT_TRUE(event);
  EXPECT_EQ(event.value_or(PollEvent{}).token, 7U);
  EXPECT_TRUE(arrival.done());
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

TEST_P(AsyncConnectTest, ACoroutineCanGiveItsOptionsInBraces) {
  const std::string name(100, 'x');
  std::string named;
  const auto call = [&]() -> Task {
    const Channel channel = co_await async_connect(
        executor, pd, listener->address(), {.channel = {.peer = name}}, asio::use_awaitable);
    named = channel.peer();
  };
  listener.async_accept(accepted.handler());
  spawn(call());
  run();
  EXPECT_TRUE(accepted.succeeded());
  EXPECT_EQ(named, name);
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

Bytes pattern(std::size_t size, unsigned seed) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = std::byte((i + seed) % 251);
  return bytes;
}

class AsyncMessengerTest : public AsioTest {};
VERBENA_ON_ASIO(AsyncMessengerTest);

TEST_P(AsyncMessengerTest, BothSidesSendAndReceiveAtOnceOnStrandsOfTwoThreads) {
  constexpr std::array<std::size_t, 6> sizes{0, 64, 50 * ring_bytes + 1, ring_bytes, 1, 9000};
  constexpr unsigned count = 30;
  const auto send = [&](AsyncMessenger& messenger) -> Task {
    for (unsigned i = 0; i < count; ++i) {
      const Bytes message = pattern(sizes[i % sizes.size()], i);
      co_await messenger.async_send(message);
    }
    co_await messenger.async_shutdown();
  };
  const auto receive = [&](AsyncMessenger& messenger) -> Task {
    Bytes buffer(std::ranges::max(sizes));
    unsigned i = 0;
    while (const Size size = co_await messenger.async_receive(buffer)) {
      EXPECT_TRUE(
          std::ranges::equal(std::span(buffer).first(*size), pattern(sizes[i % sizes.size()], i)));
      ++i;
    }
    EXPECT_EQ(i, count);
  };
  auto [one, other] = channel_pair();
  std::vector<AsyncMessenger> sides;
  for (Channel* channel : {&one, &other}) {
    sides.push_back({asio::make_strand(io), std::move(*channel), {.ring_bytes = ring_bytes}});
  }
  for (AsyncMessenger& side : sides) {
    spawn(send(side), side.get_executor());
    spawn(receive(side), side.get_executor());
  }
  const std::jthread second([&] { io.run_for(patience); });
  io.run_for(patience);
  EXPECT_TRUE(io.stopped());
}

TEST_P(AsyncMessengerTest, NoWakeUpIsLostWhileAnotherThreadStartsTheOperations) {
  auto [one, other] = channel_pair();
  AsyncMessenger near(executor, std::move(one));
  Messenger far(std::move(other));
  auto work = asio::make_work_guard(io);
  const std::jthread runner([&] { io.run_for(patience); });

  // The pauses sweep across the moment at which the loop goes to sleep.
  for (std::size_t pause = 0; pause < 200; ++pause) {
    auto received = near.async_receive_bytes(within(patience, asio::use_future));
    for (const Deadline end = 1us * pause / 2; !end.expired();) {
    }
    const Bytes message = pattern(pause, 0);
    far.send(message, patience);
    ASSERT_EQ(received.wait_for(patience / 2), std::future_status::ready);
    EXPECT_TRUE(received.get() == message);
  }
  work.reset();
}

TEST_P(AsyncMessengerTest, ConcurrentSendsOfEveryKindKeepTheirOrder) {
  auto [a, b] = messengers();
  const Bytes large = pattern(20 * ring_bytes, 1);
  auto registered = pd.allocate<std::byte>(3 * ring_bytes);
  std::ranges::copy(pattern(registered.size(), 2), registered.begin());
  const Bytes small = pattern(8, 3);
  const std::vector<MessageBytes> many(1000, small);

  std::vector<Bytes> expected{large, pattern(registered.size(), 2)};
  expected.insert(expected.end(), many.size(), small);
  std::array<Outcome<>, 3> sends;
  Outcome<std::size_t> batch;
  a.async_send(large, sends[0].handler());
  a.async_send_in_place(registered, sends[1].handler());
  a.async_send_many(many, batch.handler());
  a.async_shutdown(sends[2].handler());

  std::vector<Bytes> received;
  const auto receive = [&](AsyncMessenger& messenger) -> Task {
    while (auto message = co_await messenger.async_receive_bytes()) received.push_back(*message);
  };
  spawn(receive(b));
  run();
  EXPECT_TRUE(received == expected);
  EXPECT_EQ(batch.result(), many.size());
  EXPECT_LT(a->channel().counters().work_requests, many.size() / 4);
}

TEST_P(AsyncMessengerTest, AReservedMessageIsBorrowed) {
  auto [a, b] = messengers();
  const Bytes message = pattern(100, 0);
  const auto pass = [&](AsyncMessenger& from, AsyncMessenger& to) -> Task {
    const std::span<std::byte> room = co_await from.async_reserve(200);
    std::ranges::copy(message, room.begin());
    from.commit(message.size());
    const auto view = co_await to.async_borrow();
    EXPECT_TRUE(view && std::ranges::equal(*view, message));
    to.release();
    co_await from.async_shutdown();
    EXPECT_FALSE(co_await to.async_borrow());
  };
  spawn(pass(a, b));
  run();
}

TEST_P(AsyncMessengerTest, ADeadlineGoesWithAnyToken) {
  namespace vb = verbena;
  auto [a, b] = messengers();
  std::array<char, 5> buffer{};
  std::vector<Size> sizes;
  std::future<Size> future;
  const auto handler = [&](ErrorCode /*error*/, Size bytes) { sizes.push_back(bytes); };
  const auto receive = [&](AsyncMessenger& messenger) -> Task {
    // [tokens]
    sizes.push_back(co_await messenger.async_receive(buffer));
    sizes.push_back(co_await messenger.async_receive(buffer, 30s));  // With a deadline.
    messenger.async_receive(buffer, handler);
    future = messenger.async_receive(buffer, vb::within(30s, asio::use_future));
    // [end]
  };
  std::array<Outcome<>, 4> sent;
  for (std::size_t i = 0; i < sent.size(); ++i) a.async_send("word"sv.substr(i), sent[i].handler());
  spawn(receive(b));
  run();
  EXPECT_THAT(sizes, testing::ElementsAre(4, 3, 2));
  EXPECT_EQ(future.get(), 1);
}

TEST_P(AsyncMessengerTest, AShortBufferLearnsTheSizeAndConsumesNothing) {
  auto [a, b] = messengers();
  std::array<char, 5> buffer{};
  Outcome<> sent;
  std::array<Outcome<Size>, 2> receives;
  a.async_send("hello"sv, sent.handler());
  b.async_receive(std::span(buffer).first(4), receives[0].handler());
  b.async_receive(buffer, receives[1].handler());
  run();
  EXPECT_EQ(receives[0].code(), Errc::message_too_large);
  EXPECT_EQ(receives[0].result(), 5);
  EXPECT_EQ(std::string_view(buffer.data(), buffer.size()), "hello");
}

TEST_P(AsyncMessengerTest, AReceiveThatLosesARaceOrTimesOutLosesNothing) {
  auto [a, b] = messengers();
  const auto race = [&](AsyncMessenger& from, AsyncMessenger& to) -> Task {
    using asio::experimental::awaitable_operators::operator||;
    Bytes buffer(10 * ring_bytes);
    asio::steady_timer timer(executor, 2ms);
    const auto winner =
        co_await (to.async_receive(buffer) || timer.async_wait(asio::use_awaitable));
    EXPECT_EQ(winner.index(), 1);
    EXPECT_THROW(co_await to.async_receive(buffer, 2ms), Error);
    co_await from.async_send("late"sv);
    EXPECT_EQ(co_await to.async_receive(buffer), 4);
  };
  spawn(race(a, b));
  run();
}

TEST_P(AsyncMessengerTest, OnlyTerminalCancellationStopsAMessageMidway) {
  auto [a, b] = messengers();
  const Bytes large = pattern(20 * ring_bytes, 0);
  std::array<Outcome<>, 3> sends;
  a.async_send("first"sv, sends[0].handler());
  run();
  a.async_send(large, sends[1].handler());
  a.async_send(large, sends[2].handler());
  settle();

  sends[1].cancel(Cancel::total);
  sends[2].cancel(Cancel::total);
  settle();
  EXPECT_FALSE(sends[1].done());
  EXPECT_EQ(sends[2].error(), aborted);
  EXPECT_TRUE(a->is_open());

  sends[1].cancel(Cancel::terminal);
  run();
  EXPECT_EQ(sends[1].error(), aborted);
  EXPECT_FALSE(a->is_open());
}

/// Three ranks, all on this thread once they have joined.
class AsyncBarrierTest : public AsioTest {
 protected:
  AsyncBarrierTest() {
    const os::ReservedPort port;
    const Secret secret = Secret::from_text(Secret::generate_text());
    std::vector<std::future<Node>> joining;
    joining.reserve(ranks);
    for (Rank rank = 0; rank < ranks; ++rank) {
      joining.push_back(std::async(std::launch::async, [&, rank] {
        const Address root("127.0.0.1", port.number());
        return Node::join(pd, {.rank = rank, .size = ranks, .root = root, .secret = secret});
      }));
    }
    for (std::future<Node>& node : joining) {
      barriers.emplace_back(executor, nodes.emplace_back(node.get()).make_barrier());
    }
  }

  static constexpr std::size_t ranks = 3;

  std::vector<Node> nodes;
  std::vector<AsyncBarrier> barriers;
  std::array<Outcome<>, ranks> rounds;
};
VERBENA_ON_ASIO(AsyncBarrierTest);

TEST_P(AsyncBarrierTest, NobodyLeavesARoundBeforeAllHaveArrived) {
  constexpr std::size_t count = 20;
  std::size_t arrivals = 0;
  const auto meet = [&](AsyncBarrier& barrier) -> Task {
    for (std::size_t round = 1; round <= count; ++round) {
      ++arrivals;
      co_await barrier.async_arrive_and_wait();
      EXPECT_GE(arrivals, round * ranks);
    }
  };
  spawn(meet(barriers[0]));
  spawn(meet(barriers[1]));
  settle();
  EXPECT_EQ(arrivals, 2);
  spawn(meet(barriers[2]));
  run();
  EXPECT_EQ(arrivals, count * ranks);
}

TEST_P(AsyncBarrierTest, OnlyTerminalCancellationGivesUpARoundAndItFailsTheOthers) {
  barriers[0].async_arrive_and_wait(rounds[0].handler());
  barriers[1].async_arrive_and_wait(rounds[1].handler());
  rounds[0].cancel(Cancel::total);
  settle();
  EXPECT_FALSE(rounds[0].done());
  rounds[0].cancel(Cancel::terminal);
  run();
  EXPECT_EQ(rounds[0].error(), aborted);
  EXPECT_EQ(rounds[1].code(), Errc::cancelled);
  EXPECT_TRUE(barriers[0]->is_poisoned());
}

TEST_P(AsyncBarrierTest, ADeadlineNamesTheRankThatIsLate) {
  barriers[1].async_arrive_and_wait(rounds[1].handler());
  settle();
  // Half of this is the time that rank 1 has to answer the roll call.
  auto future = barriers[0].async_arrive_and_wait(within(2s, asio::use_future));
  run();
  EXPECT_THAT([&] { future.get(); }, ThrowsError(Errc::timeout, "rank 2"));
  EXPECT_EQ(rounds[1].code(), Errc::timeout);
}

}  // namespace
}  // namespace verbena::test
