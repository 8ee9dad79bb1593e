#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

#include "shm/fabric/service.hpp"
#include "shm/objects/memory.hpp"
#include "shm/queues/completion_queue.hpp"
#include "shm/queues/extended_post.hpp"
#include "shm/queues/requester.hpp"
#include "shm/queues/responder.hpp"
#include "shm/queues/shared_receive_queue.hpp"
#include "shm/queues/stream_pacer.hpp"
#include "shm/system/group_lock.hpp"

namespace verbena::shm {

/// A requester and a responder, their common state, and who drives them.
///
/// A queue pair is hot while the program keeps polling its CQs: every poll looks at it, and nobody
/// needs to signal anything. Otherwise it is cold: peers mark its CQ ready, and call the service
/// thread for what cannot wait. Polls that find work warm it. Arming a CQ cools it, and so does
/// the service thread when the polls stop.
///
/// The first block of calls takes the group lock; the rest need it held.
class QueuePair final : public ibv_qp_ex, public Resource, Service::Client {
 public:
  /// Writes the sizes that it settled on to `attributes`.
  QueuePair(ibv_context* native, ibv_qp_init_attr_ex& attributes);
  ~QueuePair();

  static QueuePair& of(ibv_qp* native) noexcept {
    return static_cast<QueuePair&>(*reinterpret_cast<ibv_qp_ex*>(native));
  }

  static int post_send(ibv_qp* native, ibv_send_wr* request, ibv_send_wr** refused) noexcept;
  /// Posts the whole chain or none of it.
  int post_whole(ibv_send_wr* chain) noexcept;
  int bind(ibv_mw& window, const ibv_mw_bind& request) noexcept;
  static int post_receive(ibv_qp* native, ibv_recv_wr* request, ibv_recv_wr** refused) noexcept;
  void modify(const ibv_qp_attr& changes, int mask);
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) noexcept;
  /// See `abi::ControlTable`.
  abi::CommonLine* common_line() noexcept;
  void follow_port() noexcept;
  void force_error() noexcept;
  /// These bracket a change to a region, in which receives may be posted.
  void doubt_receives(std::uint32_t key) noexcept;
  void recheck_receives() noexcept;

  [[nodiscard]] std::uint32_t number() const noexcept { return claimant.queue_pair; }
  [[nodiscard]] ibv_qp_state current_state() const noexcept { return attributes_.qp_state; }
  [[nodiscard]] const ibv_qp_attr& attributes() const noexcept { return attributes_; }
  [[nodiscard]] std::uint32_t consumed() const noexcept { return responder_->consumed(); }
  [[nodiscard]] bool port_is_up() const noexcept { return port_is_up_; }
  [[nodiscard]] bool hot() const noexcept { return hot_.load(std::memory_order_relaxed); }
  [[nodiscard]] CompletionQueue& send_completions() const noexcept { return *send_cq_; }
  [[nodiscard]] CompletionQueue* receive_completions() const noexcept { return receive_cq_.get(); }
  [[nodiscard]] SharedReceiveQueue* shared_receives() const noexcept { return srq_.get(); }
  [[nodiscard]] XrcDomain* xrc_domain() const noexcept {
    return xrc_ ? xrc_->domain.get() : nullptr;
  }

  /// Does all that can be done now, and sees to it that the rest will be.
  void progress() noexcept;
  void progress_sends() noexcept;
  void progress_when_polled() noexcept;
  [[gnu::always_inline]] void progress_while_hot() noexcept {
    if (!requester_->idle()) advance_sends_while_hot();
    if (!responder_->has_arrivals()) {
      // A reply's payload then travels together with its slot, and not after it.
      const Range payload = responder_->foreseen_payload();
      if (payload.bytes != 0 && requester_->awaits_reply()) prefetch_for_load(payload);
      return;
    }
    const Header next = responder_->next_header();
    if (requester_->prepare_reply(next) && responder_->deliver_answer(next)) return;
    take_stream(next);
  }
  /// Precedes `progress_while_hot` in a poll that has nothing else to do.
  void pause_if_due() noexcept {
    if (is_to_pause_) [[unlikely]] {
      pause();
    }
  }
  static void cool(std::span<QueuePair* const> queue_pairs) noexcept;
  /// Whether it has been idle since the last call. If so, it takes longer to warm the next time.
  bool forfeits_heat() noexcept;
  void call_service() noexcept;
  /// For work that would be held up if the polls stopped: has that noticed soon.
  void watch_closely() noexcept;

