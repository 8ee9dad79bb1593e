#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <verbena/channel/endpoint.hpp>
#include <verbena/channel/options.hpp>
#include <verbena/channel/reactor.hpp>
#include <verbena/channel/work_queue.hpp>
#include <verbena/deadline.hpp>
#include <verbena/verbs/pool_leases.hpp>
#include <verbena/verbs/protection_domain.hpp>

namespace verbena {

class Channel;
class ChannelBatch;
class Poller;

namespace detail {

class MessengerLink;

/// What `Channel`, `Scope` and `Pending` are views of. The common post is inline here; all else is
/// in src/channel/: core_post.cpp, core_wait.cpp, core_open.cpp and core_end.cpp.
class ChannelCore {
 public:
  using AtomicSlot = ResultSlot<std::uint64_t>;
  struct PostedReceive {
    Sequence sequence;
    ResultSlot<Arrival>* result;
  };
  static constexpr std::uint32_t most_slices = 256;

  ChannelCore(const ProtectionDomain& pd, const ChannelOptions& options);
  ChannelCore(const ChannelCore&) = delete;
  ChannelCore& operator=(const ChannelCore&) = delete;
  ~ChannelCore();

  // Posting. Each call waits for room until the deadline.

  /// A send, write or read.
  template <Operation Op>
  [[gnu::always_inline]] inline Sequence post(const Slices& local, const RemoteBytes& remote,
                                              const SendOptions& options, Deadline deadline);
  [[gnu::always_inline]] inline PostedReceive post_receive(const MutableSlices& into,
                                                           Deadline deadline);
  /// Keeps `last` at the last that was posted, even if it throws.
  void post_receives(std::span<const Slice<std::byte>> buffers, Sequence& last);
  /// Its sequence is `sends.posted`.
  [[gnu::always_inline]] inline AtomicSlot& post_atomic(ibv_wr_opcode opcode,
                                                        const RemoteSpan<std::uint64_t>& target,
                                                        std::uint64_t compare_add,
                                                        std::uint64_t swap, ReadOptions options,
                                                        Deadline deadline);
  Sequence post_many(std::span<const WriteItem> items, Deadline deadline);
  Sequence post_many(std::span<const ReadItem> items, Deadline deadline);

  /// Throws if a post would refuse these arguments.
  void check(Operation operation, const Slices& local, RemoteBytes remote) const;
  std::size_t max_message_bytes() const noexcept { return max_message_bytes_; }

  ResultSlot<Arrival>& arrival(Sequence receive) const noexcept {
    return arrivals_[receive & arrival_mask_];
  }
  /// Whether a later receive's result has taken this one's place.
  bool is_overwritten(Sequence receive) const noexcept {
    return receives.completed - receive > arrival_mask_;
  }

  /// The last on the send queue that is no probe.
  Sequence last_request() const noexcept {
    return sends.posted == last_probe_ ? before_last_probe_ : sends.posted;
  }

  // Waiting, for the request `sequence` of the queue that `operation` goes on.

  WorkQueue& queue_of(Operation operation) noexcept {
    return operation == Operation::receive ? receives : sends;
  }
  /// Throws unless it succeeds. A missed deadline ends the channel.
  [[gnu::always_inline]] void await(Operation operation, Sequence sequence, Deadline deadline) {
    if (operation == Operation::receive) return await_receive(sequence, deadline);
    await_sent(operation, sequence, deadline);
  }
  [[gnu::always_inline]] void await_sent(Operation operation, Sequence sequence,
                                         Deadline deadline) {
    if (sequence > sends.completed) [[unlikely]] {
      finish(operation, sequence, deadline);
    }
    sends.awaited = std::max(sends.awaited, sequence);
  }
  [[gnu::always_inline]] void await_receive(Sequence sequence, Deadline deadline) {
    if (sequence > receives.completed) {
      // For a lone receive that is complete already, one poll saves setting up a wait.
      if (receives.completed + 1 == receives.posted && is_open() &&
          poll_for(Operation::receive, sequence)) [[likely]] {
        receives.awaited = sequence;
        return;
      }
      finish(Operation::receive, sequence, deadline);
    }
    receives.awaited = std::max(receives.awaited, sequence);
  }
  /// The same for the request that has just been posted, with a signal.
  [[gnu::always_inline]] inline void await_newest(Operation operation, Sequence sequence,
                                                  Deadline deadline);
  void finish(Operation operation, Sequence sequence, Deadline deadline);
  /// These return whether it has succeeded, throw if it has failed, and cancel nothing.
  bool test(Operation operation, Sequence sequence);
  bool watch(Operation operation, Sequence sequence, Deadline deadline);
  /// Makes sure that a completion will tell of this request's end. The channel must be open.
  void ask_for_completion(Operation operation, Sequence sequence) {
    if (operation == Operation::receive) return;
    if (has_unsignalled(sequence)) {
      mark_tail(operation);
    } else if (last_request() > sends.completed + signal_interval_) {
      signal_every(longest_signal_interval_);  // The bursts have grown, or become a stream.
    }
  }
  /// Ends the channel unless the requests up to these turn out to have finished.
  void cancel(Sequence send, Sequence receive) noexcept;

