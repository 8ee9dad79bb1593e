#pragma once

#include <sys/mman.h>

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include <verbena/group/node.hpp>

#include "os/reserved_port.hpp"
#include "support/child_process.hpp"
#include "support/device.hpp"
#include "support/errors.hpp"

namespace verbena::test {

inline Secret job_secret() {
  return Secret::from_text("the secret of the group tests, long enough");
}

inline Address loopback(const os::ReservedPort& port) { return {"127.0.0.1", port.number()}; }

/// Numbers that all ranks see, whatever the library does.
class Scoreboard {
 public:
  Scoreboard()
      : cells_(static_cast<std::atomic<int>*>(
            ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}
  Scoreboard(const Scoreboard&) = delete;
  Scoreboard& operator=(const Scoreboard&) = delete;
  ~Scoreboard() { ::munmap(cells_, bytes); }

  std::atomic<int>& operator[](std::size_t cell) const { return cells_[cell]; }

  void await(std::size_t cell, int least) const {
    for (const Deadline deadline = patience; cells_[cell] < least;) {
      ASSERT_FALSE(deadline.expired()) << "cell " << cell << " stayed below " << least;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  static constexpr std::size_t bytes = 4096;

  std::atomic<int>* cells_;
};

/// Ends the process as a crash would, but passes the test unless something has failed.
[[noreturn]] inline void vanish() {
  std::fflush(nullptr);
  ::_exit(::testing::Test::HasFailure() ? 1 : 0);
}

/// The `Error` that `action` must throw.
inline Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("no error was thrown");
}

class JobTest : public DeviceTest {
 protected:
  /// Runs `body` in one process for each rank, with the options by which it can join.
  static void run_ranks(std::size_t size, const std::function<void(JoinOptions)>& body) {
    const os::ReservedPort port;
    std::vector<ChildProcess> ranks;
    ranks.reserve(size);
    for (Rank rank = 0; rank < size; ++rank) {
      ranks.emplace_back([&](SideChannel&) {
        SCOPED_TRACE(::testing::Message() << "rank " << rank << " of " << size);
        body({.rank = rank,
              .size = size,
              .root = loopback(port),
              .secret = job_secret(),
              .timeout = patience});
      });
    }
    for (ChildProcess& rank : ranks) rank.join();
  }

  static void run_job(std::size_t size, const std::function<void(Node&)>& body) {
    run_ranks(size, [&](const JoinOptions& options) {
      Node node = Node::join(open_device().allocate_pd(), options);
      body(node);
    });
  }

  void run_jobs_of_each_size(const std::function<void(Node&)>& body) const {
    using Sizes = std::vector<std::size_t>;
    for (const std::size_t size : on_shm0() ? Sizes{1, 2, 3, 5, 8, 32} : Sizes{4}) {
      run_job(size, body);
    }
  }

  /// Time enough for every rank that is running to be heard.
  std::chrono::milliseconds short_wait() const { return std::chrono::seconds(on_shm0() ? 2 : 4); }
};

}  // namespace verbena::test
