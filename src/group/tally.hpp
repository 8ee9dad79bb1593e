#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "group/mesh/team.hpp"

namespace verbena::group {

/// The barrier of a whole job whose ranks take turns on the cores of one host.
///
/// A barrier of letters needs a further turn of its root, after the last rank has come. Here the
/// ranks add to a counter on the board of rank 0, the keeper, and the one that makes it whole
/// releases the others by writing to their boards.
///
/// A rank that is about to sleep notes that in the counter, and the writes of that round then carry
/// an immediate. The keeper is released last, so it can watch over the others as a root would.
class Tally {
 public:
  /// At most one for a job, which must be one that it `suits`.
  Tally(const std::shared_ptr<JobState>& job, std::uint64_t id);

  /// All ranks get the same answer.
  static bool suits(const JobState& job) noexcept;

  void arrive_and_wait(Deadline deadline);

 private:
  void add(std::uint64_t amount);
  void collect_count() noexcept;
  /// Whether this rank has been released, or has found that all have come.
  bool is_over();
  bool is_released() const noexcept;
  std::int32_t missing() const noexcept;
  bool is_whole() const noexcept { return missing() <= 0; }
  void wait_for_last();
  void take_all_letters();
  bool have_accesses_ended(Rank first, Rank end);
  void release_all();
  void release(Rank first, Rank end);

  Team team_;
  JobState& job_;
  std::uint64_t round_ = 0;
  /// The counter, as this rank last saw it.
  std::uint64_t count_ = 0;
  /// What has been added since, by a request that has not completed.
  std::optional<std::uint64_t> adding_;
  bool is_counted_as_sleeper_ = false;
  /// Writes of the last round, which must not land after those of this one.
  bool may_have_accesses_ = false;
  RcRequest<> request_;
};

}  // namespace verbena::group
