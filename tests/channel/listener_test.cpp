#include <filesystem>
#include <future>
#include <thread>
#include <vector>

#include <verbena/channel/connect.hpp>
#include <verbena/channel/listener.hpp>

#include "channel/fixture.hpp"
#include "net/event_set.hpp"
#include "net/stranger.hpp"
#include "os/reserved_port.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

/// Drives both sides from one thread, by their descriptors alone, as an event loop would.
std::pair<Channel, Channel> connect_both(Listener& listener, Connector connector) {
  std::optional<Channel> client;
  std::optional<Channel> server;
  for (const Deadline deadline = patience; !client || !server;) {
    std::array<pollfd, 2> sources{{{client ? -1 : connector.descriptor(), POLLIN},
                                   {server ? -1 : listener.descriptor(), POLLIN}}};
    if (!net::wait_for(sources, deadline)) throw connector.timeout_error();
    if (sources[0].revents != 0) client = connector.try_finish();
    if (sources[1].revents != 0) server = listener.try_accept();
  }
  return {*std::move(client), *std::move(server)};
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// What holds for each way to set a channel up.
template <Setup Way>
class SetUpTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (Way == verbena::Setup::tcp) return;
    if (on_shm0() || !context.gid().gid.is_ipv4()) GTEST_SKIP() << "rdma_cm needs a RoCE device";
    host = to_string(context.gid().gid);
  }

  Listener listen(std::uint16_t port = 0) const { return {pd, {host, port}, {.setup = Way}}; }
  Connector call(const Address& address, ConnectOptions options = {}) const {
    options.setup = Way;
    return {pd, address, options};
  }

  void processes_do_every_operation_at_once() {
    Listener listener = listen();
    ChildProcess client([&](SideChannel&) {
      const auto own_pd = open_device().allocate_pd();
      Channel channel = connect(own_pd, listener.address(), {.setup = Way}, patience);
      EXPECT_EQ(channel.peer(), to_string(listener.address()));
      auto handle = own_pd.allocate<RemoteSpan<std::uint64_t>>(1);
      auto word = own_pd.allocate<std::uint64_t>(1);
      channel.receive(handle);
      word[0] = 5;
      channel.write(word, handle[0]);
      EXPECT_EQ(channel.fetch_add(handle[0], 2), 5U);
      channel.read(word, handle[0]);
      channel.send(word);
      channel.close();
    });
    Channel channel = listener.accept(patience);
    auto table = pd.allocate<std::uint64_t>(2, Remote::all);
    auto handle = pd.allocate<RemoteSpan<std::uint64_t>>(1);
    handle[0] = table.remote();
    channel.send(handle);
    channel.receive(table.slice(1));
    EXPECT_EQ(table[1], 7U);
    EXPECT_THAT([&] { channel.receive(table, patience); }, ThrowsError(Errc::peer_closed, host));
  }

  void a_wrong_secret_is_named_on_both_sides() {
    Listener listener = listen();
    const ConnectOptions wrong{.secret = Secret::from_text("lion")};
    EXPECT_THAT([&] { connect_both(listener, call(listener.address(), wrong)); },
                ThrowsError(Errc::authentication_failed, "different secrets"));
    EXPECT_THAT([&] { listener.accept(1ms); }, ThrowsError(Errc::timeout, "different secrets"));
    EXPECT_NO_THROW(connect_both(listener, call(listener.address())));
  }

  void a_refusal_is_an_error_unless_asked_to_retry() {
    // rdma_cm has ports of its own and no way to reserve one, but never hands out one this low.
    const os::ReservedPort port;
    const Address address(host, Way == verbena::Setup::tcp ? port.number() : std::uint16_t{17471});
    EXPECT_THAT([&] { call(address).finish(patience); },
                ThrowsError(errno_code(ECONNREFUSED), to_string(address)));
    Connector connector = call(address, {.if_absent = IfAbsent::retry});
    EXPECT_THAT([&] { connector.finish(50ms); }, ThrowsError(Errc::timeout));
    Listener listener = listen(address.port);
    EXPECT_NO_THROW(connect_both(listener, std::move(connector)));
  }

  void the_smaller_mtu_holds_whichever_side_asks_for_it() {
    const ChannelOptions narrow{.queue_pair = {.mtu = Mtu::bytes_512}};
    for (const bool listener_asks : {true, false}) {
      Listener listener(pd, {host, 0},
                        {.channel = listener_asks ? narrow : ChannelOptions{}, .setup = Way});
      const auto [client, server] = connect_both(
          listener, call(listener.address(), {listener_asks ? ChannelOptions{} : narrow}));
      EXPECT_EQ(client.queue_pair().query().path_mtu, IBV_MTU_512);
      EXPECT_EQ(server.queue_pair().query().path_mtu, IBV_MTU_512);
    }
  }

  void a_killed_peer_is_named() {
    Listener listener = listen();
    ChildProcess client([&](SideChannel& parent) {
      const Channel own = connect(open_device().allocate_pd(), listener.address(), {.setup = Way});
      parent.meet();
    });
    Channel channel = listener.accept(patience);
    client.kill();
    EXPECT_THAT([&] { channel.receive({}, 10s); }, ThrowsError(Errc::peer_lost, host));
  }

  void a_channel_keeps_one_descriptor_and_outlives_its_listener() {
    std::optional<Listener> listener = listen();
    const auto warm = connect_both(*listener, call(listener->address()));
    const std::ptrdiff_t before = open_descriptors();
    const auto plain = channel_pair(pd, pd);
    const std::ptrdiff_t without_set_up = open_descriptors() - before;
    auto [client, server] = connect_both(*listener, call(listener->address()));
    EXPECT_LE(open_descriptors() - before, 2 * without_set_up);
    listener.reset();
    auto arrival = server.post_receive();
    client.send({}, {.immediate = 1});
    EXPECT_EQ(arrival.wait().immediate, 1U);
  }

  ScopedVariable secret{"VERBENA_SECRET", "tiger"};
  std::string host = "127.0.0.1";
};

