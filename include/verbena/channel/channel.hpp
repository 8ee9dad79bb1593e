#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include <verbena/channel/batch.hpp>
#include <verbena/channel/core.hpp>
#include <verbena/channel/options.hpp>
#include <verbena/channel/pending.hpp>
#include <verbena/channel/reactor.hpp>
#include <verbena/channel/scope.hpp>

namespace verbena {

/// A reliable connection to one peer, and plain RC on the wire. `connect`, `Listener` and
/// `PreparedChannel` make one.
///
/// Each operation comes blocking (`send`), scoped (`Scope::send`) and unpolled (`post_send`).
/// Whenever memory is given back, by success, error, deadline or exception, no request of this side
/// touches it again. A request cannot be withdrawn, so a failure, a missed deadline and a
/// cancellation all end the channel. A bad argument does not: it throws, and nothing is posted.
///
/// Thread safety: one thread at a time.
class Channel {
  using Operation = detail::Operation;

 public:
  /// An empty handle, which can only be assigned, tested for emptiness and destroyed.
  Channel() noexcept = default;
  Channel(Channel&& other) noexcept;
  Channel& operator=(Channel&& other) noexcept;
  /// Closes, allowing that 250 ms. During an exception it just ends, and the peer sees a crash.
  ~Channel();

  explicit operator bool() const noexcept { return static_cast<bool>(core_); }

  // Blocking.

  /// Returns once the message has met a receive of the peer's, however late that is posted.
  [[gnu::always_inline]] void send(Slices from, SendOptions options, Deadline deadline = {},
                                   CallSite site = caller()) {
    const detail::Call call(*core_, site);
    run<Operation::send>(from, {}, options, deadline);
  }
  [[gnu::always_inline]] void send(Slices from, Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    run<Operation::send>(from, {}, {}, deadline);
  }

  /// Returns once the peer's next send has landed in `into`, which must be long enough.
  [[gnu::always_inline]] Received receive(MutableSlices into = {}, Deadline deadline = {},
                                          CallSite site = caller()) {
    const detail::Call call(*core_, site);
    detail::ChannelCore& core = *core_;
    const auto [sequence, result] = core.post_receive(into, deadline);
    core.await_newest(Operation::receive, sequence, deadline);
    return static_cast<Received>(result->value);
  }

  /// Copies `from`, of any length, to the front of `to`.
  [[gnu::always_inline]] void write(Slices from, RemoteBytes to, SendOptions options,
                                    Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    run<Operation::write>(from, to, options, deadline);
  }
  [[gnu::always_inline]] void write(Slices from, RemoteBytes to, Deadline deadline = {},
                                    CallSite site = caller()) {
    const detail::Call call(*core_, site);
    run<Operation::write>(from, to, {}, deadline);
  }

  /// Fills `into`, of any length, from the front of `from`.
  [[gnu::always_inline]] void read(MutableSlices into, RemoteBytes from, ReadOptions options,
                                   Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    run<Operation::read>(into, from, {.fence = options.fence}, deadline);
  }
  [[gnu::always_inline]] void read(MutableSlices into, RemoteBytes from, Deadline deadline = {},
                                   CallSite site = caller()) {
    const detail::Call call(*core_, site);
    run<Operation::read>(into, from, {}, deadline);
  }

