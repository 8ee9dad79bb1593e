#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <thread>

#include "shm/fabric/heap.hpp"
#include "shm/fabric/layout.hpp"
#include "shm/system/sockets.hpp"

namespace verbena::shm {

using Clock = std::chrono::steady_clock;

/// The node's one thread. It does what a NIC does while the program is not calling the device:
/// executes peers' requests on private memory, resumes stalled sends and runs timers. It also hands
/// the heap to peers and holds the lifeline. It sleeps when there is nothing to do.
class Service {
 public:
  /// A queue pair. Both calls come from the service thread, which holds no group lock.
  class Client {
   public:
    /// Does the work that is waiting, and says whether a peer's request was among it.
    virtual bool serve() noexcept = 0;
    /// Does what is due by `now`, and says when more will be: `max()` for never.
    virtual Clock::time_point tend(Clock::time_point now) noexcept = 0;

   protected:
    ~Client() = default;
  };

  /// Claims a node id that no other process of this user has.
  explicit Service(Heap& heap);
  ~Service();

  [[nodiscard]] std::uint32_t node_id() const noexcept { return node_id_; }
  [[nodiscard]] const Doorbell& doorbell() const noexcept { return doorbell_; }

  /// Reserves a queue pair index that has not been in use for as long as possible.
  /// The caller of this and the next three holds no group lock.
  std::uint32_t reserve_index();
  void release_index(std::uint32_t index);
  void enlist(std::uint32_t index, Client& client);
  void dismiss(std::uint32_t index);

  /// Has `tend` called soon, and from then on whenever it asks.
  void watch(std::uint32_t index) noexcept;

  /// Held across a fork.
  void lock() { spare_mutex_.lock(); }
  void unlock() { spare_mutex_.unlock(); }
  /// Closes a forked child's copies of the sockets, so that the name ends with the parent.
  void abandon() noexcept;

 private:
  void run() noexcept;
  bool answer_calls() noexcept;
  void linger() noexcept;
  Clock::time_point tend_watched() noexcept;
  void sleep_until(Clock::time_point due) noexcept;
  [[nodiscard]] int open_spare() const noexcept;
  void hand_out_heap() noexcept;

  Heap& heap_;
  Directory& directory_;
  Doorbell doorbell_;
  UniqueFd listener_;
  /// Given up to answer a peer when the program has used every other descriptor.
  UniqueFd spare_;
  std::mutex spare_mutex_;
  std::uint32_t node_id_ = 0;

  std::mutex mutex_;
  std::array<Client*, indices_per_node> clients_{};
  std::array<bool, indices_per_node> reserved_{true};
  std::uint32_t last_reserved_ = 0;

  IndexSet newly_watched_{};
  std::array<std::uint64_t, indices_per_node / 64> watched_{};
  unsigned calls_before_lingering_ = 0;
  Clock::time_point deaf_until_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace verbena::shm
