#include <sys/mman.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include <verbena/channel/listener.hpp>
#include <verbena/channel/poller.hpp>

#include "channel/messenger/fixture.hpp"
#include "support/census.hpp"
#include "support/eventually.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

class MessengerPeers : public DeviceTest {
 protected:
  static Messenger messenger_over(SideChannel& side, const ChannelOptions& options = {}) {
    return Messenger(channel_over(side, open_device().allocate_pd(), options));
  }

  /// Runs the same body here and in a child.
  static void on_both_sides(const std::function<void(Messenger&, bool is_child)>& body) {
    const auto run = [&](SideChannel& side, bool is_child) {
      Messenger messenger = messenger_over(side);
      body(messenger, is_child);
      messenger.shutdown(patience);
      EXPECT_EQ(messenger.borrow(patience), std::nullopt);
    };
    ChildProcess child([&](SideChannel& parent) { run(parent, true); });
    run(child, false);
  }
};
VERBENA_ON_DEVICE(MessengerPeers);

TEST_P(MessengerPeers, AnIdleConnectionTakesAtMost256KiB) {
  if (!on_shm0()) GTEST_SKIP() << "another device's driver sizes the queues as it likes";
  constexpr std::size_t count = 50;
  const auto open_all = [](SideChannel& side) {
    const auto own_pd = open_device().allocate_pd();
    std::vector<Messenger> all;
    for (std::size_t i = 0; i < count; ++i) {
      all.emplace_back(channel_over(side, own_pd)).send(message_of(1000, i), patience);
      EXPECT_TRUE(same(required(all.back().receive_bytes(patience)), message_of(1000, i)));
    }
    return all;
  };
  ChildProcess child([&](SideChannel& parent) {
    const auto all = open_all(parent);
    parent.meet();
  });
  [[maybe_unused]] const std::size_t before = resident_bytes();
  const auto all = open_all(child);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They have memory of theirs.
  const std::size_t bytes_each = (resident_bytes() - before) / count;
  std::cout << "resident bytes for each messenger: " << bytes_each << '\n' << std::flush;
  EXPECT_LE(bytes_each, 256U << 10);
#endif
  child.meet();
}

// Both sides' shares are added up, since each maps the other's receiving area.
TEST_P(MessengerPeers, SoDoesOneThatHasCarriedMuch) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer has memory of its own";
#endif
  if (!on_shm0()) GTEST_SKIP() << "another device's driver sizes the queues as it likes";
  constexpr std::size_t count = 20;
  const auto bytes_for_all = [](SideChannel& side) {
    const auto own_pd = open_device().allocate_pd();
    std::vector<Messenger> all;
    Bytes message(Messenger(channel_over(side, own_pd)).ring_bytes());
    const auto add_one = [&] {
      Messenger& messenger = all.emplace_back(channel_over(side, own_pd));
      for (std::size_t round = 0; round < 600; ++round) {
        const auto small = std::span(message).first(round % 2 == 0 ? 8 : 1000);
        messenger.batch([&] { messenger.send(small, patience); });
        EXPECT_EQ(messenger.receive(message, patience), small.size());
        messenger.send(std::span(message).first(round * 109), patience);
        EXPECT_EQ(messenger.receive(message, patience), round * 109);
      }
      messenger.start_send(message).wait(patience);
      EXPECT_EQ(messenger.receive(message, patience), message.size());
      std::ranges::fill(messenger.reserve(message.size(), patience), std::byte{1});
      messenger.commit(message.size());
      EXPECT_EQ(messenger.receive(message, patience), message.size());
      // As many as the peer gives credit for, all of which wait there to be borrowed.
      std::size_t burst = 0;
      while (messenger.try_send(std::span(message).first(8))) ++burst;
      for (std::size_t left = side.exchange(burst); left != 0; --left) {
        EXPECT_EQ(required(messenger.borrow(patience)).size(), 8U);
      }
      messenger.release();
      side.meet();
    };
    add_one();
    const std::size_t before = proportional_bytes();
    side.meet();
    for (std::size_t i = 0; i < count; ++i) add_one();
    const std::size_t bytes = proportional_bytes() - before;
    return bytes + side.exchange(bytes);
  };
  ChildProcess child([&](SideChannel& parent) { bytes_for_all(parent); });
  const std::size_t bytes_each = bytes_for_all(child) / (2 * count);
  std::cout << "bytes for each well-used messenger: " << bytes_each << '\n' << std::flush;
  EXPECT_GE(bytes_each, 2 * MessengerOptions().ring_bytes);
  EXPECT_LE(bytes_each, 256U << 10);
}

