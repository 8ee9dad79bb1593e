// The operations of AsyncChannel and AsyncMessenger, with plain handlers.

#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>

#include <verbena/asio/channel.hpp>
#include <verbena/asio/messenger.hpp>
#include <verbena/channel/poller.hpp>

#include "side.hpp"

namespace verbena::bench {
namespace {

/// An event loop that runs until operations have been counted.
class Loop {
 public:
  static auto counting(std::uint64_t& count) {
    return [&count](const std::exception_ptr& failure, const auto&...) {
      // Receives that were started ahead fail when their object goes.
      if (!failure) ++count;
    };
  }

  void run_until(const std::uint64_t& count, std::uint64_t goal) {
    while (count < goal) {
      io_.restart();
      if (io_.run_one() == 0) throw std::runtime_error("an asynchronous operation has failed");
    }
  }

  auto executor() { return io_.get_executor(); }

 private:
  asio::io_context io_{1};
};

template <class Object>
class AsyncWay final : public Way {
 public:
  explicit AsyncWay(Side& side) : side_(side) {}

  void expect(std::uint64_t message) override {
    if constexpr (std::same_as<Object, AsyncChannel>) {
      object_.async_receive(side_.scatter(message), Loop::counting(received_));
    } else {
      object_.async_receive(side_.inbox(message), Loop::counting(received_));
    }
  }

  void send(Burst burst) override {
    for (; started_ < burst.end; ++started_) {
      if constexpr (std::same_as<Object, AsyncChannel>) {
        object_.async_send(side_.gather(started_), Loop::counting(sent_));
      } else {
        object_.async_send(side_.outbox(started_), Loop::counting(sent_));
      }
    }
  }

  void finish_sends() override { loop_.run_until(sent_, started_); }

  std::span<const std::byte> receive(std::uint64_t message) override {
    loop_.run_until(received_, message + 1);
    return side_.inbox(message);
  }

 private:
  Side& side_;
  std::uint64_t started_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  Loop loop_;
  Object object_{loop_.executor(), side_.connect()};
};

/// The least that Asio needs for an operation: one handler, in a loop that also has a descriptor
/// or a timer to look at.
double handler_us() {
  asio::io_context io{1};
  const asio::steady_timer timer(io);
  return typical_us([&] {
    asio::post(io, [] {});
    io.restart();
    io.run_one();
  });
}

}  // namespace

void time_asio_peers(const ProtectionDomain& pd, Partner& partner, std::size_t count) {
  const Poller poller(pd);
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  Loop loop;
  std::vector<AsyncChannel> channels;
  while (channels.size() < count) {
    channels.emplace_back(loop.executor(), connect_sides(pd, partner, {.poller = poller}))
        .async_receive({}, Loop::counting(received));
  }
  AsyncChannel& busy = channels.front();
  const auto echo = [&] {
    const std::uint64_t goal = received + 1;
    if (partner.i_lead()) busy.async_send({}, Loop::counting(sent));
    loop.run_until(received, goal);
    busy.async_receive({}, Loop::counting(received));
    if (!partner.i_lead()) busy.async_send({}, Loop::counting(sent));
  };
  const double us = typical_us(echo, partner);
  loop.run_until(sent, received);
  const Limit limit{"cache lines and handlers",
                    2 * partner.cache_line_ns() / 1000 + 2 * handler_us()};
  if (partner.i_lead()) print({"Asio", "echo, one peer busy", "peers", us, limit, count});
  partner.meet();
}

void time_asio(Side& side) {
  const Input& input = side.input;
  side.loop_us = handler_us();
  if (!input.owned_memory && input.slices == 1) {
    side.time_messages<AsyncWay<AsyncMessenger>>("Asio", "AsyncMessenger send");
  }
  if (input.size == Input::huge) return;
  side.time_messages<AsyncWay<AsyncChannel>>("Asio", "AsyncChannel send");

  std::uint64_t done = 0;
  Loop loop;
  AsyncChannel channel(loop.executor(), side.connect());
  const auto handler = Loop::counting(done);
  const auto awaited = [&](auto start) -> Step {
    return [&, start] {
      start();
      loop.run_until(done, done + 1);
    };
  };
  const auto time = [&](std::string_view operation, auto start) {
    side.time_alone("Asio", operation, 1, awaited(start),
                    awaited([&] { channel.async_receive({}, handler); }),
                    awaited([&] { channel.async_send({}, handler); }));
  };
  time("async_write", [&] { channel.async_write(side.gather(0), side.their_inbox(0), handler); });
  time("async_read", [&] { channel.async_read(side.scatter(0), side.their_inbox(0), handler); });
  if (input.size > 1) return;
  time("async_fetch_add", [&] { channel.async_fetch_add(side.their_word(), 1, handler); });
}

}  // namespace verbena::bench
