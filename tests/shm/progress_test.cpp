// Requests get done, in order, whatever the two programs are doing meanwhile.

#include <algorithm>
#include <atomic>
#include <deque>
#include <random>
#include <thread>

#include <verbena/verbs/shared_receive_queue.hpp>

#include "shm/memory_kinds.hpp"

namespace verbena::test {
namespace {

class ShmProgress : public testing::TestWithParam<Kind> {
 protected:
  ProtectionDomain pd = open_shm0();
};
INSTANTIATE_TEST_SUITE_P(, ShmProgress, testing::Values(Kind::owned, Kind::caller),
                         [](const auto& kind) {
                           return kind.param == Kind::owned ? "owned" : "caller";
                         });

/// Echoes enough messages back and forth that both queue pairs become hot.
void warm_up(const End<>& end, bool goes_first) {
  for (int round = 0; round < 200; ++round) {
    end.receive({});
    if (!goes_first) {
      ASSERT_TRUE(end.next().ok());
    }
    ASSERT_EQ(end.run(RcRequest<>()), Status::success);
    if (goes_first) {
      ASSERT_TRUE(end.next().ok());
    }
  }
}

TEST_P(ShmProgress, OneSidedRequestsCompleteAfterTheTargetHasStoppedPolling) {
  constexpr std::size_t count = 200'000;
  ChildProcess target([](SideChannel& parent) {
    const auto own = open_shm0();
    Words memory(own, GetParam(), count, Remote::all);
    const auto end = connect_across(parent, own);
    parent.send(memory.region.remote());
    warm_up(end, false);
    parent.meet();
    EXPECT_EQ(memory.region[0], 12U);
    EXPECT_TRUE(counts_from(memory.region.slice(1), 8));
  });
  const auto end = connect_across(target, pd);
  const auto theirs = target.receive<RemoteWords>();
  warm_up(end, true);

  Words out(pd, GetParam(), count);
  Words back(pd, GetParam(), count);
  count_from(out.region, 7);
  ASSERT_EQ(end.run(RcRequest<>().write(out.region, theirs)), Status::success);
  ASSERT_EQ(end.run(RcRequest<>().read(back.region, theirs)), Status::success);
  EXPECT_TRUE(counts_from(back.region, 7));
  ASSERT_EQ(end.run(RcRequest<>().fetch_add(back.region.slice(1, 1), theirs, 5)), Status::success);
  EXPECT_EQ(back.region[1], 7U);
  target.meet();
}

TEST_P(ShmProgress, BurstsOfOneSidedRequestsActInOrder) {
  constexpr std::size_t words = 600;
  constexpr std::size_t longest_burst = 24;
  const QueuePairOptions options{.send_sges = 3};
  const auto [near, far] = loopback(pd, pd, options, options);
  Words target(pd, GetParam(), words, Remote::all);
  Words local(pd, GetParam(), longest_burst * words);
  std::vector<std::uint64_t> model(words);
  std::ranges::fill(target.region, 0);
  std::mt19937_64 random(5);

  for (int round = 0; round < 300; ++round) {
    std::ranges::generate(local.region, std::ref(random));
    std::vector<std::uint64_t> expected(local.region.begin(), local.region.end());
    const std::size_t burst = 1 + random() % longest_burst;
    for (std::size_t i = 0; i < burst; ++i) {
      const std::size_t kind = random() % 3;
      const std::size_t count = kind == 2 ? 1 : 1 + random() % (random() % 2 == 0 ? 3 : words);
      const std::size_t place = random() % (words - count + 1);
      const auto mine = local.region.slice(i * words, count);
      const auto theirs = target.region.remote().slice(place, count);
      const std::size_t cut = random() % (count + 1);
      const std::array parts{mine.slice(0, cut).bytes(), mine.slice(cut).bytes()};
      const MutableSlices list = random() % 2 == 0 ? MutableSlices(parts) : MutableSlices(mine);
      RcRequest<3> request;
      if (kind == 0) {
        request.write(list, theirs);
        std::ranges::copy(mine, &model[place]);
      } else if (kind == 1) {
        request.read(list, theirs);
        std::copy_n(&model[place], count, &expected[i * words]);
      } else {
        request.fetch_add(mine, theirs, i);
        expected[i * words] = std::exchange(model[place], model[place] + i);
      }
      near.post(request.flags(SendFlags::signaled));
    }
    for (std::size_t done = 0; done < burst; ++done) ASSERT_TRUE(near.next().ok());
    ASSERT_TRUE(std::ranges::equal(local.region, expected)) << round;
    ASSERT_TRUE(std::ranges::equal(target.region, model)) << round;
  }
}

// Neither service thread hears of such a send, unless an event is wanted.
TEST(ShmEarlySend, EndsOnceItsReceiveIsPostedWhoeverHasArmedAndWhenever) {
  const ProtectionDomain pd = open_shm0();
  const CompletionChannel events = pd.context().create_completion_channel();
  auto memory = pd.allocate(64);
  for (unsigned kind = 0; kind < 8; ++kind) {
    const bool arms_sender = (kind & 1) != 0;
    const bool arms_first = (kind & 2) != 0;
    const bool fits = (kind & 4) != 0;
    const auto [sender, receiver] = loopback(pd, pd, {}, {}, {.channel = &events});
    const CompletionQueue& armed = arms_sender ? sender.cq : receiver.cq;
    if (arms_first) {
      ASSERT_FALSE(armed.arm());
    }
    sender.post(RcRequest<>().send(memory.slice(0, 32)).flags(SendFlags::signaled));
    if (!arms_first) {
      ASSERT_FALSE(armed.arm());
    }
    EXPECT_FALSE(events.try_wait()) << kind;
    receiver.receive(memory.slice(32, fits ? 32 : 8));
    ASSERT_TRUE(events.wait(patience)) << kind;
    EXPECT_EQ(sender.next().ok(), fits) << kind;
    EXPECT_EQ(receiver.next().ok(), fits) << kind;
  }
}

TEST_P(ShmProgress, AStalledSendGoesOnWhileItsSenderSleeps) {
  constexpr std::size_t count = 300'000;
  ChildProcess sender([](SideChannel& parent) {
    const auto own = open_shm0();
    Words large(own, GetParam(), count);
    Words small(own, GetParam(), 1);
    count_from(large.region, 1);
    small.region[0] = 42;
    const auto end = connect_across(parent, own);
    end.post(RcRequest<>().send(large.region));
    end.post(RcRequest<>().send(small.region).flags(SendFlags::inline_data));
    small.region[0] = 0;
    parent.meet();
    parent.meet();
  });
  const auto end = connect_across(sender, pd);
  Words into(pd, GetParam(), count + 1);
  sender.meet();
  end.receive(into.region.slice(0, count));
  end.receive(into.region.slice(count));
  EXPECT_EQ(end.next().bytes(), count * 8);
  EXPECT_EQ(end.next().bytes(), 8U);
  EXPECT_TRUE(counts_from(into.region.slice(0, count), 1));
  EXPECT_EQ(into.region[count], 42U);
  sender.meet();
}

TEST_P(ShmProgress, WhoeverSeesTheLastByteOfAWriteSeesAllOfIt) {
  constexpr std::size_t most = 5'000;
  constexpr std::uint64_t rounds = 300;
  const auto play = [](SideChannel& side, bool goes_first) {
    const auto own = open_shm0();
    Words in(own, GetParam(), most, Remote::write);
    Words out(own, GetParam(), most);
    const auto end = connect_across(side, own);
    const auto theirs = side.exchange(in.region.remote());
    for (std::uint64_t round = 1; round <= rounds; ++round) {
      const std::size_t count = 1 + round * round * 37 % most;
      const auto write = [&] {
        std::fill_n(out.region.begin(), count, round);
        ASSERT_EQ(end.run(RcRequest<>().write(out.region.slice(0, count), theirs)),
                  Status::success);
      };
      if (goes_first) write();
      while (std::atomic_ref(in.region[count - 1]) != round) std::this_thread::yield();
      ASSERT_EQ(std::count(in.region.begin(), in.region.begin() + count, round), count);
      if (!goes_first) write();
    }
  };
  ChildProcess peer([&](SideChannel& parent) { play(parent, false); });
  play(peer, true);
}

/// The same sizes on both sides: within a slot, staged, in fragments, and past the staging area.
std::size_t random_words(std::mt19937& random) {
  constexpr std::array<std::size_t, 8> scales{3, 3, 3, 40, 40, 1'100, 9'000, 50'000};
  const std::size_t scale = scales[random() % scales.size()];
  return random() % scale;
}

TEST_P(ShmProgress, AStreamOfAllSizesArrivesInOrderThroughPausesOnBothSides) {
  constexpr std::uint64_t messages = 1'500;
  constexpr std::size_t window = 8;
  constexpr std::size_t stride = 50'000;
  const auto pause_now_and_then = [](std::uint64_t message, std::uint64_t period) {
    if (message % period == 0) std::this_thread::sleep_for(3ms);
  };
  ChildProcess receiver([&](SideChannel& parent) {
    const auto own = open_shm0();
    Words in(own, GetParam(), window * stride);
    const auto end = connect_across(parent, own);
    const auto buffer = [&](std::uint64_t i) {
      return in.region.slice(i % window * stride, stride);
    };
    std::mt19937 random(3);
    for (std::uint64_t i = 0; i < window; ++i) end.receive(buffer(i), i);
    for (std::uint64_t i = 0; i < messages; ++i) {
      const Completion arrived = end.next();
      const std::size_t count = random_words(random);
      ASSERT_EQ(arrived.id(), i);
      ASSERT_EQ(arrived.bytes(), count * 8);
      ASSERT_TRUE(counts_from(buffer(i).slice(0, count), i << 32)) << "message " << i;
      end.receive(buffer(i), i + window);
      pause_now_and_then(i, 170);
    }
  });
  const auto end = connect_across(receiver, pd, {.send_sges = 2});
  Words out(pd, GetParam(), 2 * window * stride);
  std::mt19937 random(3);
  for (std::uint64_t i = 0; i < messages + 2 * window; ++i) {
    if (i >= 2 * window) {
      ASSERT_EQ(end.next().id(), i - 2 * window);
    }
    if (i >= messages) continue;
    const auto message = out.region.slice(i % (2 * window) * stride, random_words(random));
    count_from(message, i << 32);
    const std::size_t cut = i % 3 == 0 ? message.size() / 3 : 0;
    end.post(RcRequest<2>().send({message.slice(0, cut), message.slice(cut)}).id(i));
    pause_now_and_then(i, 230);
  }
}

TEST_P(ShmProgress, StreamedSendsArriveWholeThoughTheirSenderNeverCallsAgain) {
  constexpr std::size_t burst = 40;
  constexpr std::size_t count = 501;
  constexpr std::uint64_t rounds = 20;
  const Imitation far_cores{{.always_streams = true}};
  ChildProcess sender([](SideChannel& parent) {
    const auto own = open_shm0();
    Words out(own, GetParam(), burst * count);
    const auto end = connect_across(parent, own);
    for (std::uint64_t round = 0; round < rounds; ++round) {
      count_from(out.region, round << 32);
      warm_up(end, true);
      for (std::size_t i = 0; i < burst; ++i)
        end.post(RcRequest<>().send(out.region.slice(i * count, count)));
      parent.meet();
      for (std::size_t i = 0; i < burst; ++i) ASSERT_TRUE(end.next().ok());
    }
  });
  const auto own = open_shm0();
  const auto end = connect_across(sender, own);
  Words in(own, GetParam(), burst * count);
  for (std::uint64_t round = 0; round < rounds; ++round) {
    warm_up(end, false);
    for (std::size_t i = 0; i < burst; ++i) end.receive(in.region.slice(i * count, count));
    for (std::size_t i = 0; i < burst; ++i) ASSERT_EQ(end.next().bytes(), count * 8);
    ASSERT_TRUE(counts_from(in.region, round << 32));
    sender.meet();
  }
}

TEST_P(ShmProgress, NoWakeUpIsLostAsASleeperTurnsHotAndCold) {
  const auto play = [](SideChannel& side, unsigned seed) {
    const auto own = open_shm0();
    const CompletionChannel events = own.context().create_completion_channel();
    const CompletionQueue cq = own.context().create_cq(16, {.channel = &events});
    auto prepared = own.create_qp(cq);
    const Endpoint remote = side.exchange(prepared.endpoint());
    const RcQueuePair qp = std::move(prepared).handshake(remote);
    Words memory(own, GetParam(), 2);
    side.meet();

    std::mt19937 random(seed);
    std::array<Completion, 1> found{};
    for (unsigned round = 0; round < 3'000; ++round) {
      RcRequest<>().send(memory.region.slice(0, 1)).post_on(qp).check();
      ReceiveRequest<>().receive(memory.region.slice(1)).post_on(qp).check();
      for (int outstanding = 2; outstanding > 0; --outstanding) {
        // Stretches of long spins make the queue pair hot, and the others cool it at any moment.
        auto spins = random() % (round / 50 % 2 == 0 ? 4 : 400);
        while (cq.poll(found).empty()) {
          if (spins-- > 0) continue;
          ASSERT_FALSE(cq.arm());
          if (!cq.poll(found).empty()) break;
          ASSERT_TRUE(events.wait(patience)) << "asleep in round " << round;
          spins = 0;
        }
        ASSERT_EQ(found[0].status(), Status::success);
      }
    }
  };
  ChildProcess peer([&](SideChannel& parent) { play(parent, 4); });
  play(peer, 5);
}

TEST_P(ShmProgress, ThreadsMayShareAQueuePair) {
  constexpr int threads = 3;
  constexpr std::uint64_t each = 2'000;
  const auto ends = loopback(pd);
  Words counter(pd, GetParam(), 1, Remote::atomic);
  Words old(pd, GetParam(), threads);
  {
    std::deque<std::jthread> workers;
    for (std::size_t thread = 0; thread < threads; ++thread) {
      workers.emplace_back([&, thread] {
        std::array<Completion, 1> found{};
        for (std::uint64_t i = 0; i < each; ++i) {
          ends.first.post(
              RcRequest<>().fetch_add(old.region.slice(thread, 1), counter.region.remote(), 1));
          while (ends.first.cq.poll(found).empty()) std::this_thread::yield();
          ASSERT_TRUE(found[0].ok());
        }
      });
    }
  }
  EXPECT_EQ(counter.region[0], threads * each);
}

TEST_P(ShmProgress, AWriteDoesNotOvertakeASendToTheSameMemory) {
  const auto [sender, receiver] = loopback(pd);
  Words target(pd, GetParam(), 1);
  const auto alias = pd.register_memory(target.region, Remote::write);
  Words values(pd, GetParam(), 2);
  count_from(values.region, 1);
  receiver.receive(target.region);
  ASSERT_EQ(sender.run(RcRequest<>().send(values.region.slice(0, 1))), Status::success);
  ASSERT_EQ(sender.run(RcRequest<>().write(values.region.slice(1), alias.remote())),
            Status::success);
  ASSERT_TRUE(receiver.next().ok());
  EXPECT_EQ(target.region[0], 2U);
}

TEST_P(ShmProgress, ASendThatSucceededIsInMemoryOnceItsRegionIsDeregistered) {
  const auto [sender, receiver] = loopback(pd);
  Words message(pd, GetParam(), 1);
  message.region[0] = 9;
  std::array<std::uint64_t, 2> memory{};
  {
    auto region = pd.register_memory(memory);
    receiver.receive(region.slice(0, 1));
    receiver.receive(region.slice(1));
    ASSERT_EQ(sender.run(RcRequest<>().send(message.region)), Status::success);
  }
  EXPECT_EQ(sender.run(RcRequest<>().send(message.region)), Status::remote_operation);
  EXPECT_THAT(memory, ElementsAre(9, 0));
  EXPECT_EQ(receiver.next().status(), Status::success);
  EXPECT_EQ(receiver.next().status(), Status::local_protection);
}

TEST_P(ShmProgress, ASendThatWasFlushedNeverArrivesLater) {
  const auto [sender, receiver] = loopback(pd);
  Words memory(pd, GetParam(), 2);
  memory.region[0] = 9;
  sender.post(RcRequest<>().send(memory.region.slice(0, 1)));
  ASSERT_FALSE(sender.qp.set_error());
  EXPECT_EQ(sender.next().status(), Status::flushed);
  receiver.receive(memory.region.slice(1));
  EXPECT_TRUE(receiver.stays_quiet());
  EXPECT_EQ(memory.region[1], 0U);
}

TEST(ShmSharedQueues, OnlyTheSendThatFindsNoReceiveFails) {
  constexpr int rounds = 50;
  ChildProcess receiver([](SideChannel& parent) {
    const auto own = open_shm0();
    const SharedReceiveQueue srq = own.create_srq();
    for (int round = 0; round < rounds; ++round) {
      for (int i = 0; i < 2; ++i) srq.post(ReceiveRequest<>()).check();
      const auto end = connect_across(parent, own, {.srq = &srq});
      parent.meet();
    }
  });
  const auto pd = open_shm0();
  for (int round = 0; round < rounds; ++round) {
    const auto end = connect_across(receiver, pd, {.rnr_retries = 0});
    ASSERT_EQ(end.run(RcRequest<>()), Status::success);  // From now on a chain arrives as one.
    ibv_send_wr second{.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr first = second;
    first.next = &second;
    ibv_send_wr* refused = nullptr;
    ASSERT_EQ(ibv_post_send(end.qp.native(), &first, &refused), 0);
    // Only a sender that keeps looking sees the receiver in the middle of its work.
    std::array<Completion, 1> found{};
    for (const Deadline deadline = patience; end.cq.poll(found).empty();) {
      ASSERT_FALSE(deadline.expired());
    }
    EXPECT_EQ(found[0].status(), Status::success);
    EXPECT_EQ(end.next().status(), Status::rnr_retry_exceeded);
    receiver.meet();
  }
}

TEST(ShmSharedQueues, ABusyColdQueuePairDoesNotStarveTheHotOnes) {
  constexpr std::size_t most_hot = 16;
  const auto pd = open_shm0();
  const CompletionQueue shared = pd.context().create_cq(512);
  std::vector<std::pair<End<>, RcQueuePair>> clients;
  while (clients.size() <= most_hot) {
    CompletionQueue cq = pd.context().create_cq(16);
    auto client = pd.create_qp(cq);
    auto server = pd.create_qp(shared);
    const Endpoint endpoint = client.endpoint();
    End<> end{std::move(cq), std::move(client).handshake(server.endpoint())};
    clients.emplace_back(std::move(end), std::move(server).handshake(endpoint));
  }
  const auto send_from = [&](std::size_t client) {
    ReceiveRequest<>().id(client).post_on(clients[client].second).check();
    EXPECT_EQ(clients[client].first.run(RcRequest<>()), Status::success);
  };
  for (std::size_t i = 0; i < 20 * most_hot; ++i) {
    send_from(i % most_hot);
    ASSERT_TRUE(shared.wait_one(patience).ok());
  }

  send_from(0);
  std::size_t overtakers = 0;
  for (; overtakers < most_hot; ++overtakers) {
    send_from(most_hot);
    if (shared.wait_one(patience).id() == 0) break;
  }
  EXPECT_LT(overtakers, most_hot);
}

/// Takes a queue pair through RESET, and back to where it was.
template <QpType Type>
void reconnect(const QueuePair<Type>& qp) {
  constexpr bool reliable = is_reliable(Type);
  ibv_qp_attr attributes = qp.query();
  const auto enter = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    qp.modify(attributes, IBV_QP_STATE | mask);
  };
  enter(IBV_QPS_RESET, 0);
  enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
                                               : 0));
}

TEST_P(ShmProgress, ASenderThatStartsOverAloneReachesNoOldReceive) {
  const auto [sender, receiver] = loopback(pd, {.ack_timeout = 1ms});
  Words message(pd, GetParam(), 2'000);
  Words old(pd, GetParam(), 2'000);
  Words next(pd, GetParam(), 2'000);
  receiver.receive(old.region);
  receiver.receive(next.region);
  ASSERT_EQ(sender.run(RcRequest<>().send(message.region)), Status::success);
  ASSERT_TRUE(receiver.next().ok());

  reconnect(sender.qp);
  message.region[0] = 9;
  EXPECT_EQ(sender.run(RcRequest<>().send(message.region)), Status::retry_exceeded);
  EXPECT_EQ(old.region[0], 0U);
}

TEST_P(ShmProgress, AnUnreliableSenderFindsAPeerThatHasStartedOver) {
  const auto [sender, receiver] = loopback<QpType::uc>(pd);
  Words message(pd, GetParam(), 1);
  Words in(pd, GetParam(), 2, Remote::write);
  for (std::uint64_t round = 1; round <= 3; ++round) {
    message.region[0] = round;
    receiver.receive(in.region.slice(1));
    ASSERT_EQ(sender.run(UcRequest<>().send(message.region)), Status::success);
    ASSERT_TRUE(receiver.next().ok());
    ASSERT_EQ(sender.run(UcRequest<>().write(message.region, in.region.remote())), Status::success);
    const Deadline deadline = patience;
    while (std::atomic_ref(in.region[0]) != round && !deadline.expired()) std::this_thread::yield();
    ASSERT_THAT(in.region, Each(round));
    reconnect(receiver.qp);
  }
}

}  // namespace
}  // namespace verbena::test
