#include "group/numa.hpp"

#include <numa.h>
#include <numaif.h>

#include <format>
#include <memory>

#include <verbena/group/numa.hpp>

#include "verbs/failure.hpp"

namespace verbena {
namespace {

using Mask = std::unique_ptr<bitmask, decltype([](bitmask* mask) { ::numa_bitmask_free(mask); })>;

void check_placing(long result, int node) {
  if (result >= 0) return;
  const int error = errno;
  detail::fail(errno_code(error), std::format("placing the thread on NUMA node {}", node), {},
               "Check that the node has memory, and that the job's cpuset includes it.");
}

void place_thread(int node) {
  const Mask allowed(::numa_allocate_cpumask());
  const Mask near(::numa_allocate_cpumask());
  check_placing(::numa_sched_getaffinity(0, allowed.get()), node);
  check_placing(::numa_node_to_cpus(node, near.get()), node);
  for (unsigned cpu = 0; cpu < allowed->size; ++cpu) {
    if (::numa_bitmask_isbitset(allowed.get(), cpu) == 0) ::numa_bitmask_clearbit(near.get(), cpu);
  }
  if (::numa_bitmask_weight(near.get()) == 0) return;
  check_placing(::numa_sched_setaffinity(0, near.get()), node);
}

// libnuma's own wrappers print their errors, and do not return them.
void place_memory(int node, int policy) {
  const Mask nodes(::numa_allocate_nodemask());
  ::numa_bitmask_setbit(nodes.get(), static_cast<unsigned>(node));
  check_placing(::set_mempolicy(policy, nodes->maskp, nodes->size + 1), node);
}

}  // namespace

void group::place_on_node(int node, const Placement& placement) {
  if (placement.memory != MemoryPlacement::unchanged) {
    place_memory(node, placement.memory == MemoryPlacement::strict ? MPOL_BIND : MPOL_PREFERRED);
  }
  if (placement.thread) place_thread(node);
}

std::optional<int> place_near(const Device& device, const Placement& placement) {
  if (::numa_available() < 0 || ::numa_max_node() == 0) return std::nullopt;
  const std::optional<int> node = device.numa_node();
  if (node) group::place_on_node(*node, placement);
  return node;
}

}  // namespace verbena
