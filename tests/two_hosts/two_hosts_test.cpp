// Two kernels, and a network between them that loses, reorders, narrows and breaks.

#include <sys/reboot.h>

#include <future>
#include <iostream>

#include "two_hosts/fixture.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

/// The promise for a host that has died, with default options.
constexpr std::chrono::seconds time_to_name_the_dead{10};

/// What Soft-RoCE has counted on this host.
std::uint64_t counter(const std::string& name) {
  std::uint64_t count = 0;
  EXPECT_TRUE(std::ifstream("/sys/class/infiniband/rxe0/ports/1/hw_counters/" + name) >> count);
  return count;
}

class Traffic : public TwoHosts {
 protected:
  /// Both hosts send, write, read and add at once, and check every byte.
  void use_every_operation(Channel& channel, std::uint64_t rounds) {
    constexpr std::size_t longest = 20'000;
    const ProtectionDomain& pd = channel.pd();
    auto out = pd.allocate(longest);
    auto in = pd.allocate(longest);
    auto back = pd.allocate(longest);
    auto table = pd.allocate(longest, Remote::read | Remote::write);
    auto sum = pd.allocate<std::uint64_t>(1, Remote::atomic);
    const auto [their_table, their_sum] = swap(std::pair(table.remote(), sum.remote()));

    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::size_t size = longest - round * 7919 % longest;
      const Bytes mine = message_of(size, 2 * round + (is_first ? 0 : 1));
      std::memcpy(out.data(), mine.data(), size);
      auto arrival = channel.post_receive(in);
      channel.write(out.slice(0, size), their_table, {}, patience);
      channel.read(back.slice(0, size), their_table, patience);
      ASSERT_TRUE(same(back.slice(0, size), mine)) << round;
      // A request that is sent again must not add again.
      ASSERT_EQ(channel.fetch_add(their_sum, 1, patience), round);
      channel.send(out.slice(0, size), patience);
      ASSERT_EQ(arrival.wait(patience).bytes, size);
      ASSERT_TRUE(same(in.slice(0, size), message_of(size, 2 * round + (is_first ? 1 : 0))));
    }
    meet();
    EXPECT_EQ(sum[0], rounds);
  }

  /// The second host echoes messages of each kind of frame.
  void echo_messages(Channel channel) {
    Messenger messenger(std::move(channel));
    for (const std::size_t size : {0UL, 8UL, 1000UL, 5000UL, default_ring, 3 * default_ring + 1}) {
      if (is_first) messenger.send(message_of(size), patience);
      const Bytes message = required(messenger.receive_bytes(patience));
      EXPECT_TRUE(same(message, message_of(size))) << size;
      if (!is_first) messenger.send(message, patience);
    }
    messenger.shutdown(patience);
    EXPECT_EQ(messenger.borrow(patience), std::nullopt);
    meet();
  }

  /// A job of four, two on each host.
  void run_job() {
    const auto rank = [this](std::size_t index) {
      Node node = join(open_pd(), 2, index);
      EXPECT_EQ(node.hostname(2), "host1");
      EXPECT_EQ(node.hostname(3), "host2");
      pass_round_a_ring(node);
      Bytes data = message_of(70'001, node.rank());
      node.broadcast(data, 1, patience);
      EXPECT_TRUE(same(data, message_of(data.size(), 1)));
      std::vector<Rank> sums(10'000, node.rank());
      node.all_reduce(sums, Reduce::sum, patience);
      EXPECT_EQ(std::ranges::count(sums, 6), std::ssize(sums));
      node.barrier(patience);
    };
    auto other = std::async(std::launch::async, rank, 1);
    rank(0);
    other.get();
    meet();
  }

 private:
  static void pass_round_a_ring(Node& node) {
    constexpr std::size_t size = 9000;
    const Rank before = (node.rank() + 3) % 4;
    auto out = node.pd().allocate(size);
    auto in = node.pd().allocate(size);
    std::memcpy(out.data(), message_of(size, node.rank()).data(), size);
    node.scope(
        [&](MultiScope& scope) {
          scope.receive(before, in);
          scope.send((node.rank() + 1) % 4, out);
        },
        patience);
    EXPECT_TRUE(same(in, message_of(size, before)));
  }
};

TEST_F(Traffic, IsWholeThoughOnePacketInAHundredIsLostAndOthersOvertake) {
  change("tc qdisc add dev roce0 root netem loss 1% delay 1ms reorder 10%",
         "tc qdisc delete dev roce0 root");
  meet();
  const std::uint64_t before = counter("out_of_seq_request");
  const ProtectionDomain pd = open_pd();
  Channel channel = link_up(pd);
  use_every_operation(channel, 20);
  echo_messages(std::move(channel));
  run_job();
  EXPECT_GT(counter("out_of_seq_request"), before) << "the network did not misbehave";
}

TEST_F(Traffic, UsesTheSmallerMtuWhicheverHostHasIt) {
  for (const bool first_is_narrow : {true, false}) {
    const bool is_narrow = is_first == first_is_narrow;
    change(is_narrow ? "ip link set roce0 mtu 1500" : "ip link set roce0 mtu 4200",
           "ip link set roce0 mtu 4200");
    const ProtectionDomain pd = open_pd();
    EXPECT_EQ(pd.context().port().mtu, is_narrow ? Mtu::bytes_1024 : Mtu::bytes_4096);
    for (const auto setup : {verbena::Setup::tcp, verbena::Setup::rdma_cm}) {
      SCOPED_TRACE(setup == verbena::Setup::tcp ? "over TCP" : "over rdma_cm");
      Channel channel = link_up(pd, {}, setup);
      EXPECT_EQ(channel.queue_pair().query().path_mtu, IBV_MTU_1024);
      use_every_operation(channel, 2);
    }
  }
  run_job();
}

void expect_port_event(const AsyncEvents& events, PortEvent::Kind kind) {
  for (const Deadline deadline = patience; const auto event = events.wait(deadline);) {
    const auto* port = std::get_if<PortEvent>(&*event);
    if (port != nullptr && port->kind == kind) return;
  }
  ADD_FAILURE() << "no event said: " << to_string(PortEvent{kind, 1});
}

// It comes after every use of rdma_cm, which on Soft-RoCE does not survive a link going down.
TEST_F(Traffic, IsDiagnosedByTheDoctorWhenItPassesAndWhenItIsBlocked) {
  const auto doctor_says = [&](const std::string& finding) {
    run(std::string(VERBENA_PROGRAM " doctor ") + (is_first ? "--listen" : "--connect") +
        " 198.51.100.1:7472 | tee /run/doctor; grep -q '^" + finding + "' /run/doctor");
    meet();
  };
  doctor_says("ok  *transfer");
  if (is_first) {
    change("ip neighbour replace 192.0.2.2 lladdr 02:00:00:00:00:99 dev roce0",
           "ip neighbour delete 192.0.2.2 dev roce0");
  }
  doctor_says("error  *transfer  *no packet gets through");
}

TEST_F(Traffic, FailsByNameWhileALinkIsDownAndStartsAgainOnceItIsBack) {
  const ProtectionDomain pd = open_pd();
  const AsyncEvents events(pd.context());
  Channel waiting = link_up(pd);
  Channel sending = link_up(pd);
  Node node = join(pd);
  meet();
  if (!is_first) {
    change("ip link set roce0 down", "ip link set roce0 up");
    expect_port_event(events, PortEvent::Kind::down);
    EXPECT_THAT([] { open(); }, ThrowsError(Errc::port_down, "rxe0"));
  }
  meet();

  // The host whose port is down knows better than to blame the other.
  const char* const cause = is_first ? "no acknowledgement" : "rxe0 port 1 is down";
  const auto failure = ThrowsError(Errc::peer_lost, other_address(), cause);
  EXPECT_THAT([&] { waiting.receive({}, time_to_name_the_dead); }, failure);
  EXPECT_THAT([&] { sending.send({}, time_to_name_the_dead); }, failure);
  EXPECT_THAT([&] { node.barrier(time_to_name_the_dead); },
              ThrowsError(Errc::peer_lost, is_first ? "rank 1 (host2)" : "rank 0 (host1)"));
  meet();

  if (!is_first) {
    run("ip link set roce0 up");
    expect_port_event(events, PortEvent::Kind::active);
  }
  Channel fresh = link_up(pd);
  use_every_operation(fresh, 2);
}

/// It comes last, since it leaves one host.
class LastOfAll : public TwoHosts {};

TEST_F(LastOfAll, AHostThatLosesPowerIsNamedByEveryKindOfWait) {
  const ProtectionDomain pd = open_pd();
  Channel waiting = link_up(pd);
  Channel sending = link_up(pd);
  Messenger messenger(link_up(pd));
  Node node = join(pd);
  node.barrier(patience);
  meet();
  if (!is_first) {
    const char* const status = std::getenv("RDMA_VM_STATUS");
    ASSERT_NE(status, nullptr);
    std::ofstream(status) << (::testing::UnitTest::GetInstance()->Failed() ? 1 : 0);
    meet();
    ::reboot(RB_POWER_OFF);  // No process ends, so nothing says goodbye.
    FAIL() << "the host is still on";
  }
  meet();

  const auto start = std::chrono::steady_clock::now();
  const Deadline deadline = time_to_name_the_dead;
  const auto expect_named = [](const std::string& name, std::function<void()> wait) {
    return std::async(std::launch::async, [name, wait = std::move(wait)] {
      EXPECT_THAT(wait, ThrowsError(Errc::peer_lost, name));
    });
  };
  for (const auto& wait : {expect_named("192.0.2.2", [&] { waiting.receive({}, deadline); }),
                           expect_named("192.0.2.2", [&] { sending.send({}, deadline); }),
                           expect_named("192.0.2.2", [&] { (void)messenger.borrow(deadline); }),
                           expect_named("rank 1 (host2)", [&] { node.barrier(deadline); })}) {
    wait.wait();
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << "the dead host was named in " << time.count() << " s\n";
}

}  // namespace
}  // namespace verbena::test
