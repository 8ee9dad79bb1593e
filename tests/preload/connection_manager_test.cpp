// In the guest the same bodies reach the kernel's connection manager through the preload. That
// checks both the way to real devices and the expectations that shm0 is held to.

#include <arpa/inet.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <future>
#include <span>
#include <string>

#include "preload/handles.hpp"

namespace verbena::preload_test {
namespace {

using Channel = std::shared_ptr<rdma_event_channel>;
using Id = std::shared_ptr<rdma_cm_id>;

constexpr int patience_ms = 30'000;
constexpr int nobody_listens = 8;
constexpr int rejected_by_consumer = 28;
constexpr ibv_qp_init_attr small_queues{
    .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};

void must(int result) {
  if (result != 0) throw std::system_error(errno, std::generic_category());
}

struct Address {
  Address(const std::string& host, __be16 port) {
    if (inet_pton(AF_INET, host.c_str(), &v4.sin_addr) == 1) {
      v4.sin_family = AF_INET;
    } else if (inet_pton(AF_INET6, host.c_str(), &v6.sin6_addr) == 1) {
      v6.sin6_family = AF_INET6;
    }
    v4.sin_port = port;
  }

  union {
    sockaddr_in6 v6{};
    sockaddr_in v4;
    sockaddr any;
  };
};

struct Event : rdma_cm_event {
  std::string data;
};

bool is_readable(const Channel& channel, int timeout_ms) {
  pollfd interest{.fd = channel->fd, .events = POLLIN};
  return poll(&interest, 1, timeout_ms) == 1;
}

/// Takes and acknowledges the next event, which must be of this type.
Event expect(const Channel& channel, rdma_cm_event_type type) {
  if (!is_readable(channel, patience_ms)) throw std::runtime_error("no event came");
  rdma_cm_event* native = nullptr;
  must(rdma_get_cm_event(channel.get(), &native));
  Event event{*native};
  const rdma_conn_param& terms = native->param.conn;
  if (terms.private_data_len != 0) {
    event.data.assign(static_cast<const char*>(terms.private_data), terms.private_data_len);
  }
  must(rdma_ack_cm_event(native));
  if (event.event != type) throw std::runtime_error(rdma_event_str(event.event));
  return event;
}

Channel make_channel() { return own(rdma_create_event_channel(), rdma_destroy_event_channel); }

Id make_id(const Channel& channel, rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = nullptr;
  must(rdma_create_id(channel.get(), &id, nullptr, space));
  return own(id, rdma_destroy_ep);
}

int bind_to(const Id& id, Address address) {
  return error_of(rdma_bind_addr(id.get(), &address.any));
}

Id listen_on(const Channel& channel, const Address& address) {
  Id id = make_id(channel);
  must(bind_to(id, address));
  must(rdma_listen(id.get(), 8));
  return id;
}

void add_queue_pair(const Id& id) {
  ibv_qp_init_attr attributes = small_queues;
  must(rdma_create_qp(id.get(), nullptr, &attributes));
}

Id route_to(const Channel& channel, Address address) {
  Id id = make_id(channel);
  must(rdma_resolve_addr(id.get(), nullptr, &address.any, patience_ms));
  expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  must(rdma_resolve_route(id.get(), patience_ms));
  expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

Id call(const Channel& channel, const Address& address, rdma_conn_param terms = {}) {
  Id id = route_to(channel, address);
  add_queue_pair(id);
  must(rdma_connect(id.get(), &terms));
  return id;
}

Id next_caller(const Channel& channel) {
  return own(expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST).id, rdma_destroy_ep);
}

Id answer(const Channel& channel) {
  Id id = next_caller(channel);
  add_queue_pair(id);
  must(rdma_accept(id.get(), nullptr));
  return id;
}

ibv_qp_attr attributes_of(const Id& id) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  must(ibv_query_qp(id->qp, &attributes, IBV_QP_STATE, &initial));
  return attributes;
}

std::string padded(std::string text, std::size_t size) {
  text.resize(size);
  return text;
}

class ConnectionManager : public testing::TestWithParam<std::string> {
 protected:
  [[nodiscard]] Address listening() const { return {host, rdma_get_src_port(listener.get())}; }

