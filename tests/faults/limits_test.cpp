// A process runs out of something. The error names the limit, and what existed goes on working.

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include <fstream>

#include <verbena/channel/messenger.hpp>

#include "faults/fixture.hpp"
#include "net/stranger.hpp"
#include "support/census.hpp"

/// UndefinedBehaviorSanitizer checks an object's type through a pipe, and reports the object as
/// corrupt if it gets none. So it may pass the limit. Verbena makes no pipes.
extern "C" int pipe(int ends[2]) noexcept {
  const verbena::test::ScopedLimit unlimited(RLIMIT_NOFILE, RLIM_INFINITY);
  return ::pipe2(ends, 0);
}

namespace verbena::test {
namespace {

using ::testing::HasSubstr;

/// Leaves the process this many descriptors to open, until the end of the scope.
class SpareDescriptors {
 public:
  explicit SpareDescriptors(std::size_t count) {
    while (os::UniqueFd taken{::open("/dev/null", O_RDONLY | O_CLOEXEC)}) {
      taken_.push_back(std::move(taken));
    }
    taken_.resize(taken_.size() - count);
  }

 private:
  ScopedLimit limit_{RLIMIT_NOFILE, 100};
  std::vector<os::UniqueFd> taken_;
};

/// Calls `attempt` with no descriptor to spare, then with one, and so on until it succeeds.
void sweep_descriptors(const std::function<void(std::size_t)>& attempt) {
  for (std::size_t spare = 0; spare < 50; ++spare) {
    try {
      attempt(spare);
      EXPECT_GT(spare, 0U);
      return;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("100 descriptors. Raise that with `ulimit -n`"));
    }
  }
  ADD_FAILURE() << "it never succeeded";
}

/// Leaves the process this many bytes of address space.
ScopedLimit spare_address_space(std::size_t bytes) {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return {RLIMIT_AS, pages * static_cast<std::size_t>(::getpagesize()) + bytes};
}

/// Subjects root to `ulimit -l`.
void drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  ASSERT_EQ(::syscall(SYS_capset, &header, none.data()), 0);
}

using Exhaustion = DeviceTest;
VERBENA_ON_DEVICE(Exhaustion);

TEST_P(Exhaustion, OfDescriptorsIsNamedAtEveryStepOfSettingUpAndLeaksNothing) {
  // In a process of its own, which has no part of `shm0` yet.
  ChildProcess([](SideChannel&) {
    const Census before = take_census();
    sweep_descriptors([&](std::size_t spare) {
      EXPECT_EQ(take_census(), before);
      const SpareDescriptors few(spare);
      const auto own = open_device().allocate_pd();
      const Poller poller(own);
      Listener listener(own, any_port, {.secret = job_secret()});
      auto ends = connect_to_own(listener, own);
      expect_working(ends);
    });
  }).join();
}

TEST_P(Exhaustion, OfAListenersDescriptorsIsNamedOnBothSidesAndHarmsNoChannel) {
  Listener listener(pd, any_port, {.secret = job_secret()});
  auto older = connect_to_own(listener, pd);
  sweep_descriptors([&](std::size_t spare) {
    ChildProcess client([&](SideChannel&) {
      const auto own = open_device().allocate_pd();
      const auto visit = [&] {
        connect(own, listener.address(), {.secret = job_secret()}, patience).receive({}, patience);
      };
      try {
        visit();
      } catch (const Error& refusal) {
        EXPECT_THAT(refusal.what(), HasSubstr("ulimit -n"));
        visit();
      }
    });
    try {
      const SpareDescriptors few(spare);
      expect_working(older);
      listener.accept(patience).send({}, patience);
    } catch (const Error&) {
      listener.accept(patience).send({}, patience);
      client.join();
      throw;
    }
  });
}

TEST_P(Exhaustion, OfDescriptorsAfterAHandshakeDoesNotKeepThePeerFromItsOwn) {
  ChildProcess peer([](SideChannel& parent) {
    PreparedChannel prepared(open_device().allocate_pd());
    const ChannelEndpoint theirs = parent.exchange(prepared.endpoint());
    parent.meet();
    std::move(prepared).handshake(theirs).send({}, patience);
  });
  PreparedChannel prepared(pd);
  const ChannelEndpoint theirs = peer.exchange(prepared.endpoint());
  Channel channel = std::move(prepared).handshake(theirs);
  const SpareDescriptors none(0);
  peer.meet();
  EXPECT_EQ(channel.receive({}, patience).bytes, 0U);
}

