#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "shm/fabric/link.hpp"
#include "shm/fabric/service.hpp"
#include "shm/queues/buffers.hpp"
#include "shm/queues/completion_queue.hpp"
#include "shm/queues/operations.hpp"
#include "shm/queues/send_queue.hpp"
#include "shm/system/late.hpp"

namespace verbena::shm {

class QueuePair;

/// The sending half of a queue pair. Needs the group lock.
///
/// A request takes one of two roads. Where the peer's memory is mappable, the requester accesses it
/// directly, once all earlier requests are settled. Everything else goes through the peer's inbox,
/// in order, and that includes every request that the peer must refuse. A request in the inbox is
/// settled when the peer has consumed it, or sooner if the peer's adverts show that it will
/// succeed.
///
/// requester_post.cpp has the post and its shortcuts, requester_issue.cpp the general way to start
/// a request, and requester.cpp what ends one. quick_post.cpp has the smallest requests.
class Requester {
 public:
  /// Up to here a send goes through the inbox even to mappable memory: that needs no advert, and
  /// the two cores share the copying.
  static constexpr std::uint32_t eager_bytes = 8192;

  Requester(QueuePair& queue_pair, SendQueue queue) noexcept;

  void connect(std::shared_ptr<Peer> peer, std::uint32_t queue_pair);
  /// Call it after any change to the queue pair's state or its port's.
  void review() noexcept;

  /// Returns an `errno` value. `any_bind` admits a bind of a type 1 window.
  int post(ibv_send_wr* request, ibv_send_wr** refused, bool any_bind) noexcept;
  /// The same, for the one caller into which it is inlined.
  int post_chain(ibv_send_wr* request, ibv_send_wr** refused, bool any_bind) noexcept;
  // For a lone request of one SGE.
  Quickly send_quickly(const ibv_send_wr& request) noexcept;
  Quickly send_quickly(const ibv_send_wr& request, ibv_wr_opcode opcode,
                       std::span<const std::byte> local, bool is_inline, bool signals) noexcept;
  template <Operation operation>
  bool access_quickly(const ibv_send_wr& request, std::uint32_t length) noexcept;
  /// For a write with an immediate, of more than fits in a slot.
  bool notify_quickly(const ibv_send_wr& request) noexcept;
  /// Works out how many sends may go quickly.
  void open_run() noexcept;
  /// Follows a `send_quickly` that was left unfinished.
  void finish_send(const ibv_send_wr& request) noexcept;

  /// Refuses unless `post` would take the whole chain.
  void vet_chain(const ibv_send_wr* request);

  /// Settles and issues what it can. `eagerly` is false for a poll that will soon be repeated.
  void advance(bool eagerly = true) noexcept;
  /// Keeps the peer from executing what is unsettled.
  void withdraw() noexcept;
  /// Completes what the peer has done, and fails the rest.
  void settle_and_flush() noexcept;

  [[nodiscard]] bool idle() const noexcept { return queue_.idle(); }
  /// Whether nothing that is unsettled has been put in the peer's inbox.
  [[nodiscard]] bool drained() const noexcept { return is_oldest() && !in_inbox_; }
  [[nodiscard]] std::uint32_t posted() const noexcept {
    return queue_.posted + (run_.longest != 0 ? link_->published() - run_.counted : 0);
  }
  /// The peer's, unless it is out of reach, or requests to it are delayed or made to fail.
  [[nodiscard]] Inbox* plainly_reached_inbox() const noexcept {
    return shortcuts_open_ ? &link_->inbox() : nullptr;
  }
  [[nodiscard]] bool awaits_reply() const noexcept {
    return shortcuts_open_ && link_->lookahead.awaits_reply();
  }
  bool prepare_reply(Header arrival) noexcept {
    return shortcuts_open_ && link_->lookahead.after_arrival(link_->inbox(), arrival);
  }
  /// Whether a few messages are all that is unsettled, and the peer has posted no receive for them.
  /// Neither side's service thread can help with that.
  [[nodiscard]] bool lacks_only_receives() noexcept;
  void set_mood(Inbox::Mood mood) noexcept;
  /// When a queue that is not idle should advance again, even if the peer has not called.
  [[nodiscard]] Clock::time_point next_check() noexcept;

 private:
  /// How far an attempt to issue a request got.
  struct Step {
    enum Kind : std::uint8_t { issued, blocked, failed } kind;
    ibv_wc_status status = IBV_WC_SUCCESS;
  };

  /// What the peer must hear of the slots that were pushed since it last heard.
  enum News : std::uint8_t { message = 1, chore = 2, solicited = Header::solicited };
  [[nodiscard]] static std::uint8_t news_of(Header header, bool predictable) noexcept {
    return (header.flags & solicited) | (predictable ? message : chore);
  }

  /// Why the oldest request is waiting.
  enum class Stall : std::uint8_t { none, peer_is_working, unreachable, receiver_not_ready };

  template <Operation operation>
  void complete_quickly(const ibv_send_wr& request, std::uint32_t length) noexcept;
  template <Operation operation>
  bool access_again(const ibv_send_wr& request, ibv_sge sge) noexcept;
  template <Operation operation>
  void finish_message(const ibv_send_wr& request) noexcept;
  /// Counts the run's sends before slot `end` as posted and settled.
  void count_run(std::uint32_t end) noexcept {
    const std::uint32_t sends = end - std::exchange(run_.counted, end);
    receives_taken_ += sends;
    queue_.settled = queue_.issued = queue_.posted += sends;
  }
  void close_run() noexcept {
    if (run_.longest == 0) return;
    count_run(link_->published());
    run_ = {};
  }

