#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "shm/fabric/heap.hpp"
#include "shm/fabric/inbox_table.hpp"
#include "shm/fabric/key_table.hpp"
#include "shm/fabric/peer.hpp"
#include "shm/fabric/service.hpp"

namespace verbena::shm {

/// This process's place on the fabric, shared by all its contexts. It exists while a context or an
/// allocation does, and takes its thread and descriptors with it.
class Node {
 public:
  static std::shared_ptr<Node> acquire();

  static void* allocate(std::size_t bytes);
  static void deallocate(void* memory);

  /// Whether it belongs to the process that forked this one. Nothing of it may be used then.
  [[nodiscard]] bool inherited() const noexcept { return inherited_; }

  [[nodiscard]] std::uint32_t number_for(std::uint32_t index) const noexcept {
    return service.node_id() * indices_per_node + index;
  }
  std::uint32_t new_domain() noexcept { return ++domains_; }

  std::uint32_t reserve_bell();
  void release_bell(std::uint32_t index);

  Heap heap;
  Directory& directory = heap.directory();
  InboxTable inboxes{heap};
  KeyTable keys{heap, inboxes};
  Service service{heap};
  PeerTable peers{service.node_id(), heap};
  std::mutex among_wide_atomics;

 private:
  static void before_fork() noexcept;
  static void after_fork(bool in_child) noexcept;

  bool inherited_ = false;
  std::atomic<std::uint32_t> domains_{0};
  std::mutex bells_mutex_;
  std::uint32_t bells_used_ = 0;
  std::vector<std::uint32_t> free_bells_;
};

}  // namespace verbena::shm
