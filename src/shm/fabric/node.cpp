#include "shm/fabric/node.hpp"

#include <pthread.h>

#include "shm/system/group_lock.hpp"
#include "shm/system/refusal.hpp"

namespace verbena::shm {
namespace {

struct NodeRegistry {
  std::mutex mutex;
  std::weak_ptr<Node> node;
  std::shared_ptr<Node> kept_for_allocations;
  std::size_t allocations = 0;
  std::shared_ptr<Node> kept_for_fork;
  /// A child has no thread to join and no mapping to undo, so it never destroys these.
  std::vector<std::shared_ptr<Node>> inherited;
};

/// Never destroyed, since handles may be released by other static destructors.
NodeRegistry& node_registry() {
  static auto& registry = *new NodeRegistry;
  return registry;
}

}  // namespace

std::shared_ptr<Node> Node::acquire() {
  [[maybe_unused]] static const int watching_forks =
      ::pthread_atfork(before_fork, [] { after_fork(false); }, [] { after_fork(true); });

  NodeRegistry& registry = node_registry();
  const std::lock_guard lock(registry.mutex);
  auto node = registry.node.lock();
  if (!node) {
    registry.node = node = std::make_shared<Node>();
  }
  return node;
}

void* Node::allocate(std::size_t bytes) {
  auto node = acquire();
  void* memory = node->heap.allocate(bytes);
  NodeRegistry& registry = node_registry();
  const std::lock_guard lock(registry.mutex);
  ++registry.allocations;
  registry.kept_for_allocations = std::move(node);
  return memory;
}

void Node::deallocate(void* memory) {
  NodeRegistry& registry = node_registry();
  std::unique_lock lock(registry.mutex);
  const auto node = registry.kept_for_allocations;
  lock.unlock();
  if (!node || !node->heap.deallocate(memory)) return;
  lock.lock();
  if (--registry.allocations == 0) registry.kept_for_allocations = nullptr;
  lock.unlock();
}

std::uint32_t Node::reserve_bell() {
  const std::lock_guard lock(bells_mutex_);
  if (free_bells_.empty()) {
    if (bells_used_ == max_completion_queues) {
      refuse(ENOMEM, "the process has {} completion queues, which is the limit", bells_used_);
    }
    return bells_used_++;
  }
  const std::uint32_t index = free_bells_.back();
  free_bells_.pop_back();
  return index;
}

void Node::release_bell(std::uint32_t index) {
  const std::lock_guard lock(bells_mutex_);
  free_bells_.push_back(index);
}

void Node::before_fork() noexcept {
  NodeRegistry& registry = node_registry();
  registry.mutex.lock();
  registry.kept_for_fork = registry.node.lock();
  if (Node* node = registry.kept_for_fork.get()) {
    // The child must not allocate: another thread may hold the lock of a replaced allocator.
    registry.inherited.reserve(registry.inherited.size() + 1);
    node->service.lock();
    node->peers.lock();
    node->heap.lock();
  }
}

void Node::after_fork(bool in_child) noexcept {
  NodeRegistry& registry = node_registry();
  const auto node = std::move(registry.kept_for_fork);
  if (node) {
    node->service.unlock();
    node->peers.unlock();
    node->heap.unlock();
  }
  if (in_child) GroupLock::reset_in_child();
  if (in_child && node) {
    node->inherited_ = true;
    node->service.abandon();
    node->peers.abandon();
    node->heap.abandon();
    registry.inherited.push_back(node);
    registry.node.reset();
    registry.kept_for_allocations = nullptr;
    registry.allocations = 0;
  }
  registry.mutex.unlock();
}

}  // namespace verbena::shm
