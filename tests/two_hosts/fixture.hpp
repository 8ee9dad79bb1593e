#pragma once

#include <cstdlib>
#include <fstream>
#include <memory>

#include <verbena/verbena.hpp>

#include "channel/messenger/fixture.hpp"

namespace verbena::test {

/// Each case runs on both guests of `scripts/rdma-vm --two` at once. Host 1 listens, host 2 calls,
/// and they keep in step over the cable that carries no RDMA.
class TwoHosts : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* const number = std::getenv("RDMA_VM_HOST");
    ASSERT_TRUE(number != nullptr && std::ifstream("/sys/class/net/side0/mtu"))
        << "this changes the host's network, so it runs only under scripts/two-hosts";
    is_first = std::string_view(number) == "1";
    // A link for each case, so that a host that fails one leaves the other no wait.
    const Address side("198.51.100.1", 7470);
    const net::LinkOptions options{
        .purpose = ::testing::UnitTest::GetInstance()->current_test_info()->name()};
    side_ = std::make_unique<net::Link>(
        is_first ? net::Acceptor(side, options).accept(4 * patience)
                 : net::Dialer(side, options, IfAbsent::retry).finish(4 * patience));
  }

  void TearDown() override {
    if (!undo_.empty()) run(undo_);
  }

  static void run(const std::string& command) {
    // NOLINTNEXTLINE(bugprone-command-processor): the commands are constants of these tests.
    ASSERT_EQ(std::system(command.c_str()), 0) << command;
  }

  /// Changes this host's network until the end of the case.
  void change(const std::string& command, std::string undo) {
    undo_ = std::move(undo);
    run(command);
  }

  /// Gives a value, and takes the other host's.
  template <Serializable T>
  T swap(const T& mine) {
    side_->send(serialize(mine), patience);
    return deserialize<T>(side_->receive(4 * patience));
  }
  void meet() { swap(true); }

  static ProtectionDomain open_pd() { return open("rxe0").allocate_pd(); }

  /// A channel to the other host, which makes the same call.
  Channel link_up(const ProtectionDomain& pd, const ChannelOptions& options = {},
                  verbena::Setup setup = verbena::Setup::tcp) {
    if (!is_first) {
      return connect(pd, swap(std::string()), {.channel = options, .setup = setup}, patience);
    }
    Listener listener(pd, "192.0.2.1:0", {.channel = options, .setup = setup});
    swap(to_string(listener.address()));
    return listener.accept(patience);
  }

  /// One of the `each` ranks that each host has. Ranks alternate between the hosts.
  Node join(const ProtectionDomain& pd, std::size_t each = 1, std::size_t index = 0) const {
    return Node::join(pd, {.rank = 2 * index + (is_first ? 0 : 1),
                           .size = 2 * each,
                           .root = Address("192.0.2.1", 7471),
                           .timeout = 2 * patience});
  }

  std::string other_address() const { return is_first ? "192.0.2.2" : "192.0.2.1"; }

  bool is_first = false;

 private:
  ScopedVariable secret_{"VERBENA_SECRET", "the secret of the tests between two hosts"};
  std::unique_ptr<net::Link> side_;
  std::string undo_;
};

}  // namespace verbena::test
