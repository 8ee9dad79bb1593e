#pragma once

#include <linux/futex.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "shm/fabric/heap.hpp"
#include "shm/fabric/layout.hpp"
#include "shm/system/sockets.hpp"

namespace verbena::shm {

[[nodiscard]] inline bool is_alive(const Directory& directory) noexcept {
  return (directory.lifeline.load(std::memory_order_relaxed) & FUTEX_OWNER_DIED) == 0;
}

/// Has a node's service thread attend to its queue pair `index`.
void call_service(Directory& directory, std::uint32_t index, const Doorbell& via) noexcept;

/// Makes a completion event, if the queue is armed for this kind of completion.
void fire(Bell& bell, bool solicited, const Doorbell& via) noexcept;
/// Rings for an event whose maker has not, since it may have died right after counting it.
void ring_if_unrung(Bell& bell, const Doorbell& via) noexcept;

/// Another node, or this one as its own queue pairs see it. Thread-safe.
class Peer {
 public:
  enum class Reach : std::uint8_t { pending, ready, gone };

  /// A node that is yet to be called.
  explicit Peer(std::uint32_t id) noexcept : id_(id) {}
  /// This node.
  explicit Peer(const Heap& heap) noexcept;

  /// Goes on with obtaining the node's heap, without blocking.
  Reach reach() noexcept;
  /// Waits while the node is pending, and maps the inbox of its queue pair `index`. Refuses if what
  /// stands in the way is a limit of this process.
  void await(std::uint32_t index, std::chrono::milliseconds patience);
  [[nodiscard]] bool gone() const noexcept;
  /// Whether it was there when it was called, and has yet to answer, as a stopped process has.
  [[nodiscard]] bool owes_answer() const noexcept { return obstacle_ == EAGAIN; }

  /// Valid once `reach` has returned `ready`.
  [[nodiscard]] Directory& directory() const noexcept { return *directory_.load(); }
  [[nodiscard]] HeapView& heap() const noexcept { return *heap_; }

  /// Closes a forked child's copies of the descriptors.
  void abandon() noexcept;

 private:
  int obtain_heap();

  std::uint32_t id_ = 0;
  std::atomic<Directory*> directory_{nullptr};
  std::atomic<int> obstacle_{EAGAIN};
  std::mutex mutex_;
  UniqueFd call_;
  std::shared_ptr<HeapView> heap_;
};

/// The peers that this node's queue pairs use, one for each process. Thread-safe.
class PeerTable {
 public:
  PeerTable(std::uint32_t own_id, const Heap& heap);

  /// The process that now has node `id`.
  std::shared_ptr<Peer> find(std::uint32_t id);

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }
  void abandon() noexcept;

 private:
  std::shared_ptr<Peer> self_;
  std::mutex mutex_;
  std::map<std::uint32_t, std::weak_ptr<Peer>> peers_;
};

}  // namespace verbena::shm
