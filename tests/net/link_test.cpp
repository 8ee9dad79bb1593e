#include <gmock/gmock.h>

#include <future>
#include <thread>
#include <vector>

#include <verbena/net/acceptor.hpp>
#include <verbena/net/dialer.hpp>

#include "net/cipher.hpp"
#include "net/event_set.hpp"
#include "net/stranger.hpp"
#include "os/reserved_port.hpp"
#include "support/device.hpp"
#include "support/errors.hpp"

namespace verbena::net {
namespace {

using namespace std::chrono_literals;
using test::connect_stranger;
using test::patience;
using test::ThrowsError;
using testing::HasSubstr;

LinkOptions options(std::string_view secret = "tiger") {
  return {.secret = Secret::from_text(secret)};
}

Bytes bytes_of(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

/// Drives both sides from one thread, by their descriptors alone, as an event loop would.
std::pair<Link, Link> link_up(Acceptor& acceptor, Dialer dialer) {
  std::optional<Link> client;
  std::optional<Link> server;
  for (const Deadline deadline = patience; !client || !server;) {
    std::array<pollfd, 2> sources{{{client ? -1 : dialer.descriptor(), POLLIN},
                                   {server ? -1 : acceptor.descriptor(), POLLIN}}};
    if (!wait_for(sources, deadline)) throw dialer.timeout_error();
    if (sources[0].revents != 0) client = dialer.try_finish();
    if (sources[1].revents != 0) server = acceptor.try_accept();
  }
  return {*std::move(client), *std::move(server)};
}

std::pair<Link, Link> link_up(Acceptor& acceptor, const LinkOptions& client = options()) {
  return link_up(acceptor, Dialer(acceptor.address(), client));
}

TEST(Link, CarriesWholeFramesInOrderBothWays) {
  Acceptor acceptor("localhost:0", options());
  auto [client, server] = link_up(acceptor);
  client.send(bytes_of("one"));
  client.send({});
  server.send(bytes_of("back"));
  EXPECT_EQ(server.receive(patience), bytes_of("one"));
  EXPECT_EQ(server.receive(patience), Bytes{});
  EXPECT_EQ(client.receive(patience), bytes_of("back"));
  EXPECT_EQ(server.peer(), client.local());
}

TEST(Link, WorksOverIpv6) {
  std::optional<Acceptor> acceptor;
  try {
    acceptor.emplace("[::1]:0", options());
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_EQ(link_up(*acceptor).second.peer().host, "::1");
}

TEST(Link, LargeFramesCrossWithoutDeadlock) {
  Acceptor acceptor("127.0.0.1:0", options());
  auto links = link_up(acceptor);
  const Bytes frame(8 << 20, std::byte{7});
  const auto swap = [&](Link& link) {
    link.post(frame);
    const bool same = link.receive(patience) == frame;
    link.flush(patience);
    return same;
  };
  auto other = std::async(std::launch::async, swap, std::ref(links.first));
  EXPECT_TRUE(swap(links.second));
  EXPECT_TRUE(other.get());
}

TEST(Link, AMissedDeadlineLosesNothingAndTheEndIsNamed) {
  Acceptor acceptor("127.0.0.1:0", options());
  auto links = link_up(acceptor);
  EXPECT_THAT([&] { links.second.receive(1ms); }, ThrowsError(Errc::timeout, "127.0.0.1"));
  Link(std::move(links.first)).send(bytes_of("last"));
  EXPECT_EQ(links.second.receive(patience), bytes_of("last"));
  EXPECT_THAT([&] { links.second.receive(patience); }, ThrowsError(Errc::peer_closed));
}

TEST(Link, AFrameOverTheLimitIsRefusedOnEitherSide) {
  LinkOptions small = options();
  small.max_frame_bytes = 100;
  Acceptor acceptor("127.0.0.1:0", small);
  auto links = link_up(acceptor);
  EXPECT_THAT([&] { links.second.post(Bytes(101)); }, ThrowsError(Errc::message_too_large, "100"));
  links.first.send(Bytes(100));
  links.first.send(Bytes(101));
  EXPECT_EQ(links.second.receive(patience).size(), 100U);
  EXPECT_THAT([&] { links.second.receive(patience); }, ThrowsError(Errc::message_too_large, "101"));
}

TEST(Cipher, OpensOnlyTheOtherSidesNextMessage) {
  const Secret secret = Secret::from_text("tiger");
  Cipher client(Role::client, secret, "test");
  Cipher server(Role::server, secret, "test");
  Cipher other_server(Role::server, secret, "test");
  client.agree(server.hello(), "server");
  server.agree(client.hello(), "client");
  other_server.agree(client.hello(), "client");
  Bytes first;
  Bytes second;
  client.seal(bytes_of("first"), first);
  client.seal(bytes_of("second"), second);
  Bytes changed = first;
  changed[0] ^= std::byte{1};

  EXPECT_FALSE(std::ranges::equal(std::span(first).first(5), bytes_of("first")));
  EXPECT_EQ(server.open(changed), std::nullopt);
  EXPECT_EQ(server.open(second), std::nullopt);
  EXPECT_EQ(client.open(first), std::nullopt);
  EXPECT_EQ(other_server.open(first), std::nullopt);
  EXPECT_EQ(server.open(first), bytes_of("first"));
  EXPECT_EQ(server.open(first), std::nullopt);
  EXPECT_EQ(server.open(second), bytes_of("second"));
}

TEST(Cipher, NamesAnotherVersion) {
  const Cipher server(Role::server, Secret::from_text("tiger"), "test");
  EXPECT_THAT([&] { server.check_hello(bytes_of("VBNAC\x02"), "client"); },
              ThrowsError(Errc::protocol_violation, "version 2"));
}

TEST(Acceptor, TurnsAwayAWrongSecretOrPurposeAndGoesOn) {
  Acceptor acceptor("127.0.0.1:0", options());
  LinkOptions other_job = options();
  other_job.purpose = "another job";
  for (const LinkOptions& wrong : {options("lion"), other_job}) {
    EXPECT_THAT([&] { link_up(acceptor, wrong); },
                ThrowsError(Errc::authentication_failed, "different secrets"));
  }
  EXPECT_THAT([&] { acceptor.accept(1ms); },
              ThrowsError(Errc::timeout, "2 turned away", "different secrets"));
  EXPECT_NO_THROW(link_up(acceptor));
}

TEST(Acceptor, StraySilentAndSlowConnectionsKeepNobodyOut) {
  const test::ScopedLimit descriptors(RLIMIT_NOFILE, 1024);
  for (const std::size_t room : {256U, 8U}) {
    // A stranger that is never dropped for its time would hold up a serial acceptor for good.
    Acceptor acceptor("127.0.0.1:0", options(), {.count = room, .time = 24h});
    std::vector<os::UniqueFd> strangers(200);
    const std::array<std::string_view, 4> openings = {"", "GET / HTTP/1.1\r\n", "VBN",
                                                      "VBNAC\1 twenty-four bytes of it"};
    for (std::size_t i = 0; i < strangers.size(); ++i) {
      strangers[i] = connect_stranger(acceptor.address(), openings[i % openings.size()]);
    }
    auto [client, server] = link_up(acceptor);
    EXPECT_EQ(server.peer(), client.local());
    EXPECT_GE(acceptor.refusals().count, 40U);
  }
}

TEST(Acceptor, DropsAStrangerWhoseTimeIsUp) {
  Acceptor acceptor("127.0.0.1:0", options(), {.time = 5ms});
  const os::UniqueFd stranger = connect_stranger(acceptor.address());
  while (acceptor.refusals().count == 0 && wait_for(acceptor.descriptor(), patience)) {
    EXPECT_FALSE(acceptor.try_accept());
  }
  char byte = 0;
  EXPECT_EQ(::read(stranger.get(), &byte, 1), 0);
  EXPECT_FALSE(wait_for(acceptor.descriptor(), 0s));
}

TEST(Acceptor, BindsOnlyItsAddressAndNamesAPortInUse) {
  const Acceptor acceptor("127.0.0.1:0", options());
  const Address elsewhere("127.0.0.2", acceptor.address().port);
  EXPECT_THAT([&] { dial(elsewhere, options(), patience); },
              ThrowsError(errno_code(ECONNREFUSED), to_string(elsewhere), "Nothing listens"));
  EXPECT_THAT([&] { Acceptor(acceptor.address(), options()); },
              ThrowsError(errno_code(EADDRINUSE), "Another program"));
}

TEST(Dialer, WaitsForAListenerIfAsked) {
  const os::ReservedPort port;
  const Address address("127.0.0.1", port.number());
  Dialer dialer(address, options(), IfAbsent::retry);
  EXPECT_THAT([&] { dialer.finish(50ms); }, ThrowsError(Errc::timeout, to_string(address)));
  Acceptor acceptor(address, options());
  EXPECT_NO_THROW(link_up(acceptor, std::move(dialer)));
}

TEST(Dialer, SaysWhenAListenerNeverAccepts) {
  const Acceptor acceptor("127.0.0.1:0", options());
  EXPECT_THAT([&] { dial(acceptor.address(), options(), 200ms); },
              ThrowsError(Errc::timeout, "calls accept"));
}

}  // namespace
}  // namespace verbena::net
