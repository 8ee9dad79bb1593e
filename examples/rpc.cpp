// Remote procedure calls with coroutines. One thread serves any number of clients.
//
//     rpc serve 127.0.0.1:7471
//     rpc call 127.0.0.1:7471 "upper hello" "sleep 100" "reverse stressed"
//
// A request is a procedure's name, a space and its argument. A reply is '+' and the result, or '-'
// and a complaint. Replies come in the order of the requests, so a client need not wait between.

#include <asio/co_spawn.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#include <asio/io_context.hpp>
#include <asio/multiple_exceptions.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <csignal>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <verbena/asio.hpp>
#include <verbena/verbena.hpp>

namespace {

namespace vb = verbena;
using namespace std::chrono_literals;

constexpr vb::MessengerOptions limits{.max_message_bytes = 1 << 20};

std::string text_of(std::span<const std::byte> message) {
  return {reinterpret_cast<const char*>(message.data()), message.size()};
}

/// Prints what a coroutine threw, and returns whether it threw.
bool report(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const asio::multiple_exceptions& both) {
    report(both.first_exception());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return failure != nullptr;
}

asio::awaitable<std::string> execute(std::string request) {
  const std::string name = request.substr(0, request.find(' '));
  std::string argument = request.substr(std::min(name.size() + 1, request.size()));

  if (name == "upper") {
    for (char& c : argument) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    co_return '+' + argument;
  }
  if (name == "reverse") {
    std::ranges::reverse(argument);
    co_return '+' + argument;
  }
  if (name == "sleep") {  // Other clients are served meanwhile.
    std::uint16_t milliseconds = 0;
    const char* const end = argument.data() + argument.size();
    const auto [rest, error] = std::from_chars(argument.data(), end, milliseconds);
    if (error != std::errc{} || rest != end) co_return "-sleep takes 0 to 65535 milliseconds";
    asio::steady_timer timer(co_await asio::this_coro::executor, milliseconds * 1ms);
    co_await timer.async_wait(asio::use_awaitable);
    co_return "+done";
  }
  co_return "-the procedures are upper, reverse and sleep";
}

// [serve]
asio::awaitable<void> serve_client(vb::AsyncMessenger client) {
  while (const auto request = co_await client.async_borrow()) {
    const std::string reply = co_await execute(text_of(*request));
    co_await client.async_send(reply);
  }
  co_await client.async_shutdown();
}

asio::awaitable<void> serve(vb::Address address) {
  const auto executor = co_await asio::this_coro::executor;
  vb::AsyncListener listener(executor, vb::open().allocate_pd(), address);
  std::cout << "listening on " << to_string(listener->address()) << '\n' << std::flush;
  for (;;) {
    vb::AsyncMessenger client(executor, co_await listener.async_accept(), limits);
    asio::co_spawn(executor, serve_client(std::move(client)), report);  // It may fail alone.
  }
}
// [end]

asio::awaitable<void> send_requests(vb::AsyncMessenger& server,
                                    const std::vector<std::string>& requests) {
  for (const std::string& request : requests) co_await server.async_send(request);
  co_await server.async_shutdown();
}

asio::awaitable<void> print_replies(vb::AsyncMessenger& server) {
  while (const auto message = co_await server.async_borrow(100s)) {
    const std::string reply = text_of(*message);
    if (!reply.starts_with('+'))
      throw std::runtime_error("refused: " + vb::printable(reply.substr(1)));
    std::cout << vb::printable(reply.substr(1)) << '\n';
  }
}

asio::awaitable<void> call(vb::Address address, std::vector<std::string> requests) {
  using asio::experimental::awaitable_operators::operator&&;
  const auto executor = co_await asio::this_coro::executor;
  const auto pd = vb::open().allocate_pd();
  vb::AsyncMessenger server(executor, co_await vb::async_connect(executor, pd, address, 30s),
                            limits);
  co_await (print_replies(server) && send_requests(server, requests));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool serves = words.size() == 2 && words[0] == "serve";
  if (!serves && (words.size() < 3 || words[0] != "call")) {
    std::cerr << "usage: rpc serve HOST:PORT\n       rpc call HOST:PORT REQUEST...\n";
    return 2;
  }

  asio::io_context io;
  asio::signal_set signals(io, SIGINT, SIGTERM);
  bool failed = false;
  signals.async_wait([&](std::error_code /*error*/, int /*signal*/) {
    failed = !serves;
    io.stop();
  });
  asio::co_spawn(io, serves ? serve(words[1]) : call(words[1], {words.begin() + 2, words.end()}),
                 [&](const std::exception_ptr& failure) {
                   failed = report(failure);
                   io.stop();
                 });
  io.run();
  return failed ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