  bool take_shortcut(const ibv_send_wr& request) noexcept;
  template <Operation operation>
  bool take_shortcut(const ibv_send_wr& request) noexcept;
  [[nodiscard]] bool admits_shortcut(const ibv_send_wr& request) const noexcept;
  void follow_post() noexcept;
  template <Operation operation>
  void record_pushed(const ibv_send_wr& request, std::uint32_t length, bool predictable) noexcept;
  template <Operation operation>
  bool ask(const ibv_send_wr& request) noexcept;
  template <Operation operation>
  bool shortcut_list(const ibv_send_wr& request) noexcept;
  template <Operation operation, class Local>
  bool shortcut(const ibv_send_wr& request, const Local& local, std::uint32_t length) noexcept;
  template <Operation operation, class Local>
  bool shortcut_one_sided(const ibv_send_wr& request, const Local& local,
                          std::uint32_t length) noexcept;
  template <Operation operation, class Local>
  bool access_whole(const ibv_send_wr& request, const Link::Place& place, const Local& local,
                    std::uint32_t length, bool is_paired) noexcept;
  template <Operation operation, class Local>
  bool push_whole(const ibv_send_wr& request, const Local& local, std::uint32_t length,
                  bool placed) noexcept;
  [[nodiscard]] std::byte* local_memory(unsigned flags, ibv_sge sge,
                                        unsigned rights) const noexcept;
  int enqueue(const ibv_send_wr& request, bool any_bind) noexcept;
  void vet_state(std::uint32_t requests) const;

  bool issue_waiting() noexcept;
  Step issue(Request& request, Work& work) noexcept;
  Step claim_local(const Request& request, Work& work, Scattered& local) noexcept;
  Step manage_window(const Work& work) noexcept;
  Step transfer(Request& request, const Work& work, const Scattered& local) noexcept;
  Step transfer_directly(Request& request, const Work& work, const Scattered& local) noexcept;
  Step transfer_by_inbox(Request& request, const Work& work, const Scattered& local) noexcept;
  Step send_datagram(const Work& work, const Scattered& local) noexcept;
  bool reach_peer() noexcept;
  [[nodiscard]] bool agrees_with_peer() const noexcept;
  [[nodiscard]] bool may_go_directly(unsigned right, std::uint32_t length) const noexcept;
  [[nodiscard]] bool attached() const noexcept { return link_ && link_->attached(); }
  [[nodiscard]] bool is_oldest() const noexcept { return queue_.settled == queue_.issued; }
  [[nodiscard]] bool awaits_answer() noexcept {
    return !idle() && queue_.request(queue_.posted - 1).expects_answer;
  }
  [[nodiscard]] bool partly_issued() const noexcept { return sent_ != 0 || in_inbox_; }

  void settle() noexcept;
  bool collect_answers(Request& request, std::uint32_t consumed) noexcept;
  [[nodiscard]] bool is_sure_to_land(const Request& request) const noexcept;
  void finish(const Request& request) noexcept;
  void finish_at_once(const Request& request) noexcept;
  Retirement retire_settled() noexcept;
  ibv_wc& next_completion(bool failed) noexcept;
  void flush(ibv_wc_status first_status = IBV_WC_WR_FLUSH_ERR) noexcept;
  void fail(ibv_wc_status status) noexcept;
  [[nodiscard]] bool awaits_only_news() noexcept;
  void prod_peer() noexcept;
  void watch_stall() noexcept;
  void note_stall(Stall stall) noexcept;
  bool gives_up_on_delivery() noexcept;
  [[nodiscard]] Stall diagnose() noexcept;
  [[nodiscard]] Clock::time_point stall_deadline() const noexcept;
  void tell_peer() noexcept;

  QueuePair& queue_pair_;
  SendQueue queue_;
  Late<Link> link_;
  Inbox::Credit credit_{first_count, 0};
  std::uint32_t receives_taken_ = first_count;
  std::uint32_t reported_ = first_count;  ///< The requests that completions so far will retire.
  std::uint32_t longest_ = 0;             ///< What the path admits.
  /// Quick sends that are known to have room in the queue and the ring, and a receive. Any other
  /// request, and any change of state, closes the run.
  struct {
    std::uint32_t longest = 0;  ///< In bytes. Zero if it is closed.
    std::uint32_t longest_inline = 0;
    std::uint32_t counted = 0;  ///< The slot from which the queue's counters lag behind.
    std::uint32_t end = 0;
  } run_;
  bool reliable_;
  bool shortcuts_open_ = false;
  bool quick_way_open_ = false;
  std::uint8_t news_ = 0;

  /// Of the request that is being issued.
  bool in_inbox_ = false;
  bool placed_whole_ = false;
  std::uint32_t sent_ = 0;
  /// Slots of the oldest request whose answers have been copied out.
  std::uint32_t answered_ = 0;

  Inbox::Mood mood_ = Inbox::Mood::idle;
  std::uint32_t service_demanded_at_ = first_count;
  std::uint64_t carried_ = 0;
  Clock::time_point last_look_;
  std::uint32_t looks_ = 0;
  /// Since when the peer has stood at a slot, and after how long its service thread is called.
  struct {
    std::uint32_t consumed = first_count - 1;
    Clock::time_point since;
    Clock::duration patience{};
  } prod_;
  Stall stall_ = Stall::none;
  bool overdue_ = false;
  std::uint32_t stalled_request_ = 0;
  Clock::time_point stalled_since_;
  std::map<std::uint32_t, Link> datagram_links_;
};

}  // namespace verbena::shm
