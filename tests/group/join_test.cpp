#include <condition_variable>
#include <future>
#include <list>
#include <mutex>

#include <verbena/net/acceptor.hpp>

#include "group/bootstrap/bootstrap.hpp"
#include "job.hpp"
#include "net/stranger.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

class Joining : public JobTest {
 protected:
  static Node join(const JoinOptions& options) {
    return Node::join(open_device().allocate_pd(), options);
  }
  static void join_and_count(const JoinOptions& options, std::size_t size) {
    EXPECT_EQ(join(options).all_reduce(std::size_t{1}, Reduce::sum, patience), size);
  }
  static Hosts hosts_at(const JoinOptions& options, std::size_t size) {
    Hosts hosts(size, {{"192.0.2.1", 7471}, device_name()});
    hosts[0].address = options.root.value_or(Address());
    return hosts;
  }
};
VERBENA_ON_DEVICE(Joining);

TEST_P(Joining, WorksInAnyStartOrder) {
  for (const int step : {1, 3}) {
    const Scoreboard started;
    run_ranks(4, [&](const JoinOptions& options) {
      started.await(0, (static_cast<int>(options.rank.value_or(0)) * step + step) % 4);
      std::this_thread::sleep_for(10ms);
      ++started[0];
      join_and_count(options, 4);
    });
  }
}

TEST_P(Joining, LeavesTheAffinityOfCrowdedRanksAsItWas) {
  run_ranks(5, [&](const JoinOptions& options) {
    cpu_set_t before{};
    cpu_set_t after{};
    ASSERT_EQ(::sched_getaffinity(0, sizeof before, &before), 0);
    join_and_count(options, 5);
    ASSERT_EQ(::sched_getaffinity(0, sizeof after, &after), 0);
    EXPECT_TRUE(CPU_EQUAL(&before, &after));
  });
}

TEST_P(Joining, NamesTheRanksThatNeverStart) {
  const Scoreboard started;
  run_ranks(5, [&](JoinOptions options) {
    if (options.rank == 2 || options.rank == 4) return;
    ++started[0];
    started.await(0, 3);
    // Before rank 0's deadline, and after it.
    options.timeout = short_wait() * (options.rank == 1 ? 2 : options.rank == 0 ? 3 : 20) / 2;
    const Error error = error_of([&] { join(options); });
    EXPECT_EQ(error.code(), Errc::timeout);
    EXPECT_THAT(error.what(), HasSubstr("ranks 2 and 4 did not come"));
    EXPECT_EQ(error.rank(), 2);
  });
}

TEST_P(Joining, NamesRankZeroIfThatNeverStarts) {
  const os::ReservedPort port;
  const JoinOptions options{
      .rank = 1, .size = 2, .root = loopback(port), .secret = job_secret(), .timeout = 50ms};
  EXPECT_THAT([&] { join(options); }, ThrowsError(Errc::timeout, "rank 0 did not come"));
}

TEST_P(Joining, TakesARankThatGaveUpAndWasStartedAgain) {
  const Scoreboard gave_up;
  run_ranks(3, [&](const JoinOptions& options) {
    if (options.rank == 1) {
      JoinOptions impatient = options;
      impatient.timeout = 200ms;
      EXPECT_THAT([&] { join(impatient); }, ThrowsError(Errc::timeout));
      ++gave_up[0];
    }
    if (options.rank == 2) gave_up.await(0, 1);
    join_and_count(options, 3);
  });
}