using Tcp = SetUpTest<Setup::tcp>;
using RdmaCm = SetUpTest<Setup::rdma_cm>;
VERBENA_ON_DEVICE(Tcp);
VERBENA_ON_DEVICE(RdmaCm);

#define BOTH_WAYS(Name, body)   \
  TEST_P(Tcp, Name) { body(); } \
  TEST_P(RdmaCm, Name) { body(); }

BOTH_WAYS(ProcessesDoEveryOperationAtOnce, processes_do_every_operation_at_once)
BOTH_WAYS(AWrongSecretIsNamedOnBothSides, a_wrong_secret_is_named_on_both_sides)
BOTH_WAYS(ARefusalIsAnErrorUnlessAskedToRetry, a_refusal_is_an_error_unless_asked_to_retry)
BOTH_WAYS(TheSmallerMtuHoldsWhicheverSideAsksForIt,
          the_smaller_mtu_holds_whichever_side_asks_for_it)
BOTH_WAYS(AKilledPeerIsNamed, a_killed_peer_is_named)
BOTH_WAYS(AChannelKeepsNoSocketAndOutlivesItsListener,
          a_channel_keeps_one_descriptor_and_outlives_its_listener)

TEST_P(Tcp, SilentStrangersAndStalledPeersKeepNobodyOut) {
  const ScopedLimit descriptors(RLIMIT_NOFILE, 1024);
  Listener listener(pd, "127.0.0.1:0", {.strangers = {.time = 24h}});
  std::vector<os::UniqueFd> strangers(200);
  for (auto& stranger : strangers) stranger = connect_stranger(listener.address());
  // Each of these stops at another step of the handshake.
  std::vector<Connector> stalled;
  for (int steps = 1; steps <= 3; ++steps) {
    Connector& connector = stalled.emplace_back(call(listener.address()));
    for (int step = 0; step < steps; ++step) {
      ASSERT_FALSE(connector.try_finish());
      EXPECT_THAT([&] { listener.accept(5ms); }, ThrowsError(Errc::timeout));
    }
  }
  auto [client, server] = connect_both(listener, call(listener.address()));
  EXPECT_EQ(server.queue_pair().peer().qp_number, client.queue_pair().number());
}

