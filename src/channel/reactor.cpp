#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include <verbena/channel/core.hpp>
#include <verbena/channel/reactor.hpp>

#include "net/event_set.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace {

using namespace std::chrono_literals;
using Clock = Deadline::Clock;

constexpr std::size_t poll_batch = 64;
constexpr std::uint32_t first_shared_capacity = 1023;

// The stages of a wait. The first outlasts a round trip between two cores.
constexpr std::uint32_t untimed_polls = 128;
constexpr std::uint32_t polls_per_clock_read = 32;
constexpr auto spin_time = 3us;
/// Waking takes some 25 µs, which is then a small part of any wait that ends in a sleep.
constexpr auto yield_time = 200us;

/// A yield that takes longer than this has run another thread.
constexpr auto lone_yield_time = 1500ns;

/// Whether the last yield ran another thread. If so, that may be the very peer that is awaited, and
/// spinning would only hold it up.
thread_local bool core_is_crowded = false;

}  // namespace

/// The same as `complete` for each, with the counters in registers through a run of arrivals.
[[gnu::always_inline]] inline void detail::ChannelCore::complete_all(
    std::span<const Completion> completions) noexcept {
  auto next = completions.begin();
  if (!needs_attention_) [[likely]] {
    ResultSlot<Arrival>* const arrivals = arrivals_.get();
    const Sequence mask = arrival_mask_;
    Sequence last = receives.completed;
    std::uint64_t bytes = 0;
    for (; next != completions.end() && is_usual_arrival(next->native()); ++next) {
      bytes += next->native().byte_len;
      arrivals[++last & mask].value = Arrival::of(next->native());
    }
    receives.limit += last - std::exchange(receives.completed, last);
    counters_.bytes_received += bytes;
  }
  for (; next != completions.end(); ++next) complete(next->native());
}

Reactor::Reactor(const Context& context, bool shared)
    : shared_(shared),
      context_(context.share()),
      events_(context.create_completion_channel()),
      occupancy_{.process = ::getpid()} {}

Reactor::~Reactor() = default;

bool Reactor::take() {
  std::array<Completion, poll_batch> completions;
  const std::uint64_t before = batches_;
  for (const Queue& queue : queues_) {
    const Polled polled = queue.cq.poll(completions);
    if (!polled.empty()) {
      ++batches_;
      if (shared_) {
        for (const Completion& completion : polled) {
          channels_[detail::RequestId{completion.id()}.seat()]->complete(completion.native());
        }
      } else {
        channels_.front()->complete_all({polled.begin(), polled.end()});
      }
    } else if (polled.failed()) [[unlikely]] {
      fail_channels_of(queue);
    }
  }
  if (has_failures_) [[unlikely]] {
    end_failed_channels();
  }
  return batches_ != before;
}

void Reactor::dispatch(const ibv_wc& completion) {
  ++batches_;
  channels_[detail::RequestId{completion.wr_id}.seat()]->complete(completion);
  end_failed_channels();
}

bool Reactor::take_or_probe() { return take() || probe_if_due(coarse_now()); }

bool Reactor::rest(Wait& wait) {
  using Stage = Wait::Stage;
  if (wait.stage == Stage::fresh && !core_is_crowded) {
    wait.stage = Stage::untimed;
    wait.polls_left = untimed_polls;
    return true;
  }

  const Clock::time_point now = Clock::now();
  wait.polls_left = 1;
  if (probe_if_due(now)) return true;
  if (now >= wait.deadline.when()) return false;
  std::uint64_t activity = batches_;
  for (const Queue& queue : queues_) activity += detail::served_by_polls(queue.cq);
  if (wait.stage < Stage::timed || wait.activity_seen != activity) {
    wait.stage = Stage::timed;
    wait.activity_seen = activity;
    wait.idle_since = now;
  }

  // Arming and sleeping are separate steps, so that a poll and a look at the condition come
  // between.
  if (wait.stage == Stage::armed) {
    sleep(wait);
    wait.stage = Stage::timed;
  } else if (now - wait.idle_since >= yield_time) {
    request_events();
    wait.stage = Stage::armed;
  } else if (core_is_crowded || now - wait.idle_since >= spin_time) {
    ::sched_yield();
    core_is_crowded = Clock::now() - now > lone_yield_time;
  } else {
    wait.polls_left = polls_per_clock_read;
  }
  return true;
}

void Reactor::sleep(const Wait& wait) {
  std::array<pollfd, 2> sources{
      {{.fd = descriptor(), .events = POLLIN}, {.fd = wait.also_readable, .events = POLLIN}}};
  net::wait_for(sources,
                draining_ ? wait.deadline : std::min<Deadline>(wait.deadline, next_probe_));
  ++sleeps_;
}

void Reactor::request_events() {
  try {
    while (events_.try_wait()) {
    }
  } catch (const Error&) {
    for (const Queue& queue : queues_) fail_channels_of(queue);
  }
  for (const Queue& queue : queues_) {
    if (queue.cq.arm()) fail_channels_of(queue);
  }
}