  // Life.

  ChannelEndpoint endpoint() const;
  const QueuePairBase& prepared() const noexcept { return prepared_; }
  void handshake(const ChannelEndpoint& remote);
  /// `keeper` is what connected the queue pair, and is destroyed just before it.
  void assume_connected(const ChannelEndpoint& remote, std::shared_ptr<void> keeper);
  void close(Deadline deadline);
  bool try_close();
  void abort() noexcept;
  /// Ends the channel and frees all but the results, which handles may still ask for.
  void abandon() noexcept;

  bool is_open() const noexcept { return state_ == ChannelState::open; }
  ChannelState state() const noexcept { return state_; }
  const std::optional<Error>& error() const noexcept { return error_; }
  ChannelCounters counters() const noexcept;
  Reactor& reactor() const noexcept { return *reactor_; }
  const RcQueuePair& queue_pair() const noexcept { return qp_; }
  /// An error that names this channel's peer.
  Error make_error(std::error_code code, Operation operation, std::string cause,
                   std::string remedy = {}) const;

  WorkQueue sends;
  WorkQueue receives;
  /// Of handles. Not atomic: a channel and its handles belong to one thread at a time.
  std::uint32_t references = 0;
  bool has_poller = false;
  bool peer_is_ready = false;
  /// That of the innermost scope, which bounds every wait.
  Deadline scope_deadline;
  /// Null until the user has the channel.
  Channel* owner = nullptr;
  std::uint64_t token = 0;
  std::string peer;
  std::optional<Rank> rank;

 private:
  friend class CheckedCall;
  friend class MessengerLink;
  friend class checked::Ledger;
  friend class verbena::ChannelBatch;
  friend class verbena::Poller;
  friend class verbena::Reactor;

  /// Readable by the CPU and not pooled. The two flags are neighbours, so one comparison does.
  [[gnu::always_inline]] static bool is_ordinary(const RegionRecord& region) noexcept {
    static_assert(offsetof(RegionRecord, pooled) == offsetof(RegionRecord, cpu_readable) + 1);
    constexpr std::array<bool, 2> wanted{true, false};
    const char* flags =
        reinterpret_cast<const char*>(&region) + offsetof(RegionRecord, cpu_readable);
    return __builtin_memcmp(flags, wanted.data(), sizeof wanted) == 0;
  }
  /// One slice of ordinary memory of this domain, neither empty nor longer than a message.
  [[gnu::always_inline]] bool is_simple(const Slices& local) const noexcept {
    const RawSlice& slice = local.front();
    return local.size() == 1 && slice.region->domain == domain_ && is_ordinary(*slice.region) &&
           slice.bytes - 1 < max_message_bytes_;
  }
  /// Fills in all but the id, the memory and the signal.
  [[gnu::always_inline]] inline void describe(ibv_send_wr& request, Operation operation,
                                              const RemoteBytes& remote, const SendOptions& options,
                                              bool may_inline) const noexcept;
  static inline void describe_atomic(ibv_send_wr& request, ibv_wr_opcode opcode, RemoteBytes target,
                                     std::uint64_t compare_add, std::uint64_t swap,
                                     ReadOptions options) noexcept;
  /// Gives `request` its place in the queue, and a signal if it wants one or one is due.
  [[gnu::always_inline]] inline Sequence number(ibv_send_wr& request, Operation operation,
                                                bool signal) noexcept;
  /// Numbers, counts and posts a request that has been described.
  [[gnu::always_inline]] inline Sequence post_alone(ibv_send_wr& request, Operation operation,
                                                    std::size_t bytes, const SendOptions& options);
  [[gnu::always_inline]] inline void ring(ibv_send_wr& chain);
  [[gnu::always_inline]] inline void ring(ibv_recv_wr& chain);
  [[gnu::always_inline]] static inline void count(ChannelCounters& counters, Operation operation,
                                                  std::size_t bytes) noexcept;

