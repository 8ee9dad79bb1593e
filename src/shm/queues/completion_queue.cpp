#include "shm/queues/completion_queue.hpp"

#include <algorithm>
#include <bit>
#include <iterator>

#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

/// With more hot queue pairs than this, the idle ones are cooled every so many polls.
constexpr std::size_t few_hot = 4;
constexpr std::uint32_t polls_between_sweeps = 512;

constexpr std::uint64_t timestamp_flags =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

std::uint64_t vetted_fields(const ibv_cq_init_attr_ex& attributes) {
  if (attributes.comp_vector != 0) refuse(EINVAL, "the only completion vector is 0");
  if ((attributes.wc_flags & ~(IBV_WC_STANDARD_FLAGS | timestamp_flags)) != 0) {
    refuse(EOPNOTSUPP, "completions have no VLAN, flow tag or tag matching fields");
  }
  if ((attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
      (attributes.flags & ~std::uint32_t{IBV_CREATE_CQ_ATTR_SINGLE_THREADED}) != 0) {
    refuse(EOPNOTSUPP, "a CQ cannot have flags {:#x}", attributes.flags);
  }
  return attributes.wc_flags;
}

Domain* parent_domain_for(const ibv_context* context, const ibv_cq_init_attr_ex& attributes) {
  if ((attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) == 0) return nullptr;
  return static_cast<Domain*>(from_context(context, attributes.parent_domain, "parent domain"));
}

/// A post may just have stored it word by word. A wider load would wait for those stores, and so
/// for the whole payload before them, to reach the cache.
[[gnu::always_inline]] inline void copy_by_word(ibv_wc& to, const ibv_wc& from) noexcept {
#pragma GCC unroll 6
  for (std::size_t offset = 0; offset < sizeof to; offset += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const std::byte*>(&from) + offset, sizeof word);
    asm("" : "+r"(word));
    std::memcpy(reinterpret_cast<std::byte*>(&to) + offset, &word, sizeof word);
  }
}

}  // namespace

std::uint32_t CompletionQueue::vetted_size(std::int64_t entries) {
  if (entries < 1 || entries > most_cq_entries) {
    refuse(EINVAL, "a CQ has 1 to {} entries, not {}", most_cq_entries, entries);
  }
  return static_cast<std::uint32_t>(entries);
}

CompletionQueue::CompletionQueue(ibv_context* native, const ibv_cq_init_attr_ex& attributes)
    : ibv_cq_ex{.context = native,
                .channel = from_context(native, attributes.channel, "completion channel"),
                .cq_context = attributes.cq_context},
      Resource(native),
      capacity_(vetted_size(attributes.cqe)),
      stamps_time_((vetted_fields(attributes) & timestamp_flags) != 0),
      entries_(make_entries<Entry>(parent_domain_for(native, attributes), capacity_)),
      bell_index_(node().reserve_bell()),
      bell_(node().directory.bells[bell_index_]),
      channel_(static_cast<CompletionChannel*>(attributes.channel)),
      parent_domain_(parent_domain_for(native, attributes)) {
  handle = bell_index_;
  cqe = static_cast<int>(capacity_);
  bell_.state = 0;
  if (channel_) channel_->add(*this);
  offer_extended_poll(*this);
}

CompletionQueue::~CompletionQueue() {
  if (channel_) channel_->remove(*this);
  owner().events.forget(native());
  node().release_bell(bell_index_);
}

ibv_wc& CompletionQueue::hold(Retirement retirement) noexcept {
  if (held_ == capacity_ || overrun_) [[unlikely]] {
    overflow();
    return lost_;
  }
  if (stamps_time_) entry(held_).made_at = Clock::now().time_since_epoch().count();
  return hold_plainly(retirement);
}

[[gnu::noinline]] void CompletionQueue::overflow() noexcept {
  if (std::exchange(overrun_, true)) return;
  owner().explain("a CQ of {} entries overran; its queue pairs fail", capacity_);
  owner().events.raise({.element = {.cq = native()}, .event_type = IBV_EVENT_CQ_ERR});
  for (const auto& members : members_by_bit_) {
    for (QueuePair* member : members) member->call_service();
  }
}

[[gnu::always_inline]] inline void CompletionQueue::hand_over_oldest(ibv_wc& to) noexcept {
  const Entry& oldest = entries_[first_];
  // Starting over when empty keeps a large queue on a few cache lines.
  first_ = --held_ == 0 || first_ + 1 == capacity_ ? 0 : first_ + 1;
  oldest.retirement.apply();
  copy_by_word(to, oldest.completion);
}

[[gnu::always_inline]] inline int CompletionQueue::poll_locked(std::span<ibv_wc> into) noexcept {
  ibv_wc* next = into.data();
  ibv_wc* const end = next + into.size();
  for (; held_ != 0 && next != end; ++next) hand_over_oldest(*next);
  if (overrun_) [[unlikely]] {
    return next != into.data() ? static_cast<int>(next - into.data()) : -EOVERFLOW;
  }
  if (next == end) return static_cast<int>(into.size());

  sink_ = next;
  sink_end_ = end;
  polls_.store(polls() + 1, std::memory_order_relaxed);
  if (bell_.ready.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    visit_ready(&QueuePair::progress_when_polled);
  }
  if (hot_.size() == 1) {
    QueuePair& only = *hot_.front();
    if (sink_ == into.data()) only.pause_if_due();
    only.progress_while_hot();
  } else if (!hot_.empty()) {
    visit_many_hot();
  }
  next = sink_;
  sink_ = sink_end_ = nullptr;
  return static_cast<int>(next - into.data());
}

