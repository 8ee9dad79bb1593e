// A team's rounds and waits. How they fail is in team_failure.cpp.

#include "group/mesh/team.hpp"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace verbena::group {
namespace {

using namespace std::chrono_literals;

/// Some microseconds of spinning between two offers of the core.
constexpr std::uint32_t polls_per_rest = 512;
/// Waking costs tens of microseconds, and one sleeper delays every member.
constexpr std::chrono::milliseconds wakeful_time = 1ms;
/// A member that finds an offer withdrawn has moved the line in vain. After so long, that is lost
/// in the wait.
constexpr std::chrono::microseconds offer_time = 100us;
constexpr std::chrono::microseconds offer_time_per_rest = 4us;

}  // namespace

Team::Team(std::shared_ptr<JobState> job, std::uint64_t id, std::vector<Member> members)
    : job_(std::move(job)),
      mesh_(job_->mesh),
      members_(std::move(members)),
      index_(static_cast<std::size_t>(std::ranges::find(members_, mesh_.rank(), &Member::in_job) -
                                      members_.begin())),
      // Just short of the wrap, so that every job crosses it.
      label_(id, 0, Label::round_mask - 8) {}

void Team::begin(const char* operation, std::uint64_t signature, Deadline deadline) {
  if (error_) [[unlikely]] {
    throw Error(Errc::channel_ended,
                {.operation = operation,
                 .cause = "an earlier failure has poisoned it: " + error_->cause(),
                 .remedy = "Go on with the surviving ranks through Node::subgroup.",
                 .rank = error_->rank()});
  }
  label_ = Label(id(), static_cast<std::uint16_t>(signature), label_.round() + 1);
  operation_ = operation;
  deadline_ = deadline;
  is_in_round_ = true;
  has_answered_ = is_drowsy_ = false;
  roll_call_.reset();
  next_probe_.reset();
  if (has_early_notices_ || mesh_.notices() != notices_seen_) [[unlikely]] {
    read_notices();
  }
}

void Team::shorten_deadline(Deadline deadline) noexcept {
  if (deadline >= deadline_) return;
  deadline_ = deadline;
  roll_call_.reset();
}

Ticket Team::send(std::size_t member, Kind kind, std::span<const std::byte> payload,
                  const Parcel* parcel) {
  const Rank peer = members_[member].in_job;
  // A peer that fails later may just have taken the letter, finished, and exited.
  if (mesh_.has_failed(peer)) [[unlikely]] {
    fail_lost(member);
  }
  if (error_) [[unlikely]] {
    return {peer};
  }
  const Ticket ticket = mesh_.send(peer, label_.as(kind), payload, parcel);
  while (!unsettled_.empty() &&
         (unsettled_.back().member == member || mesh_.is_settled(unsettled_.back().ticket))) {
    unsettled_.pop_back();
  }
  unsettled_.push_back({member, ticket});
  return ticket;
}

bool Team::try_end() {
  for (; !unsettled_.empty(); unsettled_.pop_back()) {
    if (mesh_.is_settled(unsettled_.back().ticket)) continue;
    awaited_.push_back(unsettled_.back().member);
    return false;
  }
  is_in_round_ = false;
  return true;
}

// Each look at a hatch takes its line from the member, who may be about to use it. Reading the
// clock between looks leaves it there for long enough.
bool Team::keeps_offering(std::size_t member, std::optional<Offer>& offer) {
  if (!offer) {
    const auto start = Deadline::Clock::now();
    offer = {std::min(start + offer_time, deadline_.when()), start + offer_time_per_rest};
  }
  mesh_.poll();
  const auto now = Deadline::Clock::now();
  if (now >= offer->next_rest) {
    ::sched_yield();
    offer->next_rest = now + offer_time_per_rest;
  }
  return now < offer->end && !find_letter(member, Kind::data);
}

Team::Pace Team::first_pace() const noexcept {
  return {job_->is_crowded_here ? 1 : polls_per_rest};
}

void Team::await_news(Pace& pace) {
  throw_if_failed();
  for (; pace.polls_left != 0; --pace.polls_left) {
    if (!mesh_.poll()) continue;
    pace.idle_since = {};
    job_->run_errands();
    return;
  }
  pace.polls_left = first_pace().polls_left;
  // Most waits end after one turn, and the clock is dear to a thread whose caches are cold.
  if (job_->is_crowded_here && job_->errands.empty() && !std::exchange(pace.has_yielded, true)) {
    ::sched_yield();
    mesh_.poll();
    return;
  }
  rest(pace);
}

void Team::rest(Pace& pace) {
  job_->run_errands();
  const Deadline due = tend();
  throw_if_failed();
  const auto now = Deadline::Clock::now();
  if (pace.idle_since == Deadline::Clock::time_point{}) pace.idle_since = now;
  if (now - pace.idle_since < wakeful_time || !std::exchange(is_drowsy_, true)) {
    ::sched_yield();
    return;
  }
  mesh_.arm();
  // A step may have polled, and so have filed a notice that nobody has read.
  if (!mesh_.poll() && mesh_.notices() == notices_seen_) net::wait_for(mesh_.descriptor(), due);
  pace.polls_left = 1;
}

}  // namespace verbena::group