  [[gnu::cold]] Sequence post_any(Operation operation, const Slices& local, RemoteBytes remote,
                                  SendOptions options, Deadline deadline);
  [[gnu::cold]] Sequence post_any_receive(const Slices& into, Deadline deadline);
  Sequence number_receive(ibv_recv_wr& request, const Slices& into, ibv_sge* sges);
  [[gnu::cold]] void prepare_atomic(RemoteSpan<std::uint64_t> target, Deadline deadline);
  void check_atomic(RemoteSpan<std::uint64_t> target) const;
  void make_room(Operation operation, std::uint32_t count, Deadline deadline);
  void hold(Operation operation, const RawSlice& slice, Sequence sequence);
  [[noreturn, gnu::cold]] void refuse_post(std::uint64_t rejected_id, int error);
  Error refusal(Operation operation, int error) const;
  Sequence number_probe(ibv_send_wr& request) noexcept;
  /// Returns an `errno` value, or zero.
  int post_probe() noexcept;
  void mark_tail(Operation operation);
  void signal_every(Sequence interval) noexcept {
    signal_due_ += interval - std::exchange(signal_interval_, interval);
  }
  [[gnu::cold]] void time_out(Operation operation, Sequence sequence);
  bool outcome(Operation operation, Sequence sequence);
  bool has_unsignalled(Sequence sequence) const noexcept {
    return sequence + signal_interval_ > signal_due_;
  }

  /// Called by the reactor.
  [[gnu::always_inline]] inline void complete(const ibv_wc& completion) noexcept;
  void complete_all(std::span<const Completion> completions) noexcept;
  void complete_unusual(const ibv_wc& completion) noexcept;
  /// Takes at most one completion of an open channel, and returns whether it is that request's.
  [[gnu::always_inline]] inline bool poll_for(Operation operation, Sequence sequence);
  [[gnu::always_inline]] inline void record_sent(Sequence sequence) noexcept;
  [[gnu::always_inline]] static bool is_usual_arrival(const ibv_wc& completion) noexcept {
    return completion.status == IBV_WC_SUCCESS &&
           RequestId{completion.wr_id}.operation() == Operation::receive &&
           completion.byte_len != 0;
  }
  [[gnu::always_inline]] inline void record_arrival(Sequence sequence,
                                                    const ibv_wc& completion) noexcept;
  void attend(RequestId completed) noexcept;
  void check_on_peer();
  bool is_peer_ready() const noexcept {
    return peer_is_ready || sends.completed != 0 || receives.completed != 0;
  }

  void open(const ChannelEndpoint& remote);
  void stop_events() noexcept;
  void finish_closing();
  void say_farewell(Deadline deadline);
  /// Takes the next step, and returns whether there is nothing more to wait for.
  bool try_farewell();
  /// How many messages the peer sent in all, once it has closed.
  std::optional<Sequence> farewell() const noexcept;
  /// Returns whether the channel has ended.
  bool notice_farewell() { return !is_open() || (has_farewell_begun() && accept_farewell()); }
  bool has_farewell_begun() const noexcept {
    return __atomic_load_n(farewells_.data(), __ATOMIC_RELAXED) != 0;
  }
  bool accept_farewell();
  Error peer_closed_error() const;
  /// In a forked child, which must leave the parent's connection alone.
  bool is_inherited() const noexcept;
  void end_after_failure();
  void note_failure(const ibv_wc& completion) noexcept;
  void end(ChannelState state, Error why);
  void await_last_acknowledgements();
  /// Returns once no request can touch memory any more.
  void drain();
  void record_end(ChannelState state, Error why);
  [[noreturn]] void throw_ended(Operation operation, bool was_posted) const;

