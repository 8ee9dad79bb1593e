#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "shm/objects/domain.hpp"
#include "shm/queues/completion_channel.hpp"
#include "shm/system/copy.hpp"
#include "shm/system/group_lock.hpp"

namespace verbena::shm {

class QueuePair;

/// The work queue entries that become free when a completion is polled.
struct Retirement {
  void apply() const noexcept { *retired += count; }

  std::uint32_t* retired;
  std::uint32_t count;
};

/// Fills in a completion word by word, with no temporary, whose copy would stall on the stores that
/// made it.
[[gnu::always_inline]] inline void set_success(ibv_wc& completion, std::uint64_t id,
                                               ibv_wc_opcode opcode, std::uint32_t bytes,
                                               std::uint32_t queue_pair,
                                               std::uint32_t source = 0) noexcept {
  static_assert(offsetof(ibv_wc, pkey_index) + 8 == sizeof completion);
  completion.wr_id = id;
  store_pair(completion.status, IBV_WC_SUCCESS, opcode);
  store_pair(completion.vendor_err, 0U, bytes);
  store_pair(completion.imm_data, 0U, queue_pair);
  store_pair(completion.src_qp, source, 0U);
  std::memset(reinterpret_cast<std::byte*>(&completion) + offsetof(ibv_wc, pkey_index), 0, 8);
}

/// Polling is what drives the device. A poll looks at the inboxes of its hot queue pairs, and of
/// those cold ones that have marked themselves ready, so idle queue pairs cost it nothing.
///
/// The first block of calls takes the group lock; the rest need it held.
class CompletionQueue : public ibv_cq_ex, public Resource {
 public:
  CompletionQueue(ibv_context* native, const ibv_cq_init_attr_ex& attributes);
  ~CompletionQueue();

  static CompletionQueue* of(ibv_cq* native) noexcept {
    return static_cast<CompletionQueue*>(reinterpret_cast<ibv_cq_ex*>(native));
  }
  ibv_cq* native() noexcept { return ibv_cq_ex_to_cq(this); }
  [[nodiscard]] Bell& bell() const noexcept { return bell_; }
  [[nodiscard]] std::uint32_t bell_index() const noexcept { return bell_index_; }
  GroupLock& group() noexcept { return group_; }
  /// Changes whenever a poll has looked at the hot queue pairs.
  [[nodiscard]] std::uint32_t polls() const noexcept {
    return polls_.load(std::memory_order_relaxed);
  }

  /// Changes whenever a poll has moved bytes, which need not make a completion.
  [[nodiscard]] std::uint32_t served() const noexcept {
    return served_.load(std::memory_order_relaxed);
  }

  static int poll(ibv_cq* native, int count, ibv_wc* into) noexcept;
  void arm(bool solicited_only) noexcept;
  void resize(int entries);

  /// Makes a completion, for the caller to fill in. `urgent` means solicited or failed.
  [[gnu::always_inline]] ibv_wc& add(Retirement retirement, bool urgent) noexcept {
    if (maybe_armed_) [[unlikely]] {
      notify(urgent);
    }
    if (sink_ == sink_end_) return hold(retirement);
    retirement.apply();
    return *sink_++;
  }
  /// Outside a poll: whether a completion needs no more than `hold_plainly`.
  [[nodiscard]] bool holds_plainly() const noexcept {
    return held_ != capacity_ && !(maybe_armed_ | overrun_ | stamps_time_);
  }
  [[gnu::always_inline]] ibv_wc& hold_plainly(Retirement retirement) noexcept {
    Entry& added = entry(held_++);
    added.retirement = retirement;
    return added.completion;
  }
  /// Where a poll that is under way takes completions that need no event. Maybe nowhere.
  [[nodiscard]] std::span<ibv_wc> sink() const noexcept {
    return {sink_, maybe_armed_ || stamps_time_ ? sink_ : sink_end_};
  }
  /// Follows the filling of the sink's first `retirement.count` completions.
  void added(Retirement retirement) noexcept {
    retirement.apply();
    sink_ += retirement.count;
  }
  /// Whether a poll is under way and has as many completions as it asked for.
  [[nodiscard]] bool satisfied() const noexcept { return sink_ == sink_end_ && sink_ != nullptr; }
  void note_served() noexcept {
    if (sink_ != nullptr) served_.store(served() + 1, std::memory_order_relaxed);
  }
  [[nodiscard]] bool stamps_time() const noexcept { return stamps_time_; }
  /// Sets the timestamp of the completion that was added last.
  void backdate(Clock::time_point made_at) noexcept;
  [[nodiscard]] bool armed() const noexcept;
  [[nodiscard]] std::uint32_t arms() const noexcept { return arms_; }
  [[nodiscard]] bool overrun() const noexcept { return overrun_; }