Deadline Reactor::prepare_to_sleep() {
  request_events();
  const bool probed = probe_if_due(Clock::now());
  return take() || probed ? Clock::time_point{} : next_probe_;
}

bool Reactor::probe_if_due(Clock::time_point now) {
  if (now < next_probe_ || draining_) return false;
  next_probe_ = now + probe_interval_;
  const std::uint64_t before = batches_;
  for (detail::ChannelCore* channel : channels_) {
    if (channel != nullptr) channel->check_on_peer();
  }
  return batches_ != before;
}

void Reactor::fail_channels_of(const Queue& queue) noexcept {
  for (detail::ChannelCore* channel : channels_) {
    if (channel != nullptr && &queues_[channel->seat_.queue] == &queue) {
      channel->note_failure({.wr_id = detail::RequestId::make(0, 0, detail::Operation::probe),
                             .status = IBV_WC_FATAL_ERR});
    }
  }
}

void Reactor::end_failed_channels() {
  // Ending a channel takes completions, which may show that others have failed.
  while (!draining_ && std::exchange(has_failures_, false)) {
    for (detail::ChannelCore* channel : channels_) {
      if (channel != nullptr && channel->is_open() && channel->first_failure_) {
        channel->end_after_failure();
      }
    }
  }
}

Clock::time_point Reactor::coarse_now() noexcept {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Clock::time_point(std::chrono::seconds(now.tv_sec) +
                           std::chrono::nanoseconds(now.tv_nsec));
}

Reactor::Seat Reactor::join(detail::ChannelCore& channel, std::uint32_t entries,
                            std::chrono::milliseconds probe_interval) {
  const std::uint32_t queue = queue_with_room(entries);
  if (free_seats_.empty()) {
    channels_.push_back(nullptr);
    free_seats_.reserve(channels_.capacity());  // So that `leave` cannot fail.
    free_seats_.push_back(static_cast<std::uint32_t>(channels_.size() - 1));
  }
  const Seat seat{free_seats_.back(), queue, entries};
  free_seats_.pop_back();
  channels_[seat.index] = &channel;
  queues_[queue].reserved += entries;
  if (probe_interval < probe_interval_) {
    probe_interval_ = probe_interval;
    next_probe_ = {};
  }
  return seat;
}

std::uint32_t Reactor::queue_with_room(std::uint32_t entries) {
  const auto index_of = [this](const Queue& queue) {
    return static_cast<std::uint32_t>(&queue - queues_.data());
  };
  for (const Queue& queue : queues_) {
    if (queue.cq.capacity() - queue.reserved >= entries) return index_of(queue);
  }

  // Each queue adds to the cost of a poll, so grow the last one while the device can.
  const auto most = static_cast<std::uint32_t>(context_.attributes().max_cqe);
  std::uint32_t capacity = shared_ ? first_shared_capacity : entries;
  if (!queues_.empty()) {
    const Queue& last = queues_.back();
    capacity = std::min(std::max(2 * last.cq.capacity() + 1, last.reserved + entries), most);
    if (capacity >= last.reserved + entries) {
      try {
        last.cq.resize(capacity);
        return index_of(last);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): resizing is optional in verbs.
      }
    }
  }
  queues_.push_back(
      {context_.create_cq(std::max(std::min(capacity, most), entries), {.channel = &events_})});
  return index_of(queues_.back());
}

void Reactor::leave(detail::ChannelCore& channel, const Seat& seat) noexcept {
  remove_ready(channel);
  channels_[seat.index] = nullptr;
  queues_[seat.queue].reserved -= seat.entries;
  free_seats_.push_back(seat.index);
}

void Reactor::claim_events(const std::function<bool(const Channel*)>& claim) {
  for (detail::ChannelCore* next = first_ready_; next != nullptr;) {
    detail::ChannelCore& channel = *std::exchange(next, next->next_ready_);
    if (claim(channel.owner)) remove_ready(channel);
  }
}

void Reactor::push_ready(detail::ChannelCore& channel) noexcept {
  if (!shared_ || channel.end_was_reported_ || std::exchange(channel.is_ready_, true)) return;
  channel.previous_ready_ = std::exchange(last_ready_, &channel);
  channel.next_ready_ = nullptr;
  (channel.previous_ready_ != nullptr ? channel.previous_ready_->next_ready_ : first_ready_) =
      &channel;
}

void Reactor::remove_ready(detail::ChannelCore& channel) noexcept {
  if (!std::exchange(channel.is_ready_, false)) return;
  detail::ChannelCore* const previous = channel.previous_ready_;
  detail::ChannelCore* const next = channel.next_ready_;
  (previous != nullptr ? previous->next_ready_ : first_ready_) = next;
  (next != nullptr ? next->previous_ready_ : last_ready_) = previous;
  channel.needs_attention_ = true;
}

}  // namespace verbena