/// A long range in little memory: the same few pages, mapped again and again.
class Mirrors {
 public:
  /// No multiple of a ring or a piece, so a piece that is lost or repeated shifts the contents.
  static constexpr std::size_t period = std::size_t{1021} * 4096;

  explicit Mirrors(std::size_t bytes) : bytes_(bytes) {
    const os::UniqueFd file(::memfd_create("mirrors", MFD_CLOEXEC));
    EXPECT_EQ(::ftruncate(file.get(), period), 0);
    start_ = static_cast<std::byte*>(
        ::mmap(nullptr, bytes + period, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (std::size_t offset = 0; offset < bytes; offset += period) {
      EXPECT_NE(::mmap(start_ + offset, period, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_FIXED | MAP_POPULATE, file.get(), 0),
                MAP_FAILED);
    }
  }
  Mirrors(const Mirrors&) = delete;
  Mirrors& operator=(const Mirrors&) = delete;
  ~Mirrors() { ::munmap(start_, bytes_ + period); }

  std::span<std::byte> all() const { return {start_, bytes_}; }
  std::span<std::byte> pages() const { return {start_, period}; }

 private:
  std::size_t bytes_;
  std::byte* start_;
};

TEST_P(MessengerPeers, BothSidesSendAGibibyteAtOnceWithoutDeadlock) {
  const std::size_t size = on_shm0() ? 1U << 30 : 5U << 20;  // An emulated NIC would take minutes.
  on_both_sides([&](Messenger& messenger, bool is_child) {
    const Mirrors outgoing(size);
    const Mirrors incoming(size);
    std::memcpy(outgoing.pages().data(), message_of(Mirrors::period, is_child).data(),
                Mirrors::period);
    bool is_sent = false;
    bool is_received = false;
    while (true) {
      const std::uint64_t seen = messenger.progress();
      is_sent = is_sent || messenger.try_send(outgoing.all());
      is_received = is_received || messenger.try_receive(incoming.all()).size == size;
      if (is_sent && is_received) break;
      ASSERT_TRUE(
          messenger.reactor().wait_until([&] { return messenger.progress() != seen; }, patience));
    }
    EXPECT_TRUE(same(incoming.pages(), message_of(Mirrors::period, !is_child)));
  });
}

TEST_P(MessengerPeers, AStartedReceiveAdvancesWhileASendBlocksAndTheOtherWayRound) {
  on_both_sides([](Messenger& messenger, bool is_child) {
    const Bytes outgoing = message_of(500'001, is_child);
    const Bytes expected = message_of(outgoing.size(), !is_child);
    Bytes incoming(outgoing.size());
    PendingReceive receive = messenger.start_receive(incoming);
    messenger.send(outgoing, patience);
    EXPECT_EQ(receive.wait(patience), incoming.size());
    EXPECT_TRUE(same(incoming, expected));

    PendingSend send = messenger.start_send(outgoing);
    EXPECT_TRUE(same(required(messenger.borrow(patience)), expected));
    send.wait(patience);
  });
}

TEST_P(MessengerPeers, ALongStreamOfSmallMessagesKeepsItsOrder) {
  const std::uint64_t count = on_shm0() ? 100'000 : 2'000;
  on_both_sides([&](Messenger& messenger, bool is_child) {
    std::array<std::uint64_t, 1> word{};
    for (std::uint64_t i = 0; i < count; ++i) {
      if (is_child) {
        messenger.send(std::array{i}, patience);
      } else {
        ASSERT_EQ(messenger.receive(word, patience), sizeof word);
        ASSERT_EQ(word[0], i);
      }
    }
  });
}

TEST_P(MessengerPeers, WhatPrecedesAShutdownIsThereAfterTheSenderHasExited) {
  ChildProcess child([](SideChannel& parent) {
    Messenger messenger = messenger_over(parent);
    for (std::uint64_t i = 0; i < 100; ++i) messenger.send(message_of(i * i / 8, i), patience);
    messenger.shutdown(patience);
  });
  Messenger messenger = messenger_over(child);
  child.join();
  for (std::uint64_t i = 0; i < 100; ++i) {
    ASSERT_TRUE(same(required(messenger.borrow(patience)), message_of(i * i / 8, i))) << i;
  }
  EXPECT_EQ(messenger.borrow(patience), std::nullopt);
}

TEST_P(MessengerPeers, AKilledReceiverFailsTheSendThatWaitsForIt) {
  ChildProcess child([](SideChannel& parent) {
    const Messenger messenger = messenger_over(parent);
    parent.meet();
    parent.meet();
  });
  Messenger messenger = messenger_over(child, {.peer = "victim"});
  const Bytes message = message_of(1 << 20);
  child.meet();
  PendingSend send = messenger.start_send(message);
  EXPECT_FALSE(send.wait_for(20ms));
  child.kill();
  EXPECT_THAT([&] { send.wait(patience); }, ThrowsError(Errc::peer_lost, "victim"));
}

bool all_threads_sleep(pid_t process) {
  const std::filesystem::directory_iterator threads("/proc/" + std::to_string(process) + "/task");
  return std::ranges::all_of(threads, [](const std::filesystem::directory_entry& thread) {
    std::string status;
    std::getline(std::ifstream(thread.path() / "stat"), status);
    return status.contains(") S ");
  });
}

TEST_P(MessengerPeers, AReceiverThatWaitsLeavesTheProcessorAndWakesForAMessage) {
  ChildProcess child([](SideChannel& parent) {
    Messenger messenger = messenger_over(parent);
    messenger.send({}, patience);
    EXPECT_TRUE(same(required(messenger.borrow()), message_of(100, 0)));
  });
  Messenger messenger = messenger_over(child);
  EXPECT_TRUE(messenger.try_borrow(patience).has_message());
  EXPECT_TRUE(eventually([&] { return all_threads_sleep(child.pid()); }));
  messenger.send(message_of(100, 0), patience);
  child.join();
}

TEST_P(MessengerPeers, AFrozenPeerCostsOnlyTimeouts) {
  const ChannelOptions deep{.send_depth = 2048, .receive_depth = 2048};
  ChildProcess child([&](SideChannel& parent) {
    Messenger messenger = messenger_over(parent, deep);
    messenger.send({}, patience);
    std::uint64_t count = 0;
    while (const auto message = messenger.borrow(patience)) {
      EXPECT_TRUE(same(*message, message_of(100, count++)));
    }
    parent.send(count);
  });
  Messenger messenger = messenger_over(child, deep);
  EXPECT_TRUE(messenger.try_borrow(patience).has_message());
  child.stop();
  std::uint64_t count = 0;
  while (messenger.try_send(message_of(100, count), 20ms)) ++count;
  child.resume();
  messenger.send(message_of(100, count++), patience);
  messenger.shutdown(patience);
  EXPECT_EQ(child.receive<std::uint64_t>(), count);
}

// On shm0, two regions over one allocation make writes queue up behind what the peer has not taken.
TEST_P(MessengerPeers, SoDoesOneThatMustCopyWhatItIsSent) {
  constexpr std::array<std::size_t, 4> sizes{100, 5000, 20'000, 40'000};
  ChildProcess child([&](SideChannel& parent) {
    const auto own_pd = open_device().allocate_pd();
    const auto memory = own_pd.allocate(64);
    const auto alias = own_pd.register_memory(std::span(memory.data(), memory.size()));
    Messenger messenger(channel_over(parent, own_pd));
    messenger.send({}, patience);
    for (const std::size_t size : sizes) {
      EXPECT_TRUE(same(required(messenger.borrow(patience)), message_of(size)));
    }
    EXPECT_EQ(messenger.borrow(patience), std::nullopt);
  });
  Messenger messenger = messenger_over(child);
  EXPECT_TRUE(messenger.try_borrow(patience).has_message());
  child.stop();
  for (const std::size_t size : sizes) messenger.send(message_of(size), patience);
  child.resume();
  messenger.shutdown(patience);
}

TEST_P(MessengerPeers, ARestartedPeerReconnectsAndNothingStaleIsDelivered) {
  const Secret secret = Secret::from_text("a secret of this test");
  const auto client = [&](std::uint64_t life) {
    return ChildProcess([&, life](SideChannel& parent) {
      const Address address("127.0.0.1", parent.receive<std::uint16_t>());
      Messenger messenger(
          connect(open_device().allocate_pd(), address, {.secret = secret}, patience));
      messenger.send(message_of(8, life), patience);
      messenger.send(message_of(5000, life), patience);
      EXPECT_TRUE(same(required(messenger.borrow(patience)), message_of(8, life)));
      const Bytes last = message_of(1 << 20, life);
      PendingSend send = messenger.start_send(last);
      parent.meet();
      if (life == 0) parent.meet();  // It is killed here, in the middle of a message.
      send.wait(patience);
      messenger.shutdown(patience);
    });
  };
  ChildProcess first = client(0);
  ChildProcess second = client(1);
  Listener listener(pd, {"127.0.0.1", 0}, {.secret = secret});

  first.send(listener.address().port);
  Messenger old(listener.accept(patience));
  old.send(message_of(8, 0), patience);
  old.send(message_of(100), patience);  // The first life never takes this one.
  first.meet();
  first.kill();

  second.send(listener.address().port);
  Messenger fresh(listener.accept(patience));
  fresh.send(message_of(8, 1), patience);
  second.meet();
  for (const std::size_t size : {8U, 5000U, 1U << 20}) {
    EXPECT_TRUE(same(required(fresh.borrow(patience)), message_of(size, 1))) << size;
  }
  EXPECT_EQ(fresh.borrow(patience), std::nullopt);

  for (const std::size_t size : {8U, 5000U}) {
    EXPECT_TRUE(same(required(old.borrow(patience)), message_of(size, 0))) << size;
  }
  EXPECT_THAT([&] { return old.borrow(patience); }, ThrowsError(Errc::peer_lost));
}

TEST_P(MessengerPeers, OnePollerServesManyAndOutlivesACrash) {
  constexpr std::size_t clients = 3;
  std::vector<ChildProcess> children;
  children.reserve(clients);
  for (std::size_t i = 0; i < clients; ++i) {
    children.emplace_back([i](SideChannel& parent) {
      Messenger messenger = messenger_over(parent);
      for (const std::size_t size : {8U, 0U, 3000U, 60'000U}) {
        messenger.send(message_of(size, i), patience);
        EXPECT_TRUE(same(required(messenger.borrow(patience)), message_of(size, i)));
      }
      i == 0 ? messenger.abort() : messenger.shutdown(patience);
    });
  }
  Poller poller(pd);
  std::vector<Messenger> messengers;
  messengers.reserve(clients);
  for (ChildProcess& child : children) {
    messengers.emplace_back(
        channel_over(child, pd, {.poller = poller, .token = messengers.size()}));
  }

  std::vector<std::string> endings(clients);
  for (std::size_t open = clients; open != 0;) {
    const std::uint64_t token = required(poller.wait(patience)).token;
    Messenger& messenger = messengers[token];
    try {
      Receipt receipt;
      while ((receipt = messenger.try_borrow()).has_message()) {
        messenger.send(receipt.bytes(), patience);
      }
      if (receipt.status == Receipt::Status::not_yet) continue;
      endings[token] = "end of stream";
    } catch (const Error& error) {
      endings[token] = error.code() == Errc::peer_lost ? "lost" : error.what();
    }
    messenger = {};
    --open;
  }
  EXPECT_THAT(endings, testing::ElementsAre("lost", "end of stream", "end of stream"));
}

}  // namespace
}  // namespace verbena::test
