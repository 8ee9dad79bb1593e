#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

namespace verbena::shm {

/// The lock of a group of queues that work together: queue pairs, their CQs and their SRQ.
///
/// The verbs are thread-safe, but a locked instruction would stall each post until its stores had
/// reached the other core. So the lock is biased: a thread that takes it many times in a row comes
/// to own it and enters with plain stores, and any other thread pays a heavy fence to take it away.
///
/// A thread holds at most one at a time.
class GroupLock {
  struct alignas(64) Thread {
    std::atomic<std::uint32_t> epoch{0};  ///< Odd while the thread holds a lock.
    std::atomic<bool> parked{false};      ///< Holds a lock, but touches no registered memory.
    std::atomic<bool> taken{true};
    Thread* next = nullptr;

    /// On leaving a lock it releases, which pairs with the loads in `await_exit`.
    void step(std::memory_order order) noexcept {
      epoch.store(epoch.load(std::memory_order_relaxed) + 1, order);
    }
  };

  struct Core {
    std::atomic<Thread*> owner{&nobody};
    std::mutex mutex;
    Thread* last = nullptr;
    unsigned streak = 0;
    unsigned rank = 0;
    std::shared_ptr<Core> merged_into;
  };

 public:
  /// Holds the lock if this thread owns the bias, and is false otherwise. It calls nothing, so a
  /// function that uses it needs no stack frame.
  class Attempt {
   public:
    [[gnu::always_inline]] explicit Attempt(GroupLock& lock) noexcept : self_(enter_owned(lock)) {}
    /// Takes over from one that has been passed on.
    explicit Attempt(std::adopt_lock_t /*unused*/) noexcept : self_(current) {}
    [[gnu::always_inline]] ~Attempt() {
      if (self_ != nullptr) self_->step(std::memory_order_release);
    }
    Attempt(const Attempt&) = delete;
    Attempt& operator=(const Attempt&) = delete;

    explicit operator bool() const noexcept { return self_ != nullptr; }
    /// Leaves the lock held, for a function that the caller jumps to.
    void pass_on() noexcept { self_ = nullptr; }

   private:
    Thread* self_;
  };

  class Guard {
   public:
    [[gnu::always_inline]] explicit Guard(GroupLock& lock) noexcept : self_(enter_owned(lock)) {
      if (self_ == nullptr) [[unlikely]] {
        held_ = &lock.enter_slowly();
        self_ = current;
      }
    }
    [[gnu::always_inline]] ~Guard() {
      self_->step(std::memory_order_release);
      if (held_ != nullptr) [[unlikely]] {
        held_->unlock();
      }
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

   private:
    Thread* self_;
    std::mutex* held_ = nullptr;
  };

  /// Makes this lock and `other` one lock, for good. The caller holds neither.
  void join(GroupLock& other);

  /// Returns once every other thread that held a lock has let go of it, and so has stopped using
  /// any key that was withdrawn before. Call it after a heavy fence, with no other mutex held.
  static void await_holders() noexcept;

  /// Forgets the threads that a forked child does not have.
  static void reset_in_child() noexcept;

 private:
  /// Null unless this thread owns the bias.
  [[gnu::always_inline]] static Thread* enter_owned(GroupLock& lock) noexcept {
    Thread* const self = current;
    const Core* core = lock.core_.load(std::memory_order_acquire);
    if (core->owner.load(std::memory_order_relaxed) != self) [[unlikely]] {
      return nullptr;
    }
    [[assume(self != nullptr)]];  // A lock always has an owner, if only `nobody`.
    self->step(std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Pairs with `take`'s heavy fence.
    if (core->owner.load(std::memory_order_relaxed) != self) [[unlikely]] {
      self->step(std::memory_order_release);
      return nullptr;
    }
    return self;
  }
  static Thread& enrol();
  static void await_exit(const Thread& thread, bool unless_parked) noexcept;
  Core& take() noexcept;
  std::mutex& enter_slowly() noexcept;

  static Thread nobody;
  static std::atomic<Thread*> threads;
  [[gnu::tls_model("initial-exec")]] static constinit inline thread_local Thread* current = nullptr;

  std::shared_ptr<Core> origin_ = std::make_shared<Core>();  ///< Keeps the whole chain alive.
  std::atomic<Core*> core_{origin_.get()};
};

}  // namespace verbena::shm
