// An echo between two coroutines, over an AsyncMessenger and over Asio's own TCP socket.

#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include <verbena/asio/messenger.hpp>

#include "bench/channel_link.hpp"
#include "local_test.hpp"

namespace verbena::bench {
namespace {

class MessengerStream {
 public:
  struct Library : Session {
    Library() : Session{open("shm0").allocate_pd()} {}
  };

  MessengerStream(asio::io_context& io, Library& library, Partner& partner)
      : messenger_(io.get_executor(), connect_sides(library.pd, partner, {})) {}

  auto send(std::span<const std::byte> message) { return messenger_.async_send(message); }
  auto receive(std::span<std::byte> into) { return messenger_.async_receive(into); }

 private:
  AsyncMessenger messenger_;
};

/// Both sides know the size, so it is spared the framing.
class TcpStream {
 public:
  struct Library {
    static std::string device_name() { return "lo"; }
  };

  TcpStream(asio::io_context& io, Library& /*library*/, Partner& partner) : socket_(io) {
    const auto loopback = asio::ip::address_v4::loopback();
    if (partner.i_lead()) {
      asio::ip::tcp::acceptor acceptor(io, {loopback, 0});
      partner.from_leader(acceptor.local_endpoint().port());
      acceptor.accept(socket_);
    } else {
      socket_.connect({loopback, partner.from_leader(asio::ip::port_type{})});
    }
    socket_.set_option(asio::ip::tcp::no_delay(true));
  }

  auto send(std::span<const std::byte> message) {
    return asio::async_write(socket_, asio::buffer(message.data(), message.size()),
                             asio::use_awaitable);
  }
  auto receive(std::span<std::byte> into) {
    return asio::async_read(socket_, asio::buffer(into.data(), into.size()), asio::use_awaitable);
  }

 private:
  asio::ip::tcp::socket socket_;
};

/// A context that never sleeps shows how much of TCP's time goes on waking up.
enum class Loop { run, spin };

template <class Stream, Loop How>
class Echo final : public Workload {
 public:
  Echo(const Trial& trial, typename Stream::Library& library)
      : i_lead_(trial.partner.i_lead()),
        payload_(trial.payload()),
        outbox_(trial.size),
        inbox_(trial.size),
        stream_(io_, library, trial.partner) {}

  [[nodiscard]] Metering metering() const override { return {.messages = 2}; }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    asio::co_spawn(io_, i_lead_ ? call(count, watch) : answer(count),
                   [](const std::exception_ptr& failure) {
                     if (failure) std::rethrow_exception(failure);
                   });
    io_.restart();
    while (!io_.stopped()) How == Loop::run ? io_.run() : io_.poll();
  }

 private:
  asio::awaitable<void> call(std::uint64_t count, Stopwatch& watch) {
    watch.start();
    for (; count != 0; --count, ++message_) {
      payload_.produce(outbox_, message_);
      co_await stream_.send(outbox_);
      co_await stream_.receive(inbox_);
      payload_.consume(inbox_, message_);
      watch.tick();
    }
    watch.stop();
  }

  asio::awaitable<void> answer(std::uint64_t count) {
    for (; count != 0; --count) {
      co_await stream_.receive(inbox_);
      co_await stream_.send(inbox_);
    }
  }

  bool i_lead_;
  Payload payload_;
  std::uint64_t message_ = 0;
  std::vector<std::byte> outbox_;
  std::vector<std::byte> inbox_;
  asio::io_context io_{1};
  Stream stream_;
};

template <class Stream, Loop How>
Test echo_test(std::string name) {
  return {std::move(name), run_locally<Echo<Stream, How>, typename Stream::Library>, {64}};
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  const std::array subcommands{bench_subcommand({
      echo_test<MessengerStream, Loop::run>("echo-lat"),
      echo_test<TcpStream, Loop::run>("tcp-echo-lat"),
      echo_test<TcpStream, Loop::spin>("spinning-tcp-echo-lat"),
  })};
  return verbena::cli::run_program("asio", "Coroutines on Asio", subcommands, argc, argv);
}