TEST_P(Exhaustion, OfLockedMemoryIsNamedAndEndsWhenSomeIsFreed) {
  ChildProcess([&](SideChannel&) {
    drop_capabilities();
    const std::string& name = device_name();
    const Imitation pinning{{.pins_memory = true}};
    const auto own = open(name).allocate_pd();
    const ScopedLimit limit(RLIMIT_MEMLOCK, 65'536);
    auto older = channel_pair(own, own);
    auto other = channel_pair(own, own);
    const auto names_the_limit = ThrowsError(errno_code(ENOMEM), "65536 bytes", "ulimit -l");
    EXPECT_THAT([&] { Messenger(std::move(other.first)); }, names_the_limit);

    std::vector<Buffer<std::byte>> pages;
    const auto fill = [&] {
      while (pages.size() < 100) pages.push_back(own.allocate(4096));
    };
    EXPECT_THAT(fill, ThrowsError("ulimit -l"));
    EXPECT_THAT([&] { PreparedChannel{own}; }, ThrowsError("ulimit -l"));
    expect_working(older);
    pages.clear();
    other = channel_pair(own, own);
    expect_working(other);
  }).join();
}

TEST_P(Exhaustion, OfAddressSpaceIsNamedAndAPeersNewMemoryIsStillReached) {
  constexpr std::size_t huge = std::size_t{1} << 27;
  ChildProcess peer([&](SideChannel& parent) {
    const auto own = open_device().allocate_pd();
    const Channel channel = channel_over(parent, own);
    auto memory = own.allocate(on_shm0() ? huge : 1, Remote::write);
    parent.send(memory.remote());
    parent.meet();
    EXPECT_EQ(memory[0], std::byte{5});
  });
  Channel channel = channel_over(peer, pd);
  auto mine = pd.allocate(1);
  mine[0] = std::byte{5};
  const auto theirs = peer.receive<RemoteBytes>();

  const ScopedLimit limit = spare_address_space(32 << 20);
  EXPECT_THAT([&] { pd.allocate(huge); }, ThrowsError(errno_code(ENOMEM), "ulimit -v"));
  channel.write(mine, theirs, patience);
  peer.meet();
}

TEST(ShmExhaustion, OfAddressSpaceForANewPeerIsNamedAndTheHandshakeCanBeRepeated) {
  ChildProcess peer([](SideChannel& parent) {
    const auto pd = open("shm0").allocate_pd();
    channel_over(parent, pd).send({}, patience);
  });
  PreparedChannel prepared(open("shm0").allocate_pd());
  const ChannelEndpoint theirs = peer.exchange(prepared.endpoint());
  {
    const ScopedLimit limit = spare_address_space(32 << 20);
    EXPECT_THAT([&] { return std::move(prepared).handshake(theirs); },
                ThrowsError("peer's process", "ulimit -v"));
  }
  Channel channel = std::move(prepared).handshake(theirs);
  peer.meet();
  EXPECT_EQ(channel.receive({}, patience).bytes, 0U);
}

TEST(ShmExhaustion, OfAddressSpaceForAPeersLaterQueuePairIsNamed) {
  ChildProcess peer([](SideChannel& parent) {
    const auto pd = open("shm0").allocate_pd();
    const Channel first = channel_over(parent, pd);
    // With the first segment of its heap full, its next inbox lies in a new one.
    std::vector<Buffer<std::byte>> filling;
    while (filling.size() < 256) filling.push_back(pd.allocate(256 << 10));
    const PreparedChannel second(pd);
    parent.send(second.endpoint());
    parent.meet();
  });
  const auto pd = open("shm0").allocate_pd();
  const Channel first = channel_over(peer, pd);
  PreparedChannel second(pd);
  const auto theirs = peer.receive<ChannelEndpoint>();
  const ScopedLimit limit = spare_address_space(32 << 20);
  EXPECT_THAT([&] { return std::move(second).handshake(theirs); }, ThrowsError("ulimit -v"));
  peer.meet();
}

TEST(ShmExhaustion, OfQueuePairsIsNamedOnBothSidesAndEndsWhenOneIsFreed) {
  const Imitation devices{{.name = "nic0", .max_queue_pairs = 2}, {.name = "nic1"}};
  const auto server = open("nic0").allocate_pd();
  const auto client = open("nic1").allocate_pd();
  Listener listener(server, any_port, {.secret = job_secret()});
  auto first = connect_to_own(listener, client);
  auto second = connect_to_own(listener, client);

  Connector third(client, listener.address(), {.secret = job_secret()});
  const auto serve = [&] {
    while (!third.try_finish() && !listener.try_accept()) std::this_thread::yield();
  };
  EXPECT_THAT(serve, ThrowsError(errno_code(ENOMEM), "nic0", "limit of 2 queue pairs"));
  EXPECT_THAT([&] { third.finish(patience); }, ThrowsError("limit of 2 queue pairs"));
  expect_working(first);
  second = {};
  second = connect_to_own(listener, client);
  expect_working(second);
}

}  // namespace
}  // namespace verbena::test