  /// scripts/rdma-vm gives rxe0 this address.
  std::string host = GetParam() == "shm0" ? "127.0.0.1" : "192.0.2.1";
  Channel server = make_channel();
  Channel client = make_channel();
  Id listener = listen_on(server, {host, 0});
};

INSTANTIATE_TEST_SUITE_P(Devices, ConnectionManager, testing::ValuesIn(device_names()),
                         [](const auto& device) { return device.param; });

TEST_P(ConnectionManager, BothSidesLearnTheOthersTermsAndData) {
  listener->context = &host;
  const Id active = call(client, listening(),
                         {.private_data = "ask",
                          .private_data_len = 3,
                          .responder_resources = 2,
                          .initiator_depth = 4,
                          .retry_count = 5,
                          .rnr_retry_count = 6});
  const Event request = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id passive = own(request.id, rdma_destroy_ep);
  EXPECT_EQ(request.listen_id, listener.get());
  EXPECT_EQ(request.data, padded("ask", 56));
  EXPECT_EQ(request.param.conn.responder_resources, 4);
  EXPECT_EQ(request.param.conn.initiator_depth, 2);
  EXPECT_EQ(request.param.conn.qp_num, active->qp->qp_num);
  EXPECT_EQ(passive->context, &host);
  EXPECT_EQ(passive->channel, server.get());
  EXPECT_EQ(passive->verbs->device->name, GetParam());
  EXPECT_EQ(rdma_get_dst_port(passive.get()), rdma_get_src_port(active.get()));

  add_queue_pair(passive);
  rdma_conn_param reply{.private_data = "yes",
                        .private_data_len = 3,
                        .responder_resources = 4,
                        .initiator_depth = 1,
                        .rnr_retry_count = 3};
  must(rdma_accept(passive.get(), &reply));
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_ESTABLISHED).data, padded("yes", 196));
  EXPECT_EQ(expect(server, RDMA_CM_EVENT_ESTABLISHED).id, passive.get());

  using testing::FieldsAre;
  const auto terms_of = [](const Id& id) {
    const ibv_qp_attr all = attributes_of(id);
    return std::tuple(all.qp_state, all.max_rd_atomic, all.max_dest_rd_atomic, all.retry_cnt,
                      all.rnr_retry);
  };
  EXPECT_THAT(terms_of(active), FieldsAre(IBV_QPS_RTS, 4, 1, 5, 3));
  EXPECT_THAT(terms_of(passive), FieldsAre(IBV_QPS_RTS, 1, 4, 5, 6));
}

