// Verbena's own API with the preload in its process.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>

#include <verbena/channel/connect.hpp>
#include <verbena/channel/listener.hpp>

#include "support/child_process.hpp"
#include "support/device.hpp"
#include "support/errors.hpp"

namespace verbena::test {
namespace {

TEST(PreloadedVerbena, SetsUpAChannelOnShm0ThroughRdmaCm) {
  const ScopedVariable secret("VERBENA_SECRET", "tiger");
  const auto pd = open("shm0").allocate_pd();
  Listener listener(pd, {"127.0.0.1", 0}, {.setup = verbena::Setup::rdma_cm});
  auto table = pd.allocate<std::uint64_t>(1, Remote::all);
  table[0] = 40;

  ChildProcess client([&](SideChannel& parent) {
    const auto own_pd = open("shm0").allocate_pd();
    Channel channel =
        connect(own_pd, listener.address(), {.setup = verbena::Setup::rdma_cm}, patience);
    EXPECT_EQ(channel.fetch_add(parent.receive<RemoteSpan<std::uint64_t>>(), 2), 40U);
    channel.send({}, {.immediate = 7});
    channel.close();
  });
  client.send(table.remote());
  Channel channel = listener.accept(patience);
  EXPECT_EQ(channel.receive({}, patience).immediate, 7U);
  EXPECT_EQ(table[0], 42U);
  EXPECT_THAT([&] { channel.receive({}, patience); }, ThrowsError(Errc::peer_closed, "127.0.0.1"));
}

}  // namespace
}  // namespace verbena::test
