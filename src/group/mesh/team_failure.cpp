// How a team learns that a round cannot end well, and makes sure that every member does.

#include <algorithm>
#include <format>

#include "group/mesh/team.hpp"
#include "group/ranks.hpp"

namespace verbena::group {
namespace {

using namespace std::chrono_literals;

/// A member knows only whom it waits for, who may be waiting too. So half way to its deadline, but
/// no sooner than this before it, it asks all who are in the round to say so.
constexpr Deadline::Clock::duration roll_call_time = 1s;
/// A quit notice holds an `Errc`, a rank and a length, and then this much text.
constexpr std::size_t story_bytes = Letter::max_bytes - sizeof(Errc) - 2 * sizeof(std::uint64_t);

constexpr const char* go_on = "The other ranks can go on through Node::subgroup.";

}  // namespace

Team::~Team() {
  if (mesh_.is_inherited()) return;
  try {
    if (is_in_round_) abandon("it was destroyed in the middle of a round");
    job_->scratch.review_promises(mesh_);
    mesh_.forget(id());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others have deadlines.
  }
}

std::string Team::name(std::size_t member) const {
  return std::format("rank {} ({})", members_[member].shown,
                     job_->hostnames[members_[member].in_job]);
}

// A member that has lost a rank in another team has had an exception, and may never come to this
// round. So whoever waits for it looks after that rank too.
void Team::await_reported_losses() {
  for (std::size_t i = 0; i < awaited_.size(); ++i) {
    for (const Rank lost : mesh_.losses_of(members_[awaited_[i]].in_job)) {
      const auto member = static_cast<std::size_t>(
          std::ranges::find(members_, lost, &Member::in_job) - members_.begin());
      if (member < size() && can_reach(member) && !std::ranges::contains(awaited_, member)) {
        awaited_.push_back(member);
      }
    }
  }
}

Deadline Team::tend() {
  if (error_) return 0s;
  const auto now = Deadline::Clock::now();
  await_reported_losses();
  for (const std::size_t member : awaited_) {
    if (mesh_.has_failed(members_[member].in_job)) fail_lost(member);
  }

  const auto probe_interval = job_->probe_interval;
  Deadline& next_probe = next_probe_ ? *next_probe_ : next_probe_.emplace(now + probe_interval);
  if (now >= next_probe) {
    next_probe = now + probe_interval;
    if (const auto dissenter = find_dissenter()) fail_mismatch(*dissenter);
    if (job_->channel_options.probe != Probe::never) {
      for (const std::size_t member : awaited_) mesh_.probe(members_[member].in_job);
    }
  }
  if (deadline_.is_never()) return next_probe;

  if (now >= deadline_) fail_timeout();
  if (!roll_call_)
    roll_call_ = deadline_.when() - std::min(deadline_.remaining() / 2, roll_call_time);
  const Deadline roll_call = *roll_call_;
  if (now >= roll_call) call_roll();
  return std::min(next_probe, has_answered_ ? deadline_ : roll_call);
}

void Team::read_notices() {
  if (!is_in_round_) return;
  notices_seen_ = mesh_.notices();
  has_early_notices_ = !mesh_.quits(id()).empty();
  for (const Mesh::Quit& quit : mesh_.quits(id())) {
    // A member that quit a later round has done its part in this one.
    if (quit.letter.label.is_after(label_)) continue;
    ByteReader in(quit.letter.payload());
    const auto code = in.get<Errc>();
    const auto culprit = in.get<Rank>();
    const auto story = in.get<std::string>();
    return fail({code, {.operation = operation_, .cause = story, .remedy = go_on, .rank = culprit}},
                code, story);
  }
  for (const Member& member : members_) {
    if (mesh_.is_present(member.in_job, label_)) call_roll();
    has_early_notices_ |= mesh_.is_ahead(member.in_job, label_);
  }
}

void Team::call_roll() {
  if (!error_ && !std::exchange(has_answered_, true)) notify_all(Kind::present);
}

bool Team::can_reach(std::size_t member) const noexcept {
  return member != index_ && mesh_.is_ready(members_[member].in_job);
}

void Team::notify_all(Kind kind, std::span<const std::byte> payload) {
  for (std::size_t member = 0; member < size(); ++member) {
    if (can_reach(member)) mesh_.send(members_[member].in_job, label_.as(kind), payload);
  }
}

std::optional<std::size_t> Team::find_dissenter() const {
  const auto dissents = [this](const Letter& letter) {
    return letter.label.team() == id() && !letter.label.is_after(label_) &&
           letter.label != label_.as(letter.label.kind());
  };
  for (std::size_t member = 0; member < size(); ++member) {
    if (std::ranges::any_of(mesh_.inbox(members_[member].in_job), dissents)) return member;
  }
  return std::nullopt;
}

void Team::fail_mismatch(std::size_t member) {
  const std::string story =
      std::format("ranks {} and {} disagree on the call, or on its size, type, operation or root",
                  members_[index_].shown, members_[member].shown);
  fail({Errc::invalid_argument,
        {.operation = operation_,
         .cause = story,
         .remedy = "Every rank must make the same calls in the same order.",
         .rank = members_[member].shown}},
       Errc::invalid_argument, story);
}

void Team::fail_lost(std::size_t member) {
  const Error error = mesh_.failure(
      members_[member].in_job,
      {.operation = operation_, .peer = name(member), .rank = members_[member].shown});
  fail(error, Errc::peer_lost,
       std::format("rank {} has lost {}", members_[index_].shown, name(member)));
}

void Team::fail_timeout() {
  std::vector<Rank> missing;
  // Without a roll call, as under a deadline that had passed already, silence means nothing.
  for (std::size_t member = 0; has_answered_ && member < size(); ++member) {
    if (can_reach(member) && !mesh_.is_present(members_[member].in_job, label_)) {
      missing.push_back(members_[member].shown);
    }
  }
  if (missing.empty()) missing.push_back(members_[awaited_.empty() ? index_ : awaited_[0]].shown);
  const std::string names = name_ranks(missing);
  fail({Errc::timeout,
        {.operation = operation_,
         .cause = std::format("no word from {} by the deadline", names),
         .remedy = go_on,
         .rank = missing.front()}},
       Errc::timeout,
       std::format("rank {} had no word from {} by its deadline", members_[index_].shown, names));
}

void Team::abandon(const std::string& why) {
  if (error_) return;
  const Rank self = members_[index_].shown;
  const std::string story = std::format("rank {} gave up: {}", self, why);
  fail({Errc::cancelled, {.operation = operation_, .cause = story, .rank = self}}, Errc::cancelled,
       story);
}

void Team::fail(const Error& error, Errc code, const std::string& story) {
  if (error_) return;
  error_ = error;
  is_in_round_ = false;
  const Rank culprit = error.rank().value_or(members_[index_].shown);
  notify_all(Kind::quit,
             ByteWriter().put(code).put(culprit).put(story.substr(0, story_bytes)).bytes());
  const auto lost = std::ranges::find(members_, culprit, &Member::shown);
  if (code == Errc::peer_lost && lost != members_.end()) mesh_.report_loss(lost->in_job);
}

}  // namespace verbena::group
