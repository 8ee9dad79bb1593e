#pragma once

#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <verbena/asio/detail/waiter.hpp>

#include VERBENA_ASIO_HEADER(cancellation_type)
#include VERBENA_ASIO_HEADER(defer)
#include VERBENA_ASIO_HEADER(posix/stream_descriptor)
#include VERBENA_ASIO_HEADER(steady_timer)

namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

/// Where a driver gets its news. Without `arm`, it sleeps at once.
struct Source {
  int descriptor = -1;
  /// Takes news, and returns a number that changes whenever there has been some, whoever took it.
  /// Without it, the operations are tried in every turn.
  std::function<std::uint64_t()> poll;
  /// After this, news makes the descriptor readable. Returns when to wake at the latest.
  std::function<Deadline()> arm;
  /// Where many subjects share the descriptor: offers the `identity` of each that has had news,
  /// until the function claims it. Without it, any news has all operations tried.
  std::function<void(const std::function<bool(const void*)>&)> offer_news;
  const void* identity = nullptr;
};

/// One subject's, for its two directions.
using Lanes = std::array<Lane, 2>;

/// The one wait loop, for all operations that share a descriptor: any of them may take the
/// completion that another waits for. It polls in short turns, between which the executor runs
/// other handlers. When nothing has happened for a while, it sleeps on the descriptor.
///
/// Thread safety: hold `lock()` for every other call, and while touching what the operations touch.
class Driver : public std::enable_shared_from_this<Driver> {
 public:
  Driver(const Executor& executor, Source source)
      : executor_(executor),
        source_(std::move(source)),
        readable_(executor, source_.descriptor),
        timer_(executor) {}

  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }

  void enrol(const void* identity, Lanes& lanes) { subjects_[identity] = &lanes; }
  void forget(const void* identity) noexcept { subjects_.erase(identity); }

  /// Takes the operation over.
  void submit(Lane& lane, Waiter& waiter) {
    if (!lane.is_listed) lanes_.push_back(&lane);
    lane.is_listed = true;
    lane.push(waiter);
    ++waiting_;
    next_deadline_ = std::min(next_deadline_, waiter.deadline);
    advance(lane);
    stir();
  }

  /// Only terminal cancellation may have lasting effects.
  void cancel(Waiter& waiter, asio::cancellation_type type) {
    using Type = asio::cancellation_type;
    if (waiter.lane == nullptr) return;
    if ((type & (waiter.is_committed() ? Type::terminal : Type::all)) == Type::none) return;
    stir(*waiter.lane);
    withdraw(waiter, Withdrawal::cancelled);
  }

  /// Withdraws all of a lane's operations, and forgets the lane.
  void clear(Lane& lane, Withdrawal reason) {
    lane.for_each([&](Waiter& waiter) { withdraw(waiter, reason); });
    if (std::exchange(lane.is_listed, false)) std::erase(lanes_, &lane);
    if (std::exchange(lane.is_due, false)) std::erase(due_, &lane);
    stir();
  }

  /// Says that somebody else may have taken news, or emptied the descriptor.
  void stir() {
    has_news_ = true;
    wake();
    queue_turn();
  }

  /// The same, and that this lane may be able to go on without any news.
  void stir(Lane& lane) {
    make_due(lane);
    stir();
  }

  /// Withdraws every operation without completing it, and hands them over.
  void abandon(std::vector<Waiter*>& into) {
    for (Lane* lane : lanes_) {
      lane->for_each([&](Waiter& waiter) {
        remove(waiter);
        waiter.withdraw(Withdrawal::cancelled);
        into.push_back(&waiter);
      });
    }
  }

  /// Call it before the source dies, and submit nothing more. The descriptor stays open.
  void retire() {
    wake();
    readable_.release();
  }

 private:
  using Clock = Deadline::Clock;

  static constexpr int polls_per_turn = 16;
  /// Longer than a round trip between two cores.
  static constexpr std::chrono::microseconds spin_time{4};
  /// About what it costs both sides to sleep and be woken.
  static constexpr std::chrono::microseconds poll_time{50};

  void remove(Waiter& waiter) noexcept {
    waiter.lane->remove(waiter);
    --waiting_;
  }

  void withdraw(Waiter& waiter, Withdrawal reason) {
    remove(waiter);
    waiter.withdraw(reason);
    waiter.complete();
  }

  void advance(Lane& lane) {
    while (Waiter* ended = lane.advance()) {
      remove(*ended);
      ended->complete();
    }
  }

  void advance_all() {
    std::erase_if(lanes_, [this](Lane* lane) {
      advance(*lane);
      lane->is_listed = lane->oldest() != nullptr;
      return !lane->is_listed;
    });
  }

  void make_due(Lane& lane) {
    if (!source_.offer_news || lane.oldest() == nullptr || lane.is_due) return;
    due_.push_back(&lane);
    lane.is_due = true;
  }

  /// So a message costs the same however many idle subjects share the descriptor.
  void advance_those_with_news() {
    if (!source_.offer_news) return advance_all();
    source_.offer_news([this](const void* identity) {
      const auto found = subjects_.find(identity);
      if (found == subjects_.end()) return false;
      for (Lane& lane : *found->second) make_due(lane);
      return true;
    });
    while (!due_.empty()) {
      Lane& lane = *due_.front();
      due_.pop_front();
      lane.is_due = false;
      advance(lane);
    }
  }

  void queue_turn() {
    if (waiting_ == 0 || std::exchange(turn_is_queued_, true)) return;
    asio::defer(executor_, [self = shared_from_this()] {
      const auto held = self->lock();
      self->turn_is_queued_ = false;
      self->turn();
    });
  }

  void turn() {
    if (waiting_ == 0) return;
    if (source_.poll) poll();
    const Clock::time_point now = Clock::now();
    if (has_news_) idle_since_ = now;
    if (std::exchange(has_news_, false) || !source_.poll) advance_those_with_news();
    if (now >= next_deadline_.when()) expire(now);

    if (waiting_ == 0 || turn_is_queued_) return;
    if (!source_.arm || now - idle_since_ >= poll_time) return sleep();
    if (now - idle_since_ >= spin_time) ::sched_yield();  // The peer may be waiting for this core.
    queue_turn();
  }

  void poll() {
    for (int count = 0; count < polls_per_turn; ++count) {
      const std::uint64_t progress = source_.poll();
      has_news_ |= std::exchange(progress_, progress) != progress;
      if (has_news_) return;
    }
  }

  void expire(Clock::time_point now) {
    next_deadline_ = Deadline::never();
    for (Lane* lane : lanes_) {
      lane->for_each([&](Waiter& waiter) {
        if (now >= waiter.deadline.when()) {
          withdraw(waiter, Withdrawal::timed_out);
          stir(*lane);
        } else {
          next_deadline_ = std::min(next_deadline_, waiter.deadline);
        }
      });
    }
  }

  void sleep() {
    Deadline latest = next_deadline_;
    if (source_.arm) {
      latest = std::min(latest, source_.arm());
      advance_all();  // For what came just before the arming, and so raises no event.
      const bool has_news = source_.poll && source_.poll() != progress_;
      if (waiting_ == 0 || has_news || latest.expired()) return stir();
    }

    const auto resume = [self = shared_from_this()](const ErrorCode& error) {
      if (error == asio::error::operation_aborted) return;
      const auto held = self->lock();
      self->stir();
    };
    is_asleep_ = true;
    readable_.async_wait(asio::posix::descriptor_base::wait_read, resume);
    if (latest.is_never()) return;
    timer_.expires_at(latest.when());
    timer_.async_wait(resume);
  }

  /// No wait may be left behind, or it would keep the context running.
  void wake() {
    if (!std::exchange(is_asleep_, false)) return;
    readable_.cancel();
    timer_.cancel();
  }

  /// Recursive, for a function that is applied to one channel of a poller and touches another.
  std::recursive_mutex mutex_;
  Executor executor_;
  Source source_;
  asio::posix::stream_descriptor readable_;
  asio::steady_timer timer_;

  /// Every lane with operations, and some that have just emptied.
  std::vector<Lane*> lanes_;
  /// Those that the next turn tries, if the source offers news.
  std::deque<Lane*> due_;
  std::unordered_map<const void*, Lanes*> subjects_;
  std::size_t waiting_ = 0;
  /// No later than any operation's.
  Deadline next_deadline_;
  std::uint64_t progress_ = 0;
  Clock::time_point idle_since_;
  bool has_news_ = false;
  bool turn_is_queued_ = false;
  bool is_asleep_ = false;
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