TEST_P(Tcp, AGarbledEndpointIsTurnedAway) {
  Listener listener = listen();
  Bytes garbled = serialize(PreparedChannel(pd).endpoint());
  garbled[20] ^= std::byte{1};
  EXPECT_THAT([&] { deserialize<ChannelEndpoint>(garbled); }, ThrowsError(Errc::malformed));
  auto client = std::async(std::launch::async, [&] {
    net::Link link = net::dial(listener.address(), {.purpose = "channel 1"}, patience);
    link.send(garbled);
    return link.receive(patience);
  });
  while (listener.refusals().count == 0 && net::wait_for(listener.descriptor(), patience)) {
    EXPECT_FALSE(listener.try_accept());
  }
  EXPECT_EQ(client.get().at(0), std::byte{1});
  EXPECT_THAT(listener.refusals().last,
              testing::Optional(testing::Property(&Error::code, Errc::malformed)));
}

TEST_P(Tcp, TheListenersOwnFailureIsThrownAndToldToTheClient) {
  Listener listener(pd, "127.0.0.1:0", {.channel = {.send_depth = 0}});
  auto client = std::async(std::launch::async, [&] { call(listener.address()).finish(patience); });
  EXPECT_THAT([&] { listener.accept(patience); }, ThrowsError(Errc::invalid_argument));
  EXPECT_THAT([&] { client.get(); }, ThrowsError("the listener says", "send_depth"));
}

TEST_P(RdmaCm, AnUnauthenticatedSideMeetsOnlyItsLike) {
  const ConnectOptions open_client{.setup = verbena::Setup::rdma_cm_unauthenticated};
  Listener guarded = listen();
  EXPECT_THAT([&] { connect_both(guarded, {pd, guarded.address(), open_client}); },
              ThrowsError("did not offer to prove the secret"));

  Listener unguarded(pd, {host, 0}, {.setup = open_client.setup});
  EXPECT_THAT([&] { connect_both(unguarded, call(unguarded.address())); },
              ThrowsError(Errc::authentication_failed, "rdma_cm_unauthenticated"));
  auto [client, server] = connect_both(unguarded, {pd, unguarded.address(), open_client});
  auto arrival = server.post_receive();
  client.send({}, {.immediate = 1});
  EXPECT_EQ(arrival.wait().immediate, 1U);
}

TEST(AutomaticSetUp, ChoosesRdmaCmOnIwarp) {
  const ScopedVariable secret("VERBENA_SECRET", "tiger");
  const Imitation imitation({{.name = "iwarp0", .transport = IBV_TRANSPORT_IWARP}});
  const auto pd = open("iwarp0").allocate_pd();
  // The kernel's rdma_cm does not know an imitation, and saying so shows which way was taken.
  EXPECT_THAT([&] { Listener(pd, "127.0.0.1:0"); }, ThrowsError(Errc::unsupported, "rdma_cm"));
  const Listener by_tcp(pd, "127.0.0.1:0", {.setup = verbena::Setup::tcp});
  EXPECT_THAT([&] { connect(pd, by_tcp.address(), patience); },
              ThrowsError(Errc::unsupported, "rdma_cm", "iwarp0"));
}

TEST(ChannelEndpoint, IsStoredAsItsTwoParts) {
  const ChannelEndpoint endpoint{{.qp_number = 17, .psn = 3}, {0x1000, 2, 9}};
  const Bytes stored = ByteWriter().put(endpoint.queue_pair).put(endpoint.farewell).bytes();
  EXPECT_EQ(serialize(endpoint), stored);
  EXPECT_EQ(stored.size(), ChannelEndpoint::serialized_bytes);
  EXPECT_EQ(deserialize<ChannelEndpoint>(stored), endpoint);
}

}  // namespace
}  // namespace verbena::test
