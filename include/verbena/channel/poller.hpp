#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <verbena/channel/channel.hpp>
#include <verbena/channel/listener.hpp>
#include <verbena/channel/reactor.hpp>

namespace verbena {

struct PollEvent {
  enum class Kind {
    /// Requests of `channel` have completed: test its handles. It is not repeated until more do.
    progress,
    /// `channel` has ended, and its `state()` and `error()` say why. This is its last event, and
    /// requests may have completed just before.
    ended,
    /// A watched listener or descriptor has work. It is repeated while that lasts.
    readable,
  };

  Kind kind;
  /// The channel's, or the one given to `watch`.
  std::uint64_t token = 0;
  /// Where the channel is now. Null for `readable`.
  Channel* channel = nullptr;
};

/// Lets one thread wait on many channels and listeners. A channel joins by being made with
/// `ChannelOptions::poller`, and leaves by being destroyed; it stays yours. The channels share
/// completion queues, so idle ones add nothing to the cost of a poll. Idle peers are probed, and
/// one's failure leaves the others alone.
///
/// A wait on any one of its channels takes completions for all, and their events keep.
///
/// Thread safety: one thread at a time, together with its channels.
class Poller {
 public:
  explicit Poller(const Context& context);
  explicit Poller(const ProtectionDomain& pd) : Poller(pd.context()) {}
  Poller(Poller&&) noexcept;
  Poller& operator=(Poller&&) noexcept;
  /// Its channels go on working.
  ~Poller();

  /// The next event, with each channel taking its turn. Empty at the deadline.
  std::optional<PollEvent> wait(Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*reactor_, site);
    return await_event(deadline);
  }
  /// The same without blocking.
  std::optional<PollEvent> poll(CallSite site = caller()) {
    const detail::Call call(*reactor_, site);
    return take_event();
  }

  /// Reports `readable` when `listener.try_accept()` has work, until the listener is destroyed.
  void watch(const Listener& listener, std::uint64_t token = 0) {
    watch(listener.descriptor(), token);
  }
  void forget(const Listener& listener) noexcept { forget(listener.descriptor()); }
  /// The same for any descriptor, such as a `Connector`'s, or an eventfd that stops the loop.
  void watch(int descriptor, std::uint64_t token);
  void forget(int descriptor) noexcept;

  /// For an event loop of your own: call `poll` until it is empty, then `arm`, and sleep until this
  /// is readable. That covers completions, probes and all that is watched.
  int descriptor() const noexcept;
  void arm(CallSite site = caller()) {
    const detail::Call call(*reactor_, site);
    prepare_to_sleep();
  }

  /// For waiting on a condition that spans channels.
  Reactor& reactor() const noexcept { return *reactor_; }

 private:
  friend struct PollerRef;
  class Watches;

  std::optional<PollEvent> await_event(Deadline deadline);
  std::optional<PollEvent> take_event();
  void prepare_to_sleep();
  std::optional<PollEvent> next_event();
  std::optional<PollEvent> next_channel_event() noexcept;

  std::shared_ptr<Reactor> reactor_;
  std::unique_ptr<Watches> watches_;
};

}  // namespace verbena
