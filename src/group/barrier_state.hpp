#pragma once

#include <optional>
#include <vector>

#include <verbena/group/barrier.hpp>

#include "group/mesh/team.hpp"

namespace verbena::group {

/// Every algorithm is a fixed list of steps for each member.
struct BarrierStep {
  enum class Action { signal, await };

  Action action;
  std::size_t member;
  /// A signal that the member returns at once, and that the next step awaits.
  bool is_mutual = false;
};

/// What `member` of `size` does in each round.
std::vector<BarrierStep> barrier_steps(BarrierAlgorithm algorithm, std::size_t member,
                                       std::size_t size);

/// The calls are `Barrier`'s.
class BarrierState final : private Errand {
 public:
  BarrierState(std::shared_ptr<JobState> job, std::uint64_t id, std::vector<Member> members,
               BarrierAlgorithm algorithm);
  ~BarrierState();

  void arrive_and_wait(Deadline deadline);
  void arrive(Deadline deadline);
  bool test();
  void wait(Deadline deadline);
  void cancel();
  net::EventSet& events();
  void arm();
  bool is_poisoned() const noexcept { return team_.error().has_value(); }

 private:
  void refuse_second_arrival() const;
  bool take_steps(bool may_spin);
  bool try_finish() { return !team_.is_in_round() || (take_steps(false) && team_.try_end()); }
  void run() override;
  void catch_up();
  void leave_errands() noexcept;

  Team team_;
  BarrierAlgorithm algorithm_;
  std::vector<BarrierStep> steps_;
  std::size_t next_step_ = 0;
  Deadline due_;
  std::optional<net::EventSet> events_;
};

}  // namespace verbena::group