  void attach(QueuePair& queue_pair);
  void detach(QueuePair& queue_pair) noexcept;
  /// Drops completions, and retires their entries.
  void purge(const std::function<bool(const ibv_wc&, Retirement)>& unwanted) noexcept;
  /// Each hot queue pair adds to the cost of every poll, and a cold one only to that of its own
  /// work.
  [[nodiscard]] bool hot_is_full() const noexcept { return hot_.size() >= most_hot; }
  /// Counts the times that a poll has found work for a cold queue pair.
  std::uint32_t count_turn() noexcept { return ++turns_; }
  void set_hot(QueuePair& queue_pair, bool hot) noexcept;
  void mark_ready(const QueuePair& queue_pair) noexcept;
  static std::uint64_t bit_of(const QueuePair& queue_pair) noexcept;

  /// The state of `ibv_start_poll` and its kin, which hold `mutex` from start to end.
  struct Cursor {
    std::mutex mutex;
    ibv_wc current{};
    Clock::time_point made_at;
  } cursor;
  /// Polls one completion into the cursor.
  int poll_into_cursor() noexcept;

 private:
  struct Entry {
    ibv_wc completion;
    Retirement retirement;
    Clock::rep made_at;
  };

  static constexpr std::size_t most_hot = 16;

  static std::uint32_t vetted_size(std::int64_t entries);
  Entry& entry(std::uint32_t index) noexcept {
    const std::uint32_t position = first_ + index;
    return entries_[position < capacity_ ? position : position - capacity_];
  }
  void hand_over_oldest(ibv_wc& to) noexcept;
  int poll_fully(std::span<ibv_wc> into) noexcept;
  ibv_wc& hold(Retirement retirement) noexcept;
  void overflow() noexcept;
  void notify(bool urgent) noexcept;
  int poll_locked(std::span<ibv_wc> into) noexcept;
  void visit_ready(void (QueuePair::*visit)()) noexcept;
  void visit_many_hot() noexcept;
  template <class Chosen>
  void cool(Chosen chosen) noexcept;

  GroupLock group_;
  /// While a poll finds nothing held, new completions go straight to its caller.
  ibv_wc* sink_ = nullptr;
  ibv_wc* sink_end_ = nullptr;
  std::uint32_t first_ = 0;
  std::uint32_t held_ = 0;
  std::uint32_t capacity_;
  std::atomic<std::uint32_t> polls_{0};
  std::atomic<std::uint32_t> served_{0};
  bool maybe_armed_ = false;
  bool overrun_ = false;
  bool stamps_time_;
  Entries<Entry> entries_;
  std::vector<QueuePair*> hot_;
  std::uint32_t bell_index_;
  Bell& bell_;

  std::uint32_t arms_ = 0;
  std::uint32_t turns_ = 0;
  Clock::time_point sunk_at_;  ///< The timestamp of the last completion that went to a sink.
  std::size_t next_hot_ = 0;
  std::size_t members_ = 0;
  std::vector<QueuePair*> cooling_;
  std::array<std::vector<QueuePair*>, 64> members_by_bit_;
  Use<CompletionChannel> channel_;
  Use<Domain> parent_domain_;
  ibv_wc lost_{};
};

/// Fills in the extended poll calls.
void offer_extended_poll(ibv_cq_ex& queue) noexcept;

}  // namespace verbena::shm