TEST_P(Joining, IsNotHeldUpByTwoHundredStrangers) {
  const ScopedLimit descriptors(RLIMIT_NOFILE, 1024);
  run_ranks(2, [&](JoinOptions options) {
    options.timeout = 25s;  // Less than a silent stranger is given.
    std::vector<os::UniqueFd> strangers;
    if (options.rank == 1) {
      JoinOptions outsider = options;
      outsider.secret = Secret::from_text("a secret that is not that of this job at all");
      EXPECT_THAT([&] { join(outsider); }, ThrowsError(Errc::authentication_failed));
      outsider = options;
      outsider.job = "another";
      EXPECT_THAT([&] { join(outsider); }, ThrowsError("different jobs"));

      const Address root = options.root.value_or(Address());
      while (strangers.size() < 200) strangers.push_back(connect_stranger(root));
      strangers.push_back(connect_stranger(root, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"));
      connect_stranger(root);
    }
    join_and_count(options, 2);
  });
}

TEST_P(Joining, RefusesRanksThatDisagreeOnTheSize) {
  run_ranks(2, [&](JoinOptions options) {
    if (options.rank == 1) options.size = 3;
    EXPECT_THAT(
        [&] { join(options); },
        ThrowsError(Errc::invalid_argument, "world size: rank 0 says 2, and rank 1 says 3"));
  });
}

TEST_P(Joining, RefusesADuplicateRank) {
  run_ranks(3, [&](JoinOptions options) {
    if (options.rank == 2) options.rank = 1;
    EXPECT_THAT([&] { join(options); },
                ThrowsError(Errc::invalid_argument, "rank 1 is a duplicate"));
  });
  const net::Acceptor first({"127.0.0.1", 0}, {job_secret()});
  const JoinOptions second{.rank = 0, .size = 2, .root = first.address(), .secret = job_secret()};
  EXPECT_THAT([&] { join(second); }, ThrowsError("duplicate rank 0"));
}

TEST_P(Joining, SaysWhatTheEnvironmentLacks) {
  std::list<ScopedVariable> set;  // Newest first, which is the order in which they are undone.
  for (const char* name : {"VERBENA_HOSTS", "VERBENA_ROOT", "VERBENA_RANK", "VERBENA_SIZE", "RANK",
                           "WORLD_SIZE", "MASTER_ADDR", "PMIX_NAMESPACE"}) {
    set.emplace_front(name, std::nullopt);
  }
  const auto joining = [] { join({.secret = job_secret()}); };
  EXPECT_THAT(joining, ThrowsError("no launcher", "verbena launch"));
  set.emplace_front("VERBENA_ROOT", "127.0.0.1:0");
  EXPECT_THAT(joining, ThrowsError("no rank", "VERBENA_RANK"));
  set.emplace_front("VERBENA_RANK", "-1");
  EXPECT_THAT(joining, ThrowsError("VERBENA_RANK is \"-1\""));
  set.emplace_front("VERBENA_RANK", " 2\r");
  EXPECT_THAT(joining, ThrowsError("VERBENA_SIZE"));
  set.emplace_front("VERBENA_SIZE", "2");
  EXPECT_THAT(joining, ThrowsError("no rank 2 in a job of size 2"));
  set.emplace_front("VERBENA_SIZE", "3");
  EXPECT_THAT(joining, ThrowsError("port 0"));
}

TEST_P(Joining, OpensTheDeviceThatTheHostsFileNames) {
  run_ranks(2, [&](const JoinOptions& given) {
    const Imitation devices{{.name = "ib0"}, {.name = "ib1"}};
    JoinOptions options{.hosts = hosts_at(given, 2), .secret = job_secret()};
    options.hosts[0].device = "ib1";
    options.hosts[1].device = "ib0:1";
    const Rank rank = given.rank.value_or(0);
    const ScopedVariable variable("VERBENA_RANK", std::to_string(rank));
    const std::string other = "ib" + std::to_string(rank);
    EXPECT_THAT([&] { Node::join(open(other).allocate_pd(), options); },
                ThrowsError(Errc::invalid_argument, "the domain is on " + other));
    Node node = Node::join(options);
    EXPECT_EQ(node.rank(), rank);
    EXPECT_EQ(node.pd().context().device().name(), rank == 0 ? "ib1" : "ib0");
  });
}

TEST_P(Joining, KeepsOutARankWithAnotherHostsFile) {
  run_ranks(2, [&](JoinOptions options) {
    options.hosts = hosts_at(options, 2);
    if (options.rank == 1) {
      JoinOptions other_job = options;
      other_job.hosts[1].address.port = 7472;
      EXPECT_THAT([&] { join(other_job); }, ThrowsError("another hosts file"));
    }
    join_and_count(options, 2);
  });
}

TEST_P(Joining, NamesAPeerThatItsDeviceCannotReach) {
  run_ranks(2, [&](const JoinOptions& options) {
    const char* address = options.rank == 0 ? "192.0.2.1" : "2001:db8::1";
    const Imitation devices{
        {.name = "roce0", .link_layer = IBV_LINK_LAYER_ETHERNET, .gids = {gid_entry(0, address)}}};
    const Error error = error_of([&] { Node::join(open("roce0").allocate_pd(), options); });
    EXPECT_EQ(error.code(), Errc::unreachable) << error.what();
    EXPECT_EQ(error.rank(), 1 - options.rank.value_or(0));
  });
}

/// What torchrun gives a job. It holds `MASTER_PORT`, and the places beside it are known to be
/// free.
struct TorchJob {
  TorchJob() {
    for (int attempt = 0; places.size() < 3; ++attempt) {
      run_id = std::to_string(::getpid()) + "-" + std::to_string(attempt);
      places.clear();
      const std::string purpose = "job 1  " + std::to_string(master.number()) + " " + run_id;
      try {
        for (const Address& place : group::places_beside("127.0.0.1", purpose)) {
          places.emplace_back(place.port);
        }
      } catch (const std::system_error&) {
        places.clear();
      }
    }
    ::listen(master.socket(), 1);
  }

  void export_to(Rank rank, std::size_t size) const {
    ::setenv("MASTER_ADDR", "127.0.0.1", 1);
    ::setenv("MASTER_PORT", std::to_string(master.number()).c_str(), 1);
    ::setenv("TORCHELASTIC_RUN_ID", run_id.c_str(), 1);
    ::setenv("RANK", std::to_string(rank).c_str(), 1);
    ::setenv("WORLD_SIZE", std::to_string(size).c_str(), 1);
  }

  os::ReservedPort master;
  std::string run_id;
  std::vector<os::ReservedPort> places;
};

TEST_P(Joining, StartsTwoTorchrunJobsOnOneHostWithoutMixingThem) {
  const std::array<TorchJob, 2> jobs;
  run_ranks(4, [&](const JoinOptions& given) {
    const Rank job = given.rank.value_or(0) % 2;
    jobs[job].export_to(given.rank.value_or(0) / 2, 2);
    Node node = join({.secret = job_secret(), .timeout = patience});
    EXPECT_THAT(node.exchange(job, patience), ::testing::ElementsAre(job, job));
  });
}

TEST_P(Joining, PassesOverPortsThatOthersHoldUnderTorchrun) {
  const TorchJob job;
  ::listen(job.places[0].socket(), 8);  // It never answers.
  const Scoreboard stage;
  run_ranks(3, [&](const JoinOptions& given) {
    if (given.rank == 2) {
      net::Acceptor other_job(loopback(job.places[1]), {job_secret(), "another job"});
      for (++stage[0]; stage[0] < 3; std::this_thread::sleep_for(1ms)) {
        EXPECT_FALSE(other_job.try_accept());
      }
      EXPECT_GE(other_job.refusals().count, 1);
      return;
    }
    stage.await(0, 1);
    job.export_to(given.rank.value_or(0), 2);
    join_and_count({.secret = job_secret(), .timeout = patience}, 2);
    ++stage[0];
  });
}

/// An all-gather among threads, as a user's framework might offer.
class Switchboard {
 public:
  explicit Switchboard(std::size_t size) : size_(size) {}

  JoinOptions options_for(std::size_t place) {
    const auto all_gather = [this, place, round = 0U](std::span<const std::byte> mine) mutable {
      std::unique_lock lock(mutex_);
      std::vector<Bytes>& values = rounds_.at(round++);
      values.resize(size_);
      values[place].assign(mine.begin(), mine.end());
      bytes_given += mine.size();
      changed_.notify_all();
      changed_.wait_for(lock, patience, [&] { return !std::ranges::contains(values, Bytes()); });
      return values;
    };
    return {.rank = place, .size = size_, .all_gather = all_gather, .secret = job_secret()};
  }

  void run(const std::function<void(JoinOptions)>& body) {
    std::vector<std::future<void>> ranks;
    ranks.reserve(size_);
    for (std::size_t place = 0; place < size_; ++place) {
      ranks.push_back(std::async(std::launch::async, body, options_for(place)));
    }
    for (auto& rank : ranks) rank.get();
  }

  std::size_t bytes_given = 0;

 private:
  std::size_t size_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<std::vector<Bytes>, 2> rounds_;
};

TEST_P(Joining, ThroughACallbackGivesItAFixedNumberOfBytesForEachRank) {
  for (const std::size_t size : {std::size_t{2}, std::size_t{on_shm0() ? 24U : 4U}}) {
    Switchboard switchboard(size);
    switchboard.run([&](const JoinOptions& options) { join_and_count(options, size); });
    EXPECT_LT(switchboard.bytes_given, 512 * size);
  }
}

TEST_P(Joining, ThroughACallbackChecksTheSecretTheSizeAndTheRanks) {
  const auto expect_refusal = [](const std::function<void(JoinOptions&)>& spoil,
                                 const char* words) {
    Switchboard(2).run([&](JoinOptions options) {
      if (options.rank == 1) spoil(options);
      EXPECT_THAT([&] { join(options); }, ThrowsError(words));
    });
  };
  expect_refusal([](JoinOptions& options) { options.job = "another"; }, "another secret or job");
  expect_refusal([](JoinOptions& options) { options.rank = 0; }, "rank 0 is a duplicate");
  expect_refusal([](JoinOptions& options) { options.size = 3; }, "disagree on the world size");

  JoinOptions alone = Switchboard(1).options_for(0);
  alone.all_gather = [](std::span<const std::byte>) { return std::vector<Bytes>(); };
  EXPECT_THAT([&] { join(alone); }, ThrowsError("returned 0 values"));
}

}  // namespace
}  // namespace verbena::test
