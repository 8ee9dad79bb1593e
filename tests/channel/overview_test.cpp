// The core of the API in one piece, through the umbrella header and with every default.

#include <span>
#include <vector>

#include <verbena/verbena.hpp>

#include "channel/fixture.hpp"

namespace vb = verbena;

namespace verbena::test {
namespace {

struct Row {
  std::uint64_t key;
  double value;
};

class Overview : public DeviceTest {};
VERBENA_ON_DEVICE(Overview);

TEST_P(Overview, OwnedCallerAndRemoteMemoryWorkTogether) {
  const ScopedVariable secret("VERBENA_SECRET", "the secret of the overview test");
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

}  // namespace
}  // namespace verbena::test
