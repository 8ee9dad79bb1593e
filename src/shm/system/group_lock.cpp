#include "shm/system/group_lock.hpp"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "shm/system/fence.hpp"

namespace verbena::shm {
namespace {

/// Long enough that threads which take turns do not pay a heavy fence at every turn.
constexpr unsigned streak_that_earns_the_bias = 128;

/// Only a join changes which core is a root, and only a join holds two mutexes.
constinit std::mutex joining;

}  // namespace

constinit GroupLock::Thread GroupLock::nobody;
constinit std::atomic<GroupLock::Thread*> GroupLock::threads{nullptr};

// Records are never freed, since locks point at them. A new thread takes over that of an old one.
GroupLock::Thread& GroupLock::enrol() {
  static const pthread_key_t at_thread_exit = [] {
    pthread_key_t key{};
    ::pthread_key_create(&key, [](void*) { std::exchange(current, nullptr)->taken = false; });
    return key;
  }();

  Thread* thread = threads;
  while (thread != nullptr && thread->taken.exchange(true)) thread = thread->next;
  if (thread == nullptr) {
    thread = new Thread{.next = threads};
    while (!threads.compare_exchange_weak(thread->next, thread)) {
    }
  }
  ::pthread_setspecific(at_thread_exit, thread);
  return *(current = thread);
}

void GroupLock::await_exit(const Thread& thread, bool unless_parked) noexcept {
  const std::uint32_t seen = thread.epoch;
  if (seen % 2 == 0) return;
  spin_until([&] { return thread.epoch != seen || (unless_parked && thread.parked); });
}

/// Locks the group's mutex and removes its bias.
GroupLock::Core& GroupLock::take() noexcept {
  Core* core = core_.load(std::memory_order_acquire);
  for (core->mutex.lock(); core->merged_into; core->mutex.lock()) {
    Core* next = core->merged_into.get();
    core->mutex.unlock();
    core_.store(core = next, std::memory_order_release);
  }
  if (const Thread* owner = core->owner.exchange(&nobody); owner != &nobody && owner != current) {
    heavy_fence_in_process();
    await_exit(*owner, false);
  }
  return *core;
}

[[gnu::noinline]] std::mutex& GroupLock::enter_slowly() noexcept {
  Thread& self = current != nullptr ? *current : enrol();
  Core& core = take();
  core.streak = std::exchange(core.last, &self) == &self ? core.streak + 1 : 0;
  if (core.streak >= streak_that_earns_the_bias && has_heavy_fence) core.owner = &self;
  ++self.epoch;
  light_fence(has_heavy_fence);  // Pairs with the fence before `await_holders`.
  return core.mutex;
}

void GroupLock::join(GroupLock& other) {
  const std::lock_guard one_at_a_time(joining);
  const auto root_of = [](const GroupLock& lock) {
    auto core = lock.origin_;
    while (core->merged_into) core = core->merged_into;
    return core;
  };
  auto high = root_of(*this);
  auto low = root_of(other);
  if (high == low) return;

  const std::scoped_lock both(std::adopt_lock, take().mutex, other.take().mutex);
  if (high->rank < low->rank) std::swap(high, low);
  high->rank = std::max(high->rank, low->rank + 1);
  low->merged_into = high;
}

void GroupLock::await_holders() noexcept {
  // Two holders may wait here at once; each must not wait for the other.
  if (current != nullptr) current->parked = true;
  for (const Thread* thread = threads; thread != nullptr; thread = thread->next) {
    await_exit(*thread, true);
  }
  if (current != nullptr) current->parked = false;
}

void GroupLock::reset_in_child() noexcept {
  std::construct_at(&joining);
  for (Thread* thread = threads; thread != nullptr; thread = thread->next) {
    if (thread == current) continue;
    thread->epoch = 0;
    thread->parked = false;
    thread->taken = false;
  }
}

}  // namespace verbena::shm
