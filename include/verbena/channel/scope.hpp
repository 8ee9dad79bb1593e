#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>

#include <verbena/channel/batch.hpp>
#include <verbena/channel/core.hpp>
#include <verbena/channel/pending.hpp>

namespace verbena {

/// Posts requests without waiting, and answers for all of them: none is in flight once it is gone.
/// The handles that it returns may be discarded, a post to a full queue waits for room, and its
/// memory is constant, so a plain loop streams.
///
/// `Channel::scope` runs one around a function. To hold one yourself, construct it and call `wait`
/// before it dies; otherwise it cancels what is unfinished.
///
/// Thread safety: one thread at a time, together with its channel.
class Scope {
  using Operation = detail::Operation;

 public:
  /// `deadline` bounds every wait on the channel while the scope lives. Scopes with deadlines must
  /// end in the reverse order of their start.
  explicit Scope(Channel& channel, Deadline deadline = {}) noexcept;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  // These are as `Channel`'s calls of the same names, but return at once.

  [[gnu::always_inline]] Pending<> send(Slices from, SendOptions options = {},
                                        CallSite site = caller()) {
    const detail::Call call(core_, site);
    return track(Operation::send, core_.post<Operation::send>(from, {}, options, {}));
  }
  [[gnu::always_inline]] Pending<Received> receive(MutableSlices into = {},
                                                   CallSite site = caller()) {
    const detail::Call call(core_, site);
    detail::ChannelCore& core = core_;
    const auto [sequence, result] = core.post_receive(into, {});
    last_receive_ = sequence;
    return {core, Operation::receive, sequence, false, *result};
  }
  [[gnu::always_inline]] Pending<> write(Slices from, RemoteBytes to, SendOptions options = {},
                                         CallSite site = caller()) {
    const detail::Call call(core_, site);
    return track(Operation::write, core_.post<Operation::write>(from, to, options, {}));
  }
  [[gnu::always_inline]] Pending<> read(MutableSlices into, RemoteBytes from,
                                        ReadOptions options = {}, CallSite site = caller()) {
    const detail::Call call(core_, site);
    return track(Operation::read,
                 core_.post<Operation::read>(
                     into, from, {.fence = options.fence, .signal = options.signal}, {}));
  }
  Pending<std::uint64_t> fetch_add(RemoteSpan<std::uint64_t> target, std::uint64_t addend,
                                   ReadOptions options = {}, CallSite site = caller()) {
    const detail::Call call(core_, site);
    return track(core_.post_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, target, addend, 0, options, {}));
  }
  Pending<std::uint64_t> compare_swap(RemoteSpan<std::uint64_t> target, std::uint64_t expected,
                                      std::uint64_t desired, ReadOptions options = {},
                                      CallSite site = caller()) {
    const detail::Call call(core_, site);
    return track(
        core_.post_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, target, expected, desired, options, {}));
  }
  template <std::invocable<ChannelBatch&> Fill>
  Pending<> batch(Fill&& fill, CallSite site = caller()) {
    return track_many(Operation::transfer, ChannelBatch::run(core_, {}, fill, site));
  }
  Pending<> write_many(std::span<const WriteItem> items, CallSite site = caller()) {
    const detail::Call call(core_, site);
    return track_many(Operation::write, core_.post_many(items, {}));
  }
  Pending<> read_many(std::span<const ReadItem> items, CallSite site = caller()) {
    const detail::Call call(core_, site);
    return track_many(Operation::read, core_.post_many(items, {}));
  }

  /// Posts a receive into each buffer, in chains. `next_received` gives the results.
  void receive_many(std::span<const Slice<std::byte>> buffers, CallSite site = caller()) {
    const detail::Call call(core_, site);
    core_.post_receives(buffers, last_receive_);
  }

  /// Waits for the oldest receive that this call has not given yet, among all that were posted on
  /// the channel since the scope began. Stay within `receive_depth` of the newest. A missed
  /// deadline ends the channel.
  [[gnu::always_inline]] Received next_received(Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(core_, site);
    if (core_.is_overwritten(next_receive_)) [[unlikely]] {  // Also true of one not complete yet.
      await_next(deadline);
    }
    return static_cast<Received>(core_.arrival(next_receive_++).value);
  }
  /// The same without blocking: it polls once.
  std::optional<Received> try_next_received(CallSite site = caller()) {
    const detail::Call call(core_, site);
    if (next_receive_ > core_.receives.completed && !test_next()) return std::nullopt;
    return next_received({}, site);
  }
  /// Whether `next_received` will return or throw at once. It does not poll.
  bool has_received() const noexcept {
    return next_receive_ <= core_.receives.completed || !core_.is_open();
  }

  // These are as `Pending`'s calls, for every request of the scope so far.

  void wait(Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(core_, site);
    await_all(deadline);
  }
  [[nodiscard]] bool wait_for(Deadline timeout, CallSite site = caller()) {
    const detail::Call call(core_, site);
    return watch_all(timeout);
  }
  [[nodiscard]] bool test(CallSite site = caller()) {
    const detail::Call call(core_, site);
    return test_all();
  }
  bool done() const noexcept { return has_succeeded() || !core_.is_open(); }
  void prompt(CallSite site = caller()) {
    const detail::Call call(core_, site);
    if (last_send_ > core_.sends.completed && core_.is_open()) {
      core_.ask_for_completion(Operation::transfer, last_send_);
    }
  }
  /// Afterwards `wait` has nothing to report.
  void cancel() noexcept;

  /// Throws `Errc::cancelled`, after cancelling, if the end of some request was never asked for.
  void expect_all_awaited();

 private:
  [[gnu::always_inline]] Pending<> track(Operation operation, detail::Sequence sequence) noexcept {
    last_send_ = sequence;
    return {core_, operation, sequence, false};
  }
  Pending<> track_many(Operation operation, detail::Sequence last) noexcept {
    last_send_ = std::max(last_send_, last);
    return {core_, operation, last, false};
  }
  Pending<std::uint64_t> track(detail::ChannelCore::AtomicSlot& result) noexcept {
    last_send_ = core_.sends.posted;
    return {core_, Operation::atomic, last_send_, false, result};
  }

  bool has_succeeded() const noexcept {
    return last_send_ <= core_.sends.completed && last_receive_ <= core_.receives.completed;
  }
  /// The last receive that is still wanted: `close` gives up those that are posted.
  detail::Sequence wanted_receive() const noexcept;
  void await_all(Deadline deadline);
  bool watch_all(Deadline timeout);
  bool test_all();
  void await_next(Deadline deadline);
  bool test_next();
  void expect_next_posted() const;

  detail::ChannelCore& core_;
  detail::CoreRef keep_alive_;
  detail::Sequence last_send_ = 0;
  detail::Sequence last_receive_ = 0;
  detail::Sequence next_receive_;
  std::optional<Deadline> outer_deadline_;
};

}  // namespace verbena
