#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include <verbena/channel/connect.hpp>
#include <verbena/channel/listener.hpp>

#include "channel/fixture.hpp"
#include "channel/plain_peer.h"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

/// The peers here are programs that were not written with Verbena.
class ForeignPeer : public DeviceTest {
 protected:
  /// Runs a program on the device under test. It must exit with 0.
  ChildProcess run(std::vector<std::string> command, int input_and_output = -1) const {
    if (on_shm0()) command.insert(command.begin(), {VERBENA_PROGRAM, "run", "--"});
    return ChildProcess([&](SideChannel&) {
      if (input_and_output >= 0) {
        ::dup2(input_and_output, STDIN_FILENO);
        ::dup2(input_and_output, STDOUT_FILENO);
      }
      std::vector<char*> arguments(command.size() + 1);
      std::ranges::transform(command, arguments.begin(), [](auto& word) { return word.data(); });
      ::execvp(arguments[0], arguments.data());
      FAIL() << "cannot run " << command[0];
    });
  }
};
VERBENA_ON_DEVICE(ForeignPeer);

TEST_P(ForeignPeer, PlainCVerbsGetImmediatesInNetworkOrderAndNoProbe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
  const os::UniqueFd socket(ends[0]);
  ChildProcess peer = run({PLAIN_PEER, device_name(), std::to_string(context.gid().index)},
                          os::UniqueFd(ends[1]).get());

  PreparedChannel prepared(pd, {.probe_interval = 1ms});
  const Endpoint own = prepared.endpoint().queue_pair;
  plain_endpoint theirs{};
  ASSERT_EQ(::read(socket.get(), &theirs, sizeof theirs), ssize_t{sizeof theirs});
  Channel channel = std::move(prepared).handshake(Endpoint{.qp_number = theirs.qp_number,
                                                           .psn = theirs.psn,
                                                           .lid = theirs.lid,
                                                           .gid = Gid::from_native(theirs.gid)});
  const plain_endpoint mine{own.gid.native(), own.qp_number, own.psn, own.lid};
  ASSERT_EQ(::write(socket.get(), &mine, sizeof mine), ssize_t{sizeof mine});
  char ready = 0;
  ASSERT_EQ(::read(socket.get(), &ready, 1), 1);

  auto text = pd.allocate<char>(10);
  std::ranges::copy(std::string_view("hello"), text.begin());
  for (std::uint32_t immediate = 0x01020304; immediate < 0x01020307; ++immediate) {
    channel.scope(
        [&](Scope& scope) {
          auto answer = scope.receive(text.slice(5));
          EXPECT_FALSE(answer.wait_for(5ms));
          scope.send(text.slice(0, 5), {.immediate = immediate});
          EXPECT_EQ(answer.wait().immediate, immediate + 1);
        },
        patience);
  }
  EXPECT_EQ(std::string_view(text.data(), text.size()), "helloHELLO");
  EXPECT_EQ(channel.counters().probes, 0U);
  EXPECT_EQ(channel.counters().completions, 3U);
}

/// rdma-core's examples swap one message of 16 bytes, the client's first.
class RdmaCmExamples : public ForeignPeer {
 protected:
  void SetUp() override {
    if (!on_soft_roce()) GTEST_SKIP() << "it needs the Soft-RoCE guest";
    // rdma_cm has no way to reserve a port, but never hands out one this low.
    address = {to_string(context.gid().gid), 17472};
  }

  ChildProcess run_example(const std::string& name) const {
    return run({name, "-s", address.host, "-p", std::to_string(address.port)});
  }

  static constexpr auto way = verbena::Setup::rdma_cm_unauthenticated;
  Address address;
  Buffer<char> message = pd.allocate<char>(16);
};
VERBENA_ON_DEVICE(RdmaCmExamples);

TEST_P(RdmaCmExamples, ConnectTalksToRdmaServer) {
  ChildProcess server = run_example("rdma_server");
  Channel channel = connect(pd, address, {.setup = way, .if_absent = IfAbsent::retry}, patience);
  channel.send(message, patience);
  EXPECT_EQ(channel.receive(message, patience).bytes, 16U);
  channel.close();
  server.join();
}

TEST_P(RdmaCmExamples, AListenerTalksToRdmaClient) {
  Listener listener(pd, {address.host, 0}, {.setup = way});
  address = listener.address();
  ChildProcess client = run_example("rdma_client");
  Channel channel = listener.accept(patience);
  EXPECT_EQ(channel.receive(message, patience).bytes, 16U);
  channel.send(message, patience);
  channel.close();
  client.join();
}

}  // namespace
}  // namespace verbena::test