  /// These act on the first word of `target`, and return its old value. After a failure or a missed
  /// deadline, it is unknown whether they took effect.
  std::uint64_t fetch_add(RemoteSpan<std::uint64_t> target, std::uint64_t addend,
                          Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return run_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, target, addend, 0, deadline);
  }
  std::uint64_t compare_swap(RemoteSpan<std::uint64_t> target, std::uint64_t expected,
                             std::uint64_t desired, Deadline deadline = {},
                             CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return run_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, target, expected, desired, deadline);
  }

  /// Runs `fill(ChannelBatch&)`, and waits for all that it added.
  template <std::invocable<ChannelBatch&> Fill>
  void batch(Fill&& fill, Deadline deadline = {}, CallSite site = caller()) {
    post_batch(fill, deadline, site).wait(deadline, site);
  }
  /// A batch of any length. Every item is checked before the first is posted.
  void write_many(std::span<const WriteItem> items, Deadline deadline = {},
                  CallSite site = caller()) {
    post_write_many(items, deadline, site).wait(deadline, site);
  }
  void read_many(std::span<const ReadItem> items, Deadline deadline = {},
                 CallSite site = caller()) {
    post_read_many(items, deadline, site).wait(deadline, site);
  }

  /// Waits for every send, write, read and atomic posted so far.
  void flush(Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    core_->await(Operation::transfer, core_->last_request(), deadline);
  }

  // Scoped.

  /// Runs `body(Scope&)`, waits for its requests, and returns what it returned. If it throws, they
  /// are cancelled. `deadline` bounds every wait inside.
  template <std::invocable<Scope&> Body>
  auto scope(Body&& body, Deadline deadline = {}, CallSite site = caller()) {
    return run_scope(body, deadline, [site](Scope& scope) { scope.wait({}, site); });
  }
  /// The same, but `body` must wait for its requests itself. Leaving one is an error.
  template <std::invocable<Scope&> Body>
  auto manual_scope(Body&& body, Deadline deadline = {}) {
    return run_scope(body, deadline, [](Scope& scope) { scope.expect_all_awaited(); });
  }

  // Unpolled. Dropping the handle cancels. These block, until the deadline, only if the queue is
  // full.

  [[nodiscard, gnu::always_inline]] Pending<> post_send(Slices from, SendOptions options = {},
                                                        Deadline deadline = {},
                                                        CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return post<Operation::send>(from, {}, options, deadline);
  }
  [[nodiscard, gnu::always_inline]] Pending<Received> post_receive(MutableSlices into = {},
                                                                   Deadline deadline = {},
                                                                   CallSite site = caller()) {
    const detail::Call call(*core_, site);
    detail::ChannelCore& core = *core_;
    const auto [sequence, result] = core.post_receive(into, deadline);
    return {core, Operation::receive, sequence, true, *result};
  }
  [[nodiscard, gnu::always_inline]] Pending<> post_write(Slices from, RemoteBytes to,
                                                         SendOptions options = {},
                                                         Deadline deadline = {},
                                                         CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return post<Operation::write>(from, to, options, deadline);
  }
  [[nodiscard, gnu::always_inline]] Pending<> post_read(MutableSlices into, RemoteBytes from,
                                                        ReadOptions options = {},
                                                        Deadline deadline = {},
                                                        CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return post<Operation::read>(into, from, {.fence = options.fence, .signal = options.signal},
                                 deadline);
  }
  [[nodiscard]] Pending<std::uint64_t> post_fetch_add(RemoteSpan<std::uint64_t> target,
                                                      std::uint64_t addend,
                                                      ReadOptions options = {},
                                                      Deadline deadline = {},
                                                      CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return post_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, target, addend, 0, options, deadline);
  }
  [[nodiscard]] Pending<std::uint64_t> post_compare_swap(
      RemoteSpan<std::uint64_t> target, std::uint64_t expected, std::uint64_t desired,
      ReadOptions options = {}, Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return post_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, target, expected, desired, options, deadline);
  }
  template <std::invocable<ChannelBatch&> Fill>
  [[nodiscard]] Pending<> post_batch(Fill&& fill, Deadline deadline = {},
                                     CallSite site = caller()) {
    return {*core_, Operation::transfer, ChannelBatch::run(*core_, deadline, fill, site), true};
  }
  [[nodiscard]] Pending<> post_write_many(std::span<const WriteItem> items, Deadline deadline = {},
                                          CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return {*core_, Operation::write, core_->post_many(items, deadline), true};
  }
  [[nodiscard]] Pending<> post_read_many(std::span<const ReadItem> items, Deadline deadline = {},
                                         CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return {*core_, Operation::read, core_->post_many(items, deadline), true};
  }
  /// Stands for all that `flush` would wait for. Dropping it cancels nothing.
  [[nodiscard]] Pending<> post_flush() {
    return {*core_, Operation::transfer, core_->last_request(), false};
  }

  /// How many more requests can be posted without waiting. It grows as completions are taken, and
  /// is zero once the channel has ended.
  std::size_t send_room() const noexcept { return core_->sends.room(); }
  std::size_t receive_room() const noexcept { return core_->receives.room(); }
  std::size_t send_depth() const noexcept { return core_->sends.depth; }
  std::size_t receive_depth() const noexcept { return core_->receives.depth; }

  /// The longest send. A longer write or read takes several requests.
  std::size_t max_message_bytes() const noexcept { return core_->max_message_bytes(); }

  /// These throw if the operation would refuse its arguments, and post nothing.
  void check_write(Slices from, RemoteBytes to, CallSite site = caller()) const {
    const detail::Call call(*core_, site);
    core_->check(Operation::write, from, to);
  }
  void check_read(MutableSlices into, RemoteBytes from, CallSite site = caller()) const {
    const detail::Call call(*core_, site);
    core_->check(Operation::read, into, from);
  }

  /// What drives this channel: its own, or its poller's.
  Reactor& reactor() const noexcept { return core_->reactor(); }

  // The connection.

  /// Flushes, tells the peer, and gives up the receives that are posted. The peer gets all that was
  /// sent, and then `Errc::peer_closed`. Throws only if the flush fails; does nothing once ended.
  void close(Deadline deadline = {}) { core_->close(deadline); }

  /// `close` in steps that do not wait for the peer: call it whenever the reactor has made
  /// progress, and post nothing more, until it returns true.
  [[nodiscard]] bool try_close() { return core_->try_close(); }

  /// Ends it at once, cancelling every request. The peer sees a crash.
  void abort() noexcept { core_->abort(); }

  /// As of the last completion or probe that was taken.
  ChannelState state() const noexcept { return core_->state(); }
  bool is_open() const noexcept { return core_->is_open(); }
  /// Why it ended, once it has.
  const std::optional<Error>& error() const noexcept { return core_->error(); }

  /// After a two-step connection: says that the peer has made its handshake too, so that probes
  /// may start. Otherwise they start with the first request that succeeds.
  void assume_peer_ready() noexcept { core_->peer_is_ready = true; }

  const std::string& peer() const noexcept { return core_->peer; }
  std::optional<Rank> rank() const noexcept { return core_->rank; }
  /// Changes what errors call the peer.
  void set_peer(std::string name, std::optional<Rank> rank = {}) {
    core_->peer = std::move(name);
    core_->rank = rank;
  }
  std::uint64_t token() const noexcept { return core_->token; }
  void set_token(std::uint64_t token) noexcept { core_->token = token; }

  ChannelCounters counters() const noexcept { return core_->counters(); }
  const ProtectionDomain& pd() const noexcept { return queue_pair().pd(); }
  /// For its capacity, path and attributes. Post only through the channel.
  const RcQueuePair& queue_pair() const noexcept { return core_->queue_pair(); }
  ibv_qp* native() const noexcept { return queue_pair().native(); }

 private:
  friend class PreparedChannel;
  friend class Scope;
  friend class detail::MessengerLink;

  explicit Channel(detail::CoreRef core) noexcept;

  template <Operation Op>
  [[gnu::always_inline]] void run(const Slices& local, const RemoteBytes& remote,
                                  const SendOptions& options, Deadline deadline) {
    detail::ChannelCore& core = *core_;
    SendOptions signalled = detail::rebuilt(options);
    signalled.signal = true;
    core.await_newest(Op, core.post<Op>(local, remote, signalled, deadline), deadline);
  }

  template <Operation Op>
  [[gnu::always_inline]] Pending<> post(const Slices& local, const RemoteBytes& remote,
                                        const SendOptions& options, Deadline deadline) {
    detail::ChannelCore& core = *core_;
    SendOptions own = detail::rebuilt(options);
    own.signal |= core.has_poller;  // Its end must raise an event.
    return {core, Op, core.post<Op>(local, remote, own, deadline), true};
  }

  Pending<std::uint64_t> post_atomic(ibv_wr_opcode opcode, RemoteSpan<std::uint64_t> target,
                                     std::uint64_t compare_add, std::uint64_t swap,
                                     ReadOptions options, Deadline deadline) {
    options.signal |= core_->has_poller;
    auto& result = core_->post_atomic(opcode, target, compare_add, swap, options, deadline);
    return {*core_, Operation::atomic, core_->sends.posted, true, result};
  }

  [[gnu::always_inline]] std::uint64_t run_atomic(ibv_wr_opcode opcode,
                                                  const RemoteSpan<std::uint64_t>& target,
                                                  std::uint64_t compare_add, std::uint64_t swap,
                                                  Deadline deadline) {
    detail::ChannelCore& core = *core_;
    const auto& result =
        core.post_atomic(opcode, target, compare_add, swap, {.signal = true}, deadline);
    core.await_newest(Operation::atomic, core.sends.posted, deadline);
    return result.value;
  }

  template <class Body, class Finish>
  auto run_scope(Body& body, Deadline deadline, Finish finish) {
    Scope scope(*this, deadline);
    if constexpr (std::is_void_v<std::invoke_result_t<Body&, Scope&>>) {
      body(scope);
      finish(scope);
    } else {
      auto result = body(scope);
      finish(scope);
      return result;
    }
  }

  detail::CoreRef core_;
};

}  // namespace verbena
