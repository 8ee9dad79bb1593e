#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <functional>
#include <vector>

#include <verbena/channel/checked.hpp>
#include <verbena/deadline.hpp>
#include <verbena/verbs/completion_queue.hpp>
#include <verbena/verbs/context.hpp>

namespace verbena {

class Channel;
class Poller;

namespace detail {
class ChannelCore;
}

/// Takes completions and checks on idle peers, for one channel or for all of a `Poller`'s. Every
/// wait of those channels runs its loop. Use it directly to wait for a condition of your own, or
/// to drive channels from an event loop:
///
///     while (!pending.test()) sleep_until_readable(reactor.descriptor(), reactor.arm());
///
/// Thread safety: one thread at a time, together with its channels.
class Reactor {
 public:
  Reactor(const Context& context, bool shared);
  Reactor(const Reactor&) = delete;
  Reactor& operator=(const Reactor&) = delete;
  ~Reactor();

  /// Takes some of the completions that are ready, and returns whether there were any. It posts
  /// the probes that are due, and does not wait for any peer.
  bool poll(CallSite site = caller()) {
    const detail::Call call(*this, site);
    return take_or_probe();
  }

  /// Takes completions until `done()` holds, or returns false at the deadline. It spins for a few
  /// microseconds, yields the core for some more, and then sleeps until a completion, the next
  /// probe, or input on `also_readable`. It cancels nothing.
  ///
  /// A request's completion is only sure to come once its `Pending` or `Scope` has been tested or
  /// prompted.
  template <std::predicate Done>
  bool wait_until(Done&& done, Deadline deadline = {}, int also_readable = -1,
                  CallSite site = caller()) {
    const detail::Call call(*this, site);
    for (Wait wait{deadline, also_readable}; !done();) {
      if (take() && done()) break;
      if (--wait.polls_left == 0 && !rest(wait)) return done();
    }
    return true;
  }

  /// A number that changes whenever a completion is taken or a channel ends.
  std::uint64_t progress() const noexcept { return batches_; }

  /// Readable when a completion has come since `arm`.
  int descriptor() const noexcept { return events_.descriptor(); }

  /// Call it before each sleep on `descriptor`. Returns when to wake at the latest: the time of
  /// the next probe, or one that has passed if it found something to do.
  Deadline arm(CallSite site = caller()) {
    const detail::Call call(*this, site);
    return prepare_to_sleep();
  }

  /// Whether it is a `Poller`'s.
  bool is_shared() const noexcept { return shared_; }
  /// Calls `claim` for each channel that has an event waiting at the poller, which drops those
  /// for which it returns true. The function must not use the channels.
  void claim_events(const std::function<bool(const Channel*)>& claim);

 private:
  friend class detail::ChannelCore;
  friend class detail::CheckedCall;
  friend class Poller;

  /// How far one wait has come.
  struct Wait {
    Deadline deadline;
    int also_readable;
    std::uint32_t polls_left = 4;
    enum class Stage { fresh, untimed, timed, armed } stage = Stage::fresh;
    std::uint64_t activity_seen = 0;
    Deadline::Clock::time_point idle_since{};
  };

  struct Queue {
    CompletionQueue cq;
    std::uint32_t reserved = 0;
  };

  /// A channel's place here.
  struct Seat {
    std::uint32_t index = 0;
    std::uint32_t queue = 0;
    std::uint32_t entries = 0;
  };

  bool take();
  bool take_or_probe();
  Deadline prepare_to_sleep();
  /// For a completion that a channel has polled itself.
  void dispatch(const ibv_wc& completion);
  /// Decides how the wait goes on, and returns false at its deadline.
  bool rest(Wait& wait);
  void sleep(const Wait& wait);
  void request_events();
  bool probe_if_due(Deadline::Clock::time_point now);
  void fail_channels_of(const Queue& queue) noexcept;
  void end_failed_channels();
  /// A clock that costs a few nanoseconds and moves every few milliseconds.
  static Deadline::Clock::time_point coarse_now() noexcept;

  Seat join(detail::ChannelCore& channel, std::uint32_t entries,
            std::chrono::milliseconds probe_interval);
  std::uint32_t queue_with_room(std::uint32_t entries);
  void leave(detail::ChannelCore& channel, const Seat& seat) noexcept;

  /// The channels with news for the poller, oldest first.
  void push_ready(detail::ChannelCore& channel) noexcept;
  void remove_ready(detail::ChannelCore& channel) noexcept;

  std::vector<Queue> queues_;
  std::vector<detail::ChannelCore*> channels_;  // By seat. Null where it is free.
  std::uint64_t batches_ = 0;
  bool has_failures_ = false;
  bool draining_ = false;
  bool shared_;
  detail::ChannelCore* first_ready_ = nullptr;
  detail::ChannelCore* last_ready_ = nullptr;
  std::uint64_t sleeps_ = 0;
  std::chrono::milliseconds probe_interval_ = std::chrono::hours(1);
  Deadline::Clock::time_point next_probe_{};
  std::vector<std::uint32_t> free_seats_;
  Context context_;
  CompletionChannel events_;
  detail::Occupancy occupancy_;
};

}  // namespace verbena
