#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "shm/fabric/heap.hpp"
#include "shm/fabric/layout.hpp"
#include "shm/fabric/peer.hpp"

namespace verbena::shm {

/// The inboxes of this node's queue pairs. Thread-safe.
class InboxTable {
 public:
  struct Entry {
    Inbox* inbox;
    Extent extent;
    std::shared_ptr<Peer> requester;  ///< Null for a datagram queue pair, which has many.
  };

  explicit InboxTable(Heap& heap) noexcept : heap_(heap) {}

  /// Gives queue pair `index` a fresh inbox, in place of any that it had.
  Inbox& open(std::uint32_t index, std::uint32_t receive_depth);
  void set_requester(std::uint32_t index, std::shared_ptr<Peer> requester);
  /// The inbox's pages are used again once every sender has detached from it or died.
  void close(std::uint32_t index);

  /// Calls `visit` with the open inboxes, which all stay mapped until it returns.
  template <class Visit>
  void inspect(Visit visit) {
    const std::lock_guard lock(mutex_);
    visit(std::as_const(open_));
  }

 private:
  struct Closed {
    Inbox* inbox;
    Extent extent;
    std::uint64_t attachments;  ///< In the low bits, as in the directory.
    /// Weak, since a closed inbox must not keep a descriptor open.
    std::weak_ptr<Peer> requester;

    [[nodiscard]] bool is_unused() const noexcept;
    [[nodiscard]] bool sender_has_died() const noexcept;
  };

  void replace(std::uint32_t index, std::uint64_t offset);
  void reap();

  Heap& heap_;
  std::mutex mutex_;
  std::map<std::uint32_t, Entry> open_;
  std::deque<Closed> closed_;
};

}  // namespace verbena::shm