  /// Returns an `errno` value if a stopped peer might yet write to memory.
  int enter_error() noexcept;
  /// Follows a request's failure, which ends only the sending half of an unreliable queue pair.
  void fail_sends() noexcept;
  void raise(ibv_event_type event) noexcept;
  void explain(Claim refused, Claimant by, const char* request) const noexcept;
  void lose(const SharedReceiveQueue& queue) noexcept { responder_->lose(queue); }

  const Directory& directory = node().directory;
  Claimant claimant{};
  /// A bit for the key of each posted receive, and maybe more, so that deregistering a region need
  /// not take the lock of every queue pair.
  std::atomic<std::uint64_t> receive_keys{0};
  static constexpr std::uint64_t bit_of_key(std::uint32_t key) {
    return 1ULL << grant_index(key) % 64;
  }
  std::unique_ptr<ExtendedPost> extended_post;

 private:
  bool serve() noexcept override;
  Clock::time_point tend(Clock::time_point now) noexcept override;
  void schedule(Clock::time_point due) noexcept;
  template <Operation operation, bool is_word>
  int post_lone_access(ibv_send_wr* request, ibv_send_wr** refused) noexcept;
  template <ibv_wr_opcode opcode>
  int post_lone_send(ibv_send_wr* request, ibv_send_wr** refused) noexcept;
  template <ibv_wr_opcode opcode, bool signals, bool is_word = false>
  int post_in_run(ibv_send_wr* request, ibv_send_wr** refused) noexcept;
  int post_lone_notice(ibv_send_wr* request, ibv_send_wr** refused) noexcept;
  int post_any_lone_send(ibv_send_wr* request, ibv_send_wr** refused) noexcept;
  int finish_send(ibv_send_wr* request) noexcept;
  int post_send_chain(ibv_send_wr* request, ibv_send_wr** refused) noexcept;
  int post_receive_chain(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept;
  bool worked_since_last_asked() noexcept;
  void warm() noexcept;
  void set_hot(bool hot) noexcept;
  void advance_sends_while_hot() noexcept;
  void take_stream(Header first) noexcept;
  void pause() noexcept;
  void report_drained() noexcept;
  template <class Function>
  void for_each_cq(Function function) const {
    if (send_cq_) function(*send_cq_);
    if (receive_cq_ && receive_cq_.get() != send_cq_.get()) function(*receive_cq_);
  }

  void take_dependencies(const ibv_qp_init_attr_ex& attributes);
  void start_afresh();
  void wind_up() noexcept;
  void review() noexcept;

  GroupLock group_;
  std::atomic<bool> hot_{false};
  bool port_is_up_ = false;
  bool signal_all_;
  bool winding_up_ = false;
  bool is_to_pause_ = false;
  std::atomic<bool> doubted_{false};
  Use<CompletionQueue> send_cq_;
  Use<CompletionQueue> receive_cq_;
  /// Each is empty only while it is replaced by a fresh one.
  Late<Requester> requester_;
  Late<Responder> responder_;
  StreamPacer pacer_{{first_count, first_count}};
  ibv_qp_attr attributes_{};

  Use<Domain> domain_;
  Use<SharedReceiveQueue> srq_;
  Use<XrcDomainHandle> xrc_;
  Quota<std::uint32_t> quota_;

  /// How many polls have found work since a CQ was last armed, and how many make it hot.
  static constexpr std::uint32_t least_heat_needed = 4;
  std::uint32_t heat_ = 0;
  std::uint32_t heat_needed_ = least_heat_needed;
  std::uint32_t arms_seen_ = 0;
  std::uint32_t turns_seen_ = 0;
  std::uint32_t work_seen_ = 0;
  std::uint32_t polls_seen_ = 0;  ///< These two are the service thread's own.
  std::chrono::milliseconds check_period_{1};
  std::atomic<bool> is_awaited_{false};
  std::atomic<Clock::time_point> due_{Clock::time_point::max()};
};

}  // namespace verbena::shm