  // What a post or a completion touches.
  ibv_qp* native_ = nullptr;
  ibv_cq* cq_ = nullptr;
  const ibv_pd* domain_ = nullptr;
  std::uint64_t id_base_ = 0;
  std::size_t max_message_bytes_ = 0;
  std::size_t max_inline_bytes_ = 0;
  Sequence signal_due_ = 0;
  Sequence signal_interval_ = 1;
  std::unique_ptr<ResultSlot<Arrival>[]> arrivals_;
  Sequence arrival_mask_ = 0;
  /// A completion must be reported to the poller, or may release leases.
  bool needs_attention_ = false;
  ChannelState state_ = ChannelState::open;
  ibv_sge sge_{};
  ibv_recv_wr receive_request_{};
  ibv_send_wr request_{};
  ChannelCounters counters_;
  /// Writes with an immediate, which consume a receive as sends do.
  std::uint64_t notifying_writes_ = 0;
  /// Requests that shared the doorbell of another.
  std::uint64_t chained_ = 0;

  std::shared_ptr<Reactor> reactor_;
  Reactor::Seat seat_;
  ChannelCore* previous_ready_ = nullptr;
  ChannelCore* next_ready_ = nullptr;
  bool is_ready_ = false;
  bool end_was_reported_ = false;

  std::uint32_t max_slices_ = 0;
  std::uint32_t max_read_slices_ = 0;
  Sequence longest_signal_interval_ = 1;
  Probe probe_;
  Sequence last_probe_ = 0;
  Sequence before_last_probe_ = 0;
  bool last_probe_was_idle_ = false;
  Sequence activity_ = 0;
  std::optional<ibv_wc> first_failure_;
  std::optional<Error> error_;
  PoolLeases send_leases_;
  PoolLeases receive_leases_;
  /// For what batches have collected and not posted yet, and how many batches that is.
  PoolLeases staged_leases_;
  std::uint32_t staging_batches_ = 0;
  Buffer<AtomicSlot> atomics_;
  std::uint64_t atomic_turn_ = 0;
  Buffer<std::uint64_t> farewells_;
  RemoteSpan<std::uint64_t> peer_farewell_;
  Sequence farewell_write_ = 0;
  pid_t process_;
  int exceptions_at_start_;
  PreparedQueuePair<QpType::rc> prepared_;
  RcQueuePair qp_;
  std::shared_ptr<void> keeper_;
  /// Only in a checked program, where `native_` is its stand-in.
  std::shared_ptr<checked::Ledger> ledger_;
};

/// Keeps a core's results alive, so that handles and their channel may die in any order.
class CoreRef {
 public:
  CoreRef() noexcept = default;
  explicit CoreRef(ChannelCore& core) noexcept : core_(&core) { ++core.references; }
  /// Another reference to a core that has one. Saying so makes a discarded handle cost nothing.
  [[gnu::always_inline]] static CoreRef another(ChannelCore& core) noexcept {
    [[assume(core.references != 0)]];
    return CoreRef(core);
  }
  CoreRef(CoreRef&& other) noexcept : core_(std::exchange(other.core_, nullptr)) {}
  CoreRef& operator=(CoreRef&& other) noexcept {
    CoreRef taken(std::move(other));
    std::swap(core_, taken.core_);
    return *this;
  }
  ~CoreRef() {
    if (core_ != nullptr && --core_->references == 0) [[unlikely]] {
      destroy(core_);
    }
  }

  explicit operator bool() const noexcept { return core_ != nullptr; }
  ChannelCore& operator*() const noexcept { return *core_; }
  ChannelCore* operator->() const noexcept { return core_; }

 private:
  [[gnu::cold]] static void destroy(ChannelCore* core) noexcept;

  ChannelCore* core_ = nullptr;
};

}  // namespace detail
}  // namespace verbena

#include <verbena/channel/core_inline.hpp>
