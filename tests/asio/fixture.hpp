#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include <verbena/asio.hpp>

#include "channel/fixture.hpp"

#include VERBENA_ASIO_HEADER(cancellation_signal)
#include VERBENA_ASIO_HEADER(co_spawn)
#include VERBENA_ASIO_HEADER(io_context)

namespace verbena::test {

namespace asio = async_detail::asio;
using async_detail::ErrorCode;

inline const ErrorCode aborted = asio::error::operation_aborted;

/// Records how an operation ended, and can cancel it.
template <class... Result>
class Outcome {
 public:
  struct Handler {
    using cancellation_slot_type = asio::cancellation_slot;

    cancellation_slot_type get_cancellation_slot() const { return outcome->signal_.slot(); }
    void operator()(ErrorCode error, Result... result) const {
      EXPECT_FALSE(std::exchange(outcome->done_, true));
      outcome->error_ = error;
      outcome->result_ = {std::move(result)...};
    }

    Outcome* outcome;
  };

  Handler handler() { return {this}; }
  void cancel(asio::cancellation_type type) { signal_.emit(type); }

  bool done() const { return done_; }
  bool succeeded() const { return done_ && !error_; }
  ErrorCode error() const { return error_; }
  std::error_code code() const { return error_; }
  auto& result() { return std::get<0>(result_); }

 private:
  asio::cancellation_signal signal_;
  bool done_ = false;
  ErrorCode error_;
  std::tuple<Result...> result_;
};

class AsioTest : public DeviceTest {
 protected:
  /// Probes are so rare that a lost wake-up cannot pass for a slow one.
  std::pair<Channel, Channel> channel_pair(ChannelOptions first = {}, ChannelOptions second = {}) {
    first.probe_interval = second.probe_interval = std::chrono::hours(1);
    first.peer = "the far end";
    return test::channel_pair(pd, pd, first, second);
  }

  std::pair<AsyncChannel, AsyncChannel> channels(const ChannelOptions& options = {}) {
    auto [one, other] = channel_pair(options, options);
    return {AsyncChannel(executor, std::move(one)), AsyncChannel(executor, std::move(other))};
  }

  std::pair<AsyncMessenger, AsyncMessenger> messengers() {
    auto [one, other] = channel_pair();
    return {AsyncMessenger(executor, std::move(one), {.ring_bytes = ring_bytes}),
            AsyncMessenger(executor, std::move(other), {.ring_bytes = ring_bytes})};
  }

  /// Runs until there is no work left, which must come about.
  void run() {
    io.restart();
    io.run_for(patience);
    EXPECT_TRUE(io.stopped()) << "an operation still waits";
  }

  void run_until(const auto& outcome) {
    io.restart();
    while (!outcome.done() && io.run_one_for(patience) != 0) {
    }
    EXPECT_TRUE(outcome.done());
  }

  /// Runs until every operation has ended or sleeps.
  void settle() {
    io.restart();
    // A thread that is preempted can miss the whole of a timed run, so look once more.
    while (io.run_one_for(std::chrono::milliseconds(5)) != 0 || io.poll_one() != 0) {
    }
  }

  /// Starts a coroutine, whose exception comes out of `run`.
  void spawn(asio::awaitable<void> coroutine, const async_detail::Executor& where = {}) {
    asio::co_spawn(where ? where : executor, std::move(coroutine),
                   [](const std::exception_ptr& failure) {
                     if (failure) std::rethrow_exception(failure);
                   });
  }

  static constexpr std::size_t ring_bytes = 4096;

  asio::io_context io;
  async_detail::Executor executor = io.get_executor();
};

}  // namespace verbena::test

#ifdef VERBENA_BOOST_ASIO
#define VERBENA_ASIO_PREFIX Boost
#else
#define VERBENA_ASIO_PREFIX Standalone
#endif

#define VERBENA_INSTANTIATE_AS(Prefix, Suite)                                                \
  INSTANTIATE_TEST_SUITE_P(Prefix, Suite, ::testing::Values(::verbena::test::device_name()), \
                           [](const auto& device) { return device.param; })

/// As `VERBENA_ON_DEVICE`, with the library in the names.
#define VERBENA_ON_ASIO(Suite) VERBENA_INSTANTIATE_AS(VERBENA_ASIO_PREFIX, Suite)
