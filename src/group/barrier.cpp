#include <verbena/group/barrier.hpp>

#include "group/barrier_state.hpp"
#include "verbs/failure.hpp"

namespace verbena {
namespace group {
namespace {

using Action = BarrierStep::Action;

constexpr const char* barrier_operation = "barrier";

/// Gathers up a tree in which each member has `fan_out` children, and releases down it.
std::vector<BarrierStep> tree_steps(std::size_t member, std::size_t size, std::size_t fan_out) {
  std::vector<BarrierStep> steps;
  const auto for_children = [&](Action action) {
    const std::size_t first = member * fan_out + 1;
    for (std::size_t child = first; child < std::min(first + fan_out, size); ++child) {
      steps.push_back({action, child});
    }
  };
  for_children(Action::await);
  if (member != 0) {
    const std::size_t parent = (member - 1) / fan_out;
    steps.push_back({Action::signal, parent});
    steps.push_back({Action::await, parent});
  }
  for_children(Action::signal);
  return steps;
}

BarrierAlgorithm choose(BarrierAlgorithm wanted, const Team& team) {
  if (wanted != BarrierAlgorithm::automatic) return wanted;
  return team.prefers_star() ? BarrierAlgorithm::centralized : BarrierAlgorithm::dissemination;
}

}  // namespace

std::vector<BarrierStep> barrier_steps(BarrierAlgorithm algorithm, std::size_t member,
                                       std::size_t size) {
  if (algorithm == BarrierAlgorithm::centralized) return tree_steps(member, size, size);
  if (algorithm == BarrierAlgorithm::binary_tree) return tree_steps(member, size, 2);
  std::vector<BarrierStep> steps;
  for (std::size_t distance = 1; distance < size; distance *= 2) {
    const std::size_t to = (member + distance) % size;
    const std::size_t from = (member + size - distance) % size;
    steps.push_back({Action::signal, to, to == from});
    steps.push_back({Action::await, from});
  }
  return steps;
}

BarrierState::BarrierState(std::shared_ptr<JobState> job, std::uint64_t id,
                           std::vector<Member> members, BarrierAlgorithm algorithm)
    : team_(std::move(job), id, std::move(members)),
      algorithm_(choose(algorithm, team_)),
      steps_(barrier_steps(algorithm_, team_.index(), team_.size())) {}

BarrierState::~BarrierState() { leave_errands(); }

bool BarrierState::take_steps(bool may_spin) {
  constexpr auto ignore = [](auto /*no payload*/) {};
  for (; next_step_ < steps_.size(); ++next_step_) {
    const BarrierStep step = steps_[next_step_];
    if (step.is_mutual && may_spin && team_.try_swap(step.member, {}, ignore)) {
      ++next_step_;
    } else if (step.action == Action::signal) {
      team_.send(step.member, Kind::data);
    } else if (!team_.try_take(step.member, Kind::data, 0, ignore)) {
      return false;
    }
  }
  return true;
}

void BarrierState::refuse_second_arrival() const {
  if (!team_.is_in_round()) return;
  detail::fail(Errc::invalid_argument, barrier_operation, "this rank has arrived already",
               "Call wait, or test until it is true, before arriving again.");
}

void BarrierState::arrive_and_wait(Deadline deadline) {
  refuse_second_arrival();
  next_step_ = 0;
  team_.round(barrier_operation, static_cast<std::uint64_t>(algorithm_), deadline,
              [this] { team_.wait([this] { return take_steps(true); }); });
}

void BarrierState::arrive(Deadline deadline) {
  refuse_second_arrival();
  team_.begin(barrier_operation, static_cast<std::uint64_t>(algorithm_), deadline);
  next_step_ = 0;
  leave_errands();
  team_.job().errands.push_back(this);
  team_.attempt([this] { return try_finish(); });
}

void BarrierState::run() {
  if (team_.is_in_round() && !team_.attempt([this] { return try_finish(); })) due_ = team_.tend();
}

void BarrierState::catch_up() {
  JobState& job = team_.job();
  // The steps' own completions are mostly there at once.
  for (bool has_news = true; has_news && team_.is_in_round();) {
    has_news = false;
    while (job.mesh.poll()) has_news = true;
    job.run_errands();
  }
}

bool BarrierState::test() {
  catch_up();
  if (team_.is_in_round()) return false;
  leave_errands();
  team_.throw_if_failed();
  return true;
}

void BarrierState::wait(Deadline deadline) {
  leave_errands();
  team_.shorten_deadline(deadline);
  team_.wait([this] { return try_finish(); });
}

void BarrierState::cancel() {
  leave_errands();
  if (team_.is_in_round()) team_.abandon("the barrier was cancelled");
}

net::EventSet& BarrierState::events() {
  if (!events_) events_.emplace().watch(team_.job().mesh.descriptor(), 0);
  return *events_;
}

void BarrierState::arm() {
  Mesh& mesh = team_.job().mesh;
  mesh.arm();
  catch_up();
  events().set_alarm(team_.is_in_round() ? due_ : Deadline(std::chrono::seconds(0)));
  mesh.add_sleeper(events());
}

void BarrierState::leave_errands() noexcept {
  std::erase(team_.job().errands, static_cast<Errand*>(this));
  if (events_) team_.job().mesh.remove_sleeper(*events_);
}

}  // namespace group

Barrier::Barrier() noexcept = default;
Barrier::Barrier(std::unique_ptr<group::BarrierState> state) noexcept : state_(std::move(state)) {}
Barrier::Barrier(Barrier&&) noexcept = default;
Barrier& Barrier::operator=(Barrier&&) noexcept = default;
Barrier::~Barrier() = default;

void Barrier::arrive_and_wait(Deadline deadline) { state_->arrive_and_wait(deadline); }
void Barrier::arrive(Deadline deadline) { state_->arrive(deadline); }
bool Barrier::test() { return state_->test(); }
void Barrier::wait(Deadline deadline) { state_->wait(deadline); }
void Barrier::cancel() { state_->cancel(); }
int Barrier::descriptor() { return state_->events().descriptor(); }
void Barrier::arm() { state_->arm(); }
bool Barrier::is_poisoned() const noexcept { return state_->is_poisoned(); }

}  // namespace verbena
