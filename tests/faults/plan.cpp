#include "faults/plan.hpp"

#include <numeric>

namespace verbena::faults {

static_assert(std::gcd(workloads.size(), fault_names.size()) == 1);

Plan::Plan(std::uint64_t seed, bool on_shm0)
    : dice(seed),
      workload(&workloads[seed % workloads.size()]),
      fault(static_cast<Fault>(seed % fault_names.size())),
      phase(dice.one_in(6) ? Phase::set_up : Phase::traffic),
      ranks(workload->fewest_ranks + dice.below(workload->most_ranks - workload->fewest_ranks + 1)),
      victim(dice.below(ranks)),
      // Within a slot, within the eager limit, and past a messenger's ring and a copy's chunk.
      largest_bytes(dice.pick<std::size_t>({48, 6'000, 90'000, on_shm0 ? 400'000U : 20'000U})),
      aims_at_a_post(!dice.one_in(3)) {
  if (fault == Fault::fork_and_unwind && !workload->child_may_unwind) fault = Fault::fork;
  if ((fault == Fault::kill || fault == Fault::freeze) && dice.one_in(10)) phase = Phase::teardown;

  const std::size_t slowness = on_shm0 ? 1 : 20;
  const std::size_t window = phase == Phase::teardown ? 500 : 4000;
  delay = std::chrono::microseconds(slowness * dice.below(window));
  pause = std::chrono::microseconds(slowness * dice.below(10'000));
  timeout = std::chrono::milliseconds(slowness * 30);
  probe_interval = std::chrono::milliseconds(slowness * 2);
}

}  // namespace verbena::faults