TEST_P(ConnectionManager, ADisconnectionReachesBothSidesAndStopsTheCallersQueuePair) {
  const Id active = call(client, listening());
  const Id passive = answer(server);
  expect(client, RDMA_CM_EVENT_ESTABLISHED);
  expect(server, RDMA_CM_EVENT_ESTABLISHED);

  must(rdma_disconnect(active.get()));
  expect(server, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(attributes_of(active).qp_state, IBV_QPS_ERR);
  EXPECT_EQ(attributes_of(passive).qp_state, IBV_QPS_RTS);
  EXPECT_EQ(rdma_disconnect(passive.get()), 0);
  expect(client, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(ConnectionManager, ARejectionCarriesItsReasonAndData) {
  const Id active = call(client, listening());
  must(rdma_reject(next_caller(server).get(), "no", 2));
  const Event rejection = expect(client, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejection.status, rejected_by_consumer);
  EXPECT_EQ(rejection.data, padded("no", 148));
}

TEST_P(ConnectionManager, APortWithoutAListenerRejects) {
  const Id silent = make_id(server);
  must(bind_to(silent, {host, 0}));
  const Id active = call(client, {host, rdma_get_src_port(silent.get())});
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, nobody_listens);
}

TEST_P(ConnectionManager, AListenerTakesItsUnreadRequestsWithIt) {
  const Id active = call(client, listening());
  ASSERT_TRUE(is_readable(server, patience_ms));
  listener.reset();
  EXPECT_FALSE(is_readable(server, 0));
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, rejected_by_consumer);
}

TEST_P(ConnectionManager, AWildcardListenerTakesCallersOfEveryDevice) {
  listener = listen_on(server, {"0.0.0.0", 0});
  EXPECT_EQ(listener->verbs, nullptr);
  for (const auto& [address, device] : {std::pair{host, GetParam()}, {"127.0.0.9", "shm0"}}) {
    const Id active = call(client, {address, rdma_get_src_port(listener.get())});
    EXPECT_EQ(next_caller(server)->verbs->device->name, device);
  }
}

TEST_P(ConnectionManager, APortIsTakenOnItsAddressAndOnTheWildcards) {
  const __be16 port = rdma_get_src_port(listener.get());
  EXPECT_EQ(bind_to(make_id(server), {host, port}), EADDRINUSE);
  EXPECT_EQ(bind_to(make_id(server), {"0.0.0.0", port}), EADDRNOTAVAIL);
  EXPECT_EQ(bind_to(make_id(server), {"::", port}), EADDRNOTAVAIL);
  EXPECT_EQ(bind_to(make_id(server), {"127.0.0.2", port}), 0);
}

TEST_P(ConnectionManager, MisuseIsRefusedAndLeavesTheIdUsable) {
  const Id active = route_to(client, listening());
  EXPECT_EQ(error_of(rdma_connect(active.get(), nullptr)), EINVAL);  // No queue pair is named.
  add_queue_pair(active);
  rdma_conn_param too_deep{.initiator_depth = 200};
  EXPECT_EQ(error_of(rdma_connect(active.get(), &too_deep)), EINVAL);
  const std::string data(57, 'x');
  rdma_conn_param too_long{.private_data = data.data(), .private_data_len = 57};
  EXPECT_EQ(error_of(rdma_connect(route_to(client, listening()).get(), &too_long)), EINVAL);
  EXPECT_EQ(error_of(rdma_resolve_route(make_id(client).get(), 1)), EINVAL);

  must(rdma_connect(active.get(), nullptr));
  next_caller(server);
}

TEST_P(ConnectionManager, AnEmptyChannelThatMustNotBlockSaysSo) {
  must(fcntl(server->fd, F_SETFL, O_NONBLOCK));
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(error_of(rdma_get_cm_event(server.get(), &event)), EAGAIN);
}

TEST_P(ConnectionManager, UnreadEventsFollowAnIdToAnotherChannel) {
  const Id active = call(client, listening());
  ASSERT_TRUE(is_readable(server, patience_ms));
  const Channel other = make_channel();
  must(rdma_migrate_id(listener.get(), other.get()));
  EXPECT_FALSE(is_readable(server, 0));
  EXPECT_EQ(next_caller(other)->channel, other.get());
  listener.reset();
}

TEST_P(ConnectionManager, AProgramWithItsOwnQueuePairEstablishesByHand) {
  const Id active = route_to(client, listening());
  rdma_conn_param terms{.qp_num = 0x123};
  must(rdma_connect(active.get(), &terms));
  const Id passive = answer(server);
  expect(client, RDMA_CM_EVENT_CONNECT_RESPONSE);

  ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  must(rdma_init_qp_attr(active.get(), &attributes, &mask));
  EXPECT_EQ(attributes.dest_qp_num, passive->qp->qp_num);
  EXPECT_EQ(attributes_of(passive).dest_qp_num, 0x123);
  must(rdma_establish(active.get()));
  expect(server, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_P(ConnectionManager, SynchronousEndpointsExchangeAMessage) {
  const auto endpoint = [&](int flags, std::uint16_t port) {
    const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    rdma_addrinfo* info = nullptr;
    must(rdma_getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &info));
    rdma_cm_id* id = nullptr;
    ibv_qp_init_attr attributes = small_queues;
    must(rdma_create_ep(&id, own(info, rdma_freeaddrinfo).get(), nullptr, &attributes));
    return own(id, rdma_destroy_ep);
  };
  listener = endpoint(RAI_PASSIVE, 0);
  must(rdma_listen(listener.get(), 1));
  const Id active = endpoint(0, ntohs(rdma_get_src_port(listener.get())));
  std::string sent = "hello";
  std::string received = ".....";
  auto connected = std::async(std::launch::async, rdma_connect, active.get(), nullptr);

  rdma_cm_id* caller = nullptr;
  must(rdma_get_request(listener.get(), &caller));
  const Id passive = own(caller, rdma_destroy_ep);
  const auto into = own(rdma_reg_msgs(caller, received.data(), 5), rdma_dereg_mr);
  must(rdma_post_recv(caller, nullptr, received.data(), 5, into.get()));
  must(rdma_accept(caller, nullptr));
  ASSERT_EQ(connected.get(), 0);

  const auto from = own(rdma_reg_msgs(active.get(), sent.data(), 5), rdma_dereg_mr);
  must(rdma_post_send(active.get(), nullptr, sent.data(), 5, from.get(), 0));
  ibv_wc completion{};
  ASSERT_EQ(rdma_get_send_comp(active.get(), &completion), 1);
  ASSERT_EQ(rdma_get_recv_comp(caller, &completion), 1);
  EXPECT_EQ(received, "hello");
}

TEST_P(ConnectionManager, ListsEachDeviceOnceWithTheContextThatIdsUse) {
  int count = 0;
  const auto list = own(rdma_get_devices(&count), rdma_free_devices);
  const std::span contexts(list.get(), static_cast<std::size_t>(count));
  const auto is_named = [&](ibv_context* context) { return context->device->name == GetParam(); };
  EXPECT_EQ(std::ranges::count_if(contexts, is_named), 1);
  EXPECT_THAT(contexts, testing::Contains(listener->verbs));
}

TEST(EmbeddedConnectionManager, ARequestReachesAListenerThatIsAMomentLate) {
  const Channel server = make_channel();
  const Channel client = make_channel();
  const Id listener = make_id(server);
  must(bind_to(listener, {"127.0.0.1", 0}));
  const Id active = call(client, {"127.0.0.1", rdma_get_src_port(listener.get())});
  must(rdma_listen(listener.get(), 1));
  const Id passive = answer(server);
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_ESTABLISHED).id, active.get());
}

TEST(EmbeddedConnectionManager, APeersDeathDisconnectsThoughItsOwnChildLivesOn) {
  const Channel server = make_channel();
  const Id listener = listen_on(server, {"::", 0});
  std::array<int, 2> lifeline{};
  must(pipe(lifeline.data()));
  const pid_t peer = fork();
  if (peer == 0) {
    close(lifeline[1]);
    const Channel client = make_channel();
    const Id active = call(client, {"127.0.0.1", rdma_get_src_port(listener.get())});
    expect(client, RDMA_CM_EVENT_ESTABLISHED);
    if (fork() != 0) raise(SIGKILL);
    char byte = 0;
    _exit(static_cast<int>(read(lifeline[0], &byte, 1)));
  }
  const Id passive = answer(server);
  expect(server, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(expect(server, RDMA_CM_EVENT_DISCONNECTED).id, passive.get());
  for (const int end : lifeline) close(end);
  waitpid(peer, nullptr, 0);
}

}  // namespace
}  // namespace verbena::preload_test
