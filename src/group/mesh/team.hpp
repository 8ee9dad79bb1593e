#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "group/job_state.hpp"

namespace verbena::group {

/// Ranks that go through the same rounds together: the calls of one barrier, or one node's
/// collectives. Members are addressed by their index. It does the waiting, and turns a dead, late
/// or confused member into an error at every other. After an error it is poisoned.
///
/// Thread safety: one thread at a time, together with the mesh.
class Team {
 public:
  /// The members ascend, and include this rank. All give the same `id`, which no other team has.
  Team(std::shared_ptr<JobState> job, std::uint64_t id, std::vector<Member> members);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  std::size_t index() const noexcept { return index_; }
  std::size_t size() const noexcept { return members_.size(); }
  std::span<const Member> members() const noexcept { return members_; }
  TeamId id() const noexcept { return label_.team(); }
  JobState& job() const noexcept { return *job_; }
  /// "rank 3 (node4)".
  std::string name(std::size_t member) const;

  /// Runs `body` as one round, and waits until its letters have arrived, so that the process may
  /// then exit at once. `signature` stands for the call and the arguments that all must share.
  template <std::invocable Body>
  void round(const char* operation, std::uint64_t signature, Deadline deadline, Body&& body) {
    begin(operation, signature, deadline);
    try {
      body();
      wait([this] { return try_end(); });
    } catch (const std::exception& error) {
      job_->scratch.retire_staging(mesh_);
      abandon(error.what());
      throw;
    }
  }

  /// The parts of `round`, for one that is split. `begin` throws if the team is poisoned.
  void begin(const char* operation, std::uint64_t signature, Deadline deadline);
  bool try_end();
  bool is_in_round() const noexcept { return is_in_round_; }
  void shorten_deadline(Deadline deadline) noexcept;

  Ticket send(std::size_t member, Kind kind, std::span<const std::byte> payload = {},
              const Parcel* parcel = nullptr);

  /// Gives the payload of the member's next letter of that kind to `use`, if it has come.
  template <class Use>
  bool try_take(std::size_t member, Kind kind, std::size_t bytes, Use&& use) {
    const auto found = find_letter(member, kind);
    if (!found) {
      await(member);
      return false;
    }
    const Letter& letter = **found;
    if (letter.label != label_.as(kind) || letter.size != bytes) [[unlikely]] {
      fail_mismatch(member);
      return false;
    }
    use(letter.payload());
    mesh_.discard(members_[member].in_job, *found);
    return true;
  }

  /// Tries to spare both members a letter of `data`, where each has as many bytes for the other.
  /// It succeeds at both or at neither, and does not wait for long.
  template <class Use>
  bool try_swap(std::size_t member, std::span<const std::byte> mine, Use&& use) {
    const Rank peer = members_[member].in_job;
    Hatch& hatch = mesh_.hatch(peer);
    if (!hatch || mine.size() > Hatch::max_bytes || error_ || !job_->errands.empty() ||
        mesh_.has_failed(peer) || find_letter(member, Kind::data)) {
      return false;
    }
    Hatch::Payload payload{};
    os::copy(reinterpret_cast<std::byte*>(payload.data()), mine);
    std::optional<Offer> offer;
    const auto is_patient = [&] { return keeps_offering(member, offer); };
    if (!hatch.swap(label_, mine.size(), payload, is_patient)) return false;
    use(std::as_bytes(std::span(payload)).first(mine.size()));
    return true;
  }

  // For a step that waits for something other than a letter.

  void await(std::size_t member) { awaited_.push_back(member); }
  bool have_accesses_ended(std::size_t member) {
    const bool have_ended = mesh_.have_accesses_ended(members_[member].in_job);
    if (!have_ended) await(member);
    return have_ended;
  }
  /// A step sees this at least once before the first sleep of a round.
  bool is_drowsy() const noexcept { return is_drowsy_; }

  /// Whether small messages should all go through member 0. Where ranks take turns on a core, each
  /// step of a logarithmic algorithm costs a turn, which is dearer than a few more letters.
  bool prefers_star() const noexcept { return job_->is_crowded_anywhere && size() > 2; }

  /// Evaluates `step`, which takes letters, and notes whom it found itself waiting for.
  template <std::predicate Step>
  bool attempt(Step&& step) {
    if (mesh_.notices() != notices_seen_) [[unlikely]] {
      read_notices();
    }
    awaited_.clear();
    return !error_ && step() && !error_;
  }

  /// Polls until `step` returns true. Throws if the round fails.
  template <std::predicate Step>
  void wait(Step&& step) {
    for (Pace pace = first_pace(); !attempt(step);) await_news(pace);
  }

  /// What a wait does now and then, after a fruitless `attempt`: it probes, calls the roll, and
  /// fails the round if it cannot end well. Returns when to come again at the latest.
  Deadline tend();

  const std::optional<Error>& error() const noexcept { return error_; }
  void throw_if_failed() const {
    if (error_) [[unlikely]] {
      throw Error(*error_);
    }
  }
  /// Fails the round for a reason of this rank's own.
  void abandon(const std::string& why);

 private:
  struct Pace {
    std::uint32_t polls_left;
    bool has_yielded = false;
    Deadline::Clock::time_point idle_since{};
  };
  struct Offer {
    Deadline::Clock::time_point end;
    Deadline::Clock::time_point next_rest;
  };
  struct Sent {
    std::size_t member;
    Ticket ticket;
  };

  std::optional<Mesh::Letters::const_iterator> find_letter(std::size_t member, Kind kind) const {
    const Mesh::Letters& inbox = mesh_.inbox(members_[member].in_job);
    for (auto letter = inbox.begin(); letter != inbox.end(); ++letter) {
      if (letter->label.team() == id() && letter->label.kind() == kind) return letter;
    }
    return std::nullopt;
  }

  bool keeps_offering(std::size_t member, std::optional<Offer>& offer);
  Pace first_pace() const noexcept;
  void await_news(Pace& pace);
  void rest(Pace& pace);

  void read_notices();
  void await_reported_losses();
  void call_roll();
  void notify_all(Kind kind, std::span<const std::byte> payload = {});
  bool can_reach(std::size_t member) const noexcept;
  std::optional<std::size_t> find_dissenter() const;

  void fail_mismatch(std::size_t member);
  void fail_lost(std::size_t member);
  void fail_timeout();
  /// `story` is what the other members are told.
  void fail(const Error& error, Errc code, const std::string& story);

  std::shared_ptr<JobState> job_;
  Mesh& mesh_;
  std::vector<Member> members_;
  std::size_t index_;
  Label label_;
  std::uint64_t notices_seen_ = 0;
  bool has_early_notices_ = false;  ///< Some that were seen concern a later round.
  std::vector<std::size_t> awaited_;
  std::vector<Sent> unsettled_;

  const char* operation_ = "";
  bool is_in_round_ = false;
  bool has_answered_ = false;
  bool is_drowsy_ = false;
  Deadline deadline_;
  std::optional<Deadline> roll_call_;
  std::optional<Deadline> next_probe_;
  std::optional<Error> error_;
};

}  // namespace verbena::group
