// The code that docs/ shows, between `// [name]` and `// [end]`, with what it needs around it.
// After a change, run `scripts/snippets --write`.

#include <future>
#include <numeric>
#include <span>
#include <string_view>
#include <vector>

#include <verbena/net/acceptor.hpp>
#include <verbena/net/dialer.hpp>
#include <verbena/verbena.hpp>

#include "channel/fixture.hpp"
#include "group/job.hpp"
#include "verbs/loopback.hpp"

namespace vb = verbena;

// [codec]
struct Catalog {
  std::string name;
  vb::RemoteSpan<double> prices;
};

template <>
struct vb::Codec<Catalog> {
  static void encode(ByteWriter& out, const Catalog& c) { out.put(c.name).put(c.prices); }
  static Catalog decode(ByteReader& in) {
    return {in.get<std::string>(), in.get<RemoteSpan<double>>()};
  }
};
// [end]

namespace verbena::test {
namespace {

struct Row {
  std::uint64_t key;
  double value;
};

auto in_background(auto peer) { return std::async(std::launch::async, std::move(peer)); }

class Manual : public JobTest {
 protected:
  /// For a queue pair that is its own peer.
  static Bytes swap_with_peer(Bytes mine) { return mine; }
  static void meet_peer() {}

  ScopedVariable secret{"VERBENA_SECRET", "the secret of the manual's tests"};
};
VERBENA_ON_DEVICE(Manual);

TEST_P(Manual, OwnedCallerAndRemoteMemoryWorkTogether) {
  ChildProcess server([](SideChannel& parent) {
    auto pd = vb::open().allocate_pd();
    auto table = pd.allocate<Row>(10, vb::Remote::read);
    auto floats = pd.allocate<float>(256);
    table[7].value = 2.5;
    vb::Listener listener(pd, "127.0.0.1:0");
    parent.send(std::pair(to_string(listener.address()), table.remote()));
    auto channel = listener.accept(patience);
    channel.receive(floats);
    channel.send(floats.slice(250, 3));
    parent.meet();
  });
  const auto [address, their_table] = server.receive<std::pair<std::string, RemoteSpan<Row>>>();

  auto pd = vb::open().allocate_pd();
  auto channel = vb::connect(pd, address);
  auto grads = pd.allocate<float>(1 << 20);
  std::vector<float> v(4);
  auto mine = pd.register_memory(std::span{v});
  auto row = pd.allocate<double>(1);
  grads[251] = 7;

  channel.send(grads.slice(0, 256));
  channel.scope([&, &their_table = their_table](vb::Scope& s) {
    auto reply = s.receive(mine);
    s.read(row, their_table[7].field(&Row::value));
    EXPECT_EQ(reply.wait().bytes, 3 * sizeof(float));
  });
  EXPECT_THAT(v, testing::ElementsAre(0, 7, 0, 0));
  EXPECT_EQ(row[0], 2.5);
  server.meet();
}

TEST(ManualDevices, APortIsChosenByNameOrByWhatItOffers) {
  const Imitation devices{{.name = "mlx5_0"},
                          {.name = "mlx5_1", .link_layer = IBV_LINK_LAYER_ETHERNET}};
  // [open]
  vb::Context best = vb::open();  // The fastest active port that has an address.
  vb::Context named = vb::open("mlx5_0:1");
  vb::Context roce = vb::open({.name = "mlx5_*", .link_layer = vb::LinkLayer::ethernet});
  auto all_fast_ones = vb::find_ports({.min_gigabits_per_second = 100});  // Best first.
  // [end]
  EXPECT_TRUE(best.port().is_active());
  EXPECT_EQ(named.name(), "mlx5_0 port 1");
  EXPECT_EQ(roce.name(), "mlx5_1 port 1");
  EXPECT_GE(all_fast_ones.size(), 2);
}

TEST_P(Manual, AQueuePairCarriesAMessage) {
  // [queue-pair]
  auto pd = vb::open().allocate_pd();
  auto cq = pd.context().create_cq(256);
  auto prepared = pd.create_qp(cq);

  vb::Bytes theirs = swap_with_peer(vb::serialize(prepared.endpoint()));
  auto qp = std::move(prepared).handshake(vb::deserialize<vb::Endpoint>(theirs));

  auto outbox = pd.allocate<float>(1024);
  auto inbox = pd.allocate<float>(1024);
  outbox[0] = 2.5;
  vb::ReceiveRequest<>().receive(inbox).id(1).post_on(qp).check();
  meet_peer();  // It has made its handshake too.
  vb::RcRequest<>().send(outbox).id(2).post_on(qp).check();

  for (int left = 2; left > 0; --left) {
    const vb::Completion done = cq.wait_one(30s);
    if (!done.ok()) throw qp.error(done, {.operation = done.id() == 1 ? "receive" : "send"});
  }
  // [end]
  EXPECT_EQ(inbox[0], 2.5);
}

TEST_P(Manual, AWindowLendsPartOfATable) {
  VERBENA_NEEDS(type2_windows);
  const auto [owner, client] = loopback(pd);
  const RcQueuePair& qp = owner.qp;
  auto row = pd.allocate<Row>(1);
  row[0].key = 5;
  // [window]
  auto table = pd.allocate<Row>(1000, {.windows = true});
  auto window = pd.allocate_window(vb::WindowType::type2);
  vb::RemoteSpan<Row> lease = window.bind(qp, table.slice(0, 10), vb::Remote::write);
  // [end]
  ASSERT_TRUE(owner.next().ok());
  EXPECT_EQ(client.run(RcRequest<>().write(row, lease[9])), Status::success);
  EXPECT_EQ(table[9].key, 5);
  // [window]
  window.invalidate(qp);  // Later. This and `bind` each post a request.
  // [end]
  ASSERT_TRUE(owner.next().ok());
  EXPECT_EQ(client.run(RcRequest<>().write(row, lease[9])), Status::remote_access);
}

TEST_P(Manual, AMaskedAtomicAddsToEachField) {
  auto ends = channel_pair(pd, pd);
  Channel& channel = ends.first;
  auto memory = pd.allocate<std::uint64_t>(1, Remote::atomic);
  memory[0] = 0x01ff;
  const auto word = memory.remote();
  // [masked]
  const vb::MaskedFetchAdd<> add_to_two_bytes{.addend = 0x0101, .boundaries = 0x8080};
  const std::uint64_t old = vb::masked_atomic(add_to_two_bytes, [&](auto expected, auto desired) {
    return channel.compare_swap(word, expected, desired);
  });
  // [end]
  EXPECT_EQ(old, 0x01ff);
  EXPECT_EQ(memory[0], 0x0200);
}

TEST(ManualFormats, ACodecCarriesATypeOfTheUsers) {
  const auto copy = deserialize<Catalog>(serialize(Catalog{"fruit", {0x1000, 3, 9}}));
  EXPECT_EQ(copy.name, "fruit");
  EXPECT_EQ(copy.prices, RemoteSpan<double>(0x1000, 3, 9));
}

TEST_P(Manual, ALinkCarriesEndpoints) {
  net::Acceptor acceptor("127.0.0.1:0", {.purpose = "my protocol 1"});
  const Address address = acceptor.address();
  auto peer = in_background([&] {
    net::Link link = acceptor.accept(patience);
    link.send(link.receive(patience));
  });
  const auto cq = context.create_cq(16);
  const auto prepared = pd.create_qp(cq);
  // [link]
  vb::net::Link link = vb::net::dial(address, {.purpose = "my protocol 1"}, 30s);
  link.send(vb::serialize(prepared.endpoint()));
  const auto theirs = vb::deserialize<vb::Endpoint>(link.receive(30s));
  // [end]
  EXPECT_EQ(theirs, prepared.endpoint());
  peer.get();
}

TEST_P(Manual, AChannelAsksAndIsAnswered) {
  Listener listener(pd, "127.0.0.1:0");
  const Address address = listener.address();
  auto peer = in_background([&] {
    auto channel = listener.accept(patience);
    auto words = pd.allocate<std::uint64_t>(8);
    channel.receive(words, patience);
    channel.send(words.slice(0, 2), patience);
  });
  // [channel]
  auto pd = vb::open().allocate_pd();
  auto channel = vb::connect(pd, address);  // There: vb::Listener(pd, address).accept()

  auto words = pd.allocate<std::uint64_t>(512);
  channel.send(words.slice(0, 8));
  vb::Received reply = channel.receive(words, 30s);
  channel.close();
  // [end]
  EXPECT_EQ(reply.bytes, 16);
  peer.get();
}

TEST_P(Manual, ScopesStreamIntoAWindowOfReceives) {
  constexpr std::size_t total = 150;
  auto ends = channel_pair(pd, pd);
  auto rows = pd.allocate<Row>(total);
  for (std::size_t i = 0; i < total; ++i) rows[i].key = i;
  auto sender = in_background([&] {
    Channel& channel = ends.first;
    // [stream]
    const auto send_all = [&](vb::Scope& scope) {
      for (std::size_t i = 0; i < rows.size(); ++i) scope.send(rows.slice(i, 1));
    };
    channel.scope(send_all, 30s);  // The deadline bounds every wait inside.
    // [end]
  });

  Channel& channel = ends.second;
  std::size_t in_order = 0;
  const auto use = [&](const Row& row, std::size_t bytes) {
    if (row.key == in_order && bytes == sizeof row) ++in_order;
  };
  // [receive-window]
  auto slots = pd.allocate<Row>(64);
  channel.scope([&](vb::Scope& scope) {
    for (std::size_t i = 0; i < 64; ++i) scope.receive(slots.slice(i, 1));
    for (std::size_t i = 0; i < total; ++i) {
      const vb::Received next = scope.next_received();
      use(slots[i % 64], next.bytes);
      if (i + 64 < total) scope.receive(slots.slice(i % 64, 1));
    }
  });
  // [end]
  sender.get();
  EXPECT_EQ(in_order, total);
}

TEST_P(Manual, AChannelConnectsInTwoSteps) {
  // [two-steps]
  vb::PreparedChannel prepared(pd);
  vb::Bytes theirs = swap_with_peer(vb::serialize(prepared.endpoint()));
  auto channel = std::move(prepared).handshake(vb::deserialize<vb::ChannelEndpoint>(theirs));
  meet_peer();                  // It has made its handshake too.
  channel.assume_peer_ready();  // Otherwise probes start with the first request that succeeds.
  // [end]
  auto arrival = channel.post_receive();
  channel.send({}, {.immediate = 7}, patience);
  EXPECT_EQ(arrival.wait(patience).immediate, 7);
}

TEST_P(Manual, AMessengerSendsAndBorrows) {
  Listener listener(pd, "127.0.0.1:0");
  const Address address = listener.address();
  auto echo = in_background([&] {
    Messenger client(listener.accept(patience));
    while (const auto message = client.receive_bytes(patience)) client.send(*message);
    client.shutdown();
  });
  const std::vector<float> floats(100);
  std::vector<std::size_t> sizes;
  const auto use = [&](std::span<const std::byte> message) { sizes.push_back(message.size()); };
  // [messenger]
  vb::Messenger peer(vb::connect(pd, address));  // There: vb::Messenger(listener.accept())

  peer.send(std::string_view("hello"));
  peer.send(floats);  // Any contiguous range of plain values.
  peer.shutdown();

  while (const auto message = peer.borrow()) use(*message);  // Empty at the end of the stream.
  // [end]
  echo.get();
  EXPECT_THAT(sizes, ElementsAre(5, 400));
}

TEST_P(Manual, MessengersBatchAndExchange) {
  const auto talk = [](Channel channel) {
    Messenger peer(std::move(channel));
    const std::vector<Row> rows{{1, 0}, {2, 0}};
    // [batch]
    peer.batch([&] {
      for (const Row& row : rows) peer.send(std::span(&row, 1));
    });
    // [end]
    for (const Row& expected : rows) {
      std::array<Row, 1> row{};
      EXPECT_EQ(peer.receive(row, patience), sizeof row);
      EXPECT_EQ(row[0].key, expected.key);
    }

    const std::vector<char> outgoing(3 * peer.ring_bytes(), 'x');
    std::vector<char> incoming(outgoing.size());
    // [exchange]
    vb::PendingReceive theirs = peer.start_receive(incoming);
    peer.send(outgoing);
    const std::optional<std::size_t> bytes = theirs.wait();
    // [end]
    EXPECT_EQ(bytes, outgoing.size());
    EXPECT_TRUE(incoming == outgoing);
    peer.shutdown(patience);
    EXPECT_FALSE(peer.borrow(patience));
  };
  auto ends = channel_pair(pd, pd);
  auto other = in_background([&] { talk(std::move(ends.second)); });
  talk(std::move(ends.first));
  other.get();
}

TEST_P(Manual, RanksShareMeetAndGoOnWithoutOneThatDied) {
  run_ranks(3, [](const JoinOptions& options) {
    // [node]
    auto node = vb::Node::join(options);  // Under a launcher, no options are needed.
    auto table = node.pd().allocate<Row>(1000, vb::Remote::read);
    table[7].value = 2.5;
    auto tables = node.share(table.remote());  // Every rank's, tagged with its owner.

    auto row = node.pd().allocate<Row>(1);
    node.read(row, tables[2][7]);  // Row 7 of rank 2.
    const double total = node.all_reduce(row[0].value);
    // [end]
    EXPECT_EQ(total, 7.5);

    if (node.rank() != 1) {
      const auto do_other_work = [] { std::this_thread::yield(); };
      // [barrier]
      auto barrier = node.make_barrier({0, 2}, vb::BarrierAlgorithm::binary_tree);
      barrier.arrive_and_wait(30s);

      barrier.arrive(30s);  // Or split in two.
      while (!barrier.test()) do_other_work();
      // [end]
    }
    node.barrier(patience);
    if (node.rank() == 1) vanish();

    std::vector<float> gradients(100);
    // [survive]
    try {
      node.all_reduce(gradients, vb::Reduce::sum, 30s);
    } catch (const vb::Error& error) {
      std::vector<vb::Rank> survivors;
      for (vb::Rank rank = 0; rank < node.size(); ++rank) {
        if (rank != error.rank()) survivors.push_back(rank);
      }
      node = node.subgroup(survivors, 30s);  // Numbered from 0, in the same order.
    }
    // [end]
    EXPECT_EQ(node.all_reduce(1), 2);
  });
}

}  // namespace
}  // namespace verbena::test
