#pragma once

#include <verbena/asio/detail/library.hpp>
#include <verbena/deadline.hpp>

namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

class Lane;

/// Why an operation is withdrawn.
enum class Withdrawal { cancelled, timed_out, destroyed };

/// An operation as its `Driver` sees it. No call here blocks or runs the handler.
class Waiter {
 public:
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;

  /// Returns whether it has done all that the next in its lane must wait for.
  virtual bool start() noexcept = 0;
  /// Once it has started: whether it has ended, well or badly.
  virtual bool test() noexcept = 0;
  /// Whether withdrawing it now would have lasting effects.
  virtual bool is_committed() noexcept = 0;
  /// Ends it, and leaves its memory quiet.
  virtual void withdraw(Withdrawal reason) noexcept = 0;
  /// Once it has ended: posts the handler, and with it the ownership of this object.
  virtual void complete() = 0;
  /// Frees it and the handler, which is never called.
  virtual void destroy() noexcept = 0;

  const Deadline deadline;
  /// Null unless it is waiting.
  Lane* lane = nullptr;

 protected:
  explicit Waiter(Deadline deadline) noexcept : deadline(deadline) {}
  ~Waiter() = default;

 private:
  friend class Lane;

  Waiter* previous_ = nullptr;
  Waiter* next_ = nullptr;
};

/// Operations that start in order and end in order, such as all that send on one channel. So
/// however many wait, only two need to be tried.
class Lane {
 public:
  Waiter* oldest() const noexcept { return oldest_; }

  void push(Waiter& waiter) noexcept {
    waiter.lane = this;
    waiter.previous_ = std::exchange(newest_, &waiter);
    (waiter.previous_ != nullptr ? waiter.previous_->next_ : oldest_) = &waiter;
    if (unstarted_ == nullptr) unstarted_ = &waiter;
  }

  void remove(Waiter& waiter) noexcept {
    waiter.lane = nullptr;
    (waiter.previous_ != nullptr ? waiter.previous_->next_ : oldest_) = waiter.next_;
    (waiter.next_ != nullptr ? waiter.next_->previous_ : newest_) = waiter.previous_;
    if (unstarted_ == &waiter) unstarted_ = waiter.next_;
  }

  /// Starts those that can start, and returns the oldest if that has ended.
  Waiter* advance() noexcept {
    while (unstarted_ != nullptr && unstarted_->start()) unstarted_ = unstarted_->next_;
    return oldest_ != unstarted_ && oldest_->test() ? oldest_ : nullptr;
  }

  /// `visit` may remove the one that it is given.
  template <class Visit>
  void for_each(Visit visit) {
    for (Waiter* next = oldest_; next != nullptr;) visit(*std::exchange(next, next->next_));
  }

  /// Whether its driver lists it, and whether among those to try next.
  bool is_listed = false;
  bool is_due = false;

 private:
  Waiter* oldest_ = nullptr;
  Waiter* newest_ = nullptr;
  Waiter* unstarted_ = nullptr;
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