int CompletionQueue::poll(ibv_cq* native, int count, ibv_wc* into) noexcept {
  CompletionQueue& self = *of(native);
  // A blocking call asks for the one completion that its post has just made.
  if (count == 1) {
    if (const GroupLock::Attempt owned(self.group_); owned && self.held_ != 0) {
      self.hand_over_oldest(*into);
      return 1;
    }
  }
  return self.poll_fully({into, static_cast<std::size_t>(std::max(count, 0))});
}

[[gnu::noinline]] int CompletionQueue::poll_fully(std::span<ibv_wc> into) noexcept {
  const GroupLock::Guard guard(group_);
  return poll_locked(into);
}

int CompletionQueue::poll_into_cursor() noexcept {
  const GroupLock::Guard guard(group_);
  if (stamps_time_)
    sunk_at_ =
        held_ != 0 ? Clock::time_point(Clock::duration(entry(0).made_at)) : Clock::time_point{};
  const int polled = poll_locked({&cursor.current, 1});
  if (stamps_time_ && polled == 1)
    cursor.made_at = sunk_at_ != Clock::time_point{} ? sunk_at_ : Clock::now();
  return polled;
}

void CompletionQueue::backdate(Clock::time_point made_at) noexcept {
  if (held_ != 0) {
    entry(held_ - 1).made_at = made_at.time_since_epoch().count();
  } else {
    sunk_at_ = made_at;
  }
}

void CompletionQueue::visit_ready(void (QueuePair::*visit)()) noexcept {
  for (std::uint64_t bits = bell_.ready.exchange(0); bits != 0; bits &= bits - 1) {
    for (QueuePair* member : members_by_bit_[static_cast<unsigned>(std::countr_zero(bits))]) {
      (member->*visit)();
    }
  }
}

void CompletionQueue::visit_many_hot() noexcept {
  // Cold queue pairs come first and do all their work, which may fill every poll.
  if (satisfied()) [[unlikely]] {
    for (QueuePair* queue_pair : hot_) queue_pair->progress();
  }
  // Each poll starts where the last one was satisfied, so a busy queue pair starves no other.
  for (std::size_t left = hot_.size(); left != 0 && !satisfied(); --left) {
    if (next_hot_ >= hot_.size()) next_hot_ = 0;
    hot_[next_hot_++]->progress_while_hot();
  }
  if (hot_.size() > few_hot && polls() % polls_between_sweeps == 0) {
    cool([](QueuePair* queue_pair) { return queue_pair->forfeits_heat(); });
  }
}

template <class Chosen>
void CompletionQueue::cool(Chosen chosen) noexcept {
  cooling_.clear();
  std::ranges::copy_if(hot_, std::back_inserter(cooling_), chosen);
  QueuePair::cool(cooling_);
}

void CompletionQueue::arm(bool solicited_only) noexcept {
  const GroupLock::Guard guard(group_);
  // What has arrived by now must complete first, since it is due no event.
  cool([](QueuePair*) { return true; });
  visit_ready(&QueuePair::progress);
  if (!channel_) return;
  bell_.state |= solicited_only ? Bell::armed_for_solicited : Bell::armed_for_any;
  maybe_armed_ = true;
  ++arms_;
  // A sender marks the bell ready and then looks at its state, so one of the two sees the other.
  visit_ready(&QueuePair::progress);
}

bool CompletionQueue::armed() const noexcept {
  return maybe_armed_ && (bell_.state & (Bell::armed_for_any | Bell::armed_for_solicited)) != 0;
}

[[gnu::noinline]] void CompletionQueue::notify(bool urgent) noexcept {
  fire(bell_, urgent, node().service.doorbell());
  maybe_armed_ = armed();
}

void CompletionQueue::resize(int entries) {
  const std::uint32_t capacity = vetted_size(entries);
  auto resized = make_entries<Entry>(parent_domain_.get(), capacity);
  const GroupLock::Guard guard(group_);
  if (capacity < held_) refuse(EINVAL, "the CQ holds {} completions, more than would fit", held_);
  for (std::uint32_t index = 0; index < held_; ++index) resized[index] = entry(index);
  entries_ = std::move(resized);
  first_ = 0;
  capacity_ = capacity;
  cqe = entries;
}

std::uint64_t CompletionQueue::bit_of(const QueuePair& queue_pair) noexcept {
  return 1ULL << queue_pair.number() % 64;
}

void CompletionQueue::attach(QueuePair& queue_pair) {
  // The data path then never allocates.
  hot_.reserve(std::bit_ceil(members_ + 1));
  cooling_.reserve(hot_.capacity());
  members_by_bit_[queue_pair.number() % 64].push_back(&queue_pair);
  ++members_;
}

void CompletionQueue::detach(QueuePair& queue_pair) noexcept {
  members_ -= std::erase(members_by_bit_[queue_pair.number() % 64], &queue_pair);
}

void CompletionQueue::purge(
    const std::function<bool(const ibv_wc&, Retirement)>& unwanted) noexcept {
  std::uint32_t kept = 0;
  for (std::uint32_t index = 0; index < held_; ++index) {
    const Entry& held = entry(index);
    if (unwanted(held.completion, held.retirement)) {
      held.retirement.apply();
    } else {
      entry(kept++) = held;
    }
  }
  held_ = kept;
}

void CompletionQueue::set_hot(QueuePair& queue_pair, bool hot) noexcept {
  if (hot) {
    hot_.push_back(&queue_pair);
  } else {
    std::erase(hot_, &queue_pair);
  }
}

void CompletionQueue::mark_ready(const QueuePair& queue_pair) noexcept {
  bell_.ready |= bit_of(queue_pair);
}

}  // namespace verbena::shm
