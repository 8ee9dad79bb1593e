// What this process may use, and where it runs.

#include <numa.h>
#include <sys/resource.h>

#include <algorithm>
#include <format>
#include <memory>

#include <verbena/verbs/protection_domain.hpp>

#include "doctor/checks.hpp"

namespace verbena::doctor {
namespace {

constexpr rlim_t ample_locked_bytes = 1 << 30;
constexpr rlim_t most_trial_bytes = 64 << 20;
constexpr rlim_t usual_descriptors = 1024;

rlim_t soft_limit(int resource) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  return limit.rlim_cur;
}

/// CAP_IPC_LOCK lifts the limit, but not inside a user namespace, so this tries.
bool registers_past(const Context& context, rlim_t limit) {
  if (limit > most_trial_bytes) return false;
  try {
    context.allocate_pd().allocate(limit + 1);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void check_locked_memory(const Context& context, Findings& findings) {
  const rlim_t limit = soft_limit(RLIMIT_MEMLOCK);
  const std::string text =
      std::format("`ulimit -l` is {}", limit == RLIM_INFINITY ? "unlimited" : size_in_words(limit));
  if (limit >= ample_locked_bytes) {
    findings.pass("memlock", text);
  } else if (!reaches_other_hosts(context.device())) {
    findings.pass("memlock", text + ", but shm0 locks no memory");
  } else if (registers_past(context, limit)) {
    findings.pass("memlock", text + ", but does not bind this process");
  } else {
    findings.warn("memlock", text + ", and all registered memory must fit in it",
                  "Add `* - memlock unlimited` to /etc/security/limits.conf and log in again. A "
                  "service takes `LimitMEMLOCK=infinity`, and Docker `--ulimit memlock=-1`.");
  }
}

void check_descriptors(Findings& findings) {
  const rlim_t limit = soft_limit(RLIMIT_NOFILE);
  const std::string text = std::format("`ulimit -n` is {}", limit);
  if (limit >= usual_descriptors) {
    findings.pass("descriptors", text);
  } else {
    findings.warn("descriptors", text + ", and each peer may take some",
                  "Raise it with `ulimit -n`, `LimitNOFILE` or Docker's `--ulimit nofile`.");
  }
}

void check_numa(const Device& device, Findings& findings) {
  const std::optional<int> node = device.numa_node();
  if (!node || ::numa_available() < 0) {
    findings.pass("numa", std::format("{} is tied to no node", device.name()));
    return;
  }
  const std::unique_ptr<bitmask, decltype(&::numa_bitmask_free)> allowed(::numa_allocate_cpumask(),
                                                                         ::numa_bitmask_free);
  ::numa_sched_getaffinity(0, allowed.get());
  unsigned far_cpus = 0;
  int distance = 0;
  for (unsigned cpu = 0; cpu < allowed->size; ++cpu) {
    if (::numa_bitmask_isbitset(allowed.get(), cpu) == 0) continue;
    const int cpu_node = ::numa_node_of_cpu(static_cast<int>(cpu));
    if (cpu_node == *node || cpu_node < 0) continue;
    ++far_cpus;
    distance = std::max(distance, ::numa_distance(cpu_node, *node));
  }
  const std::string place = std::format("{} is on node {}", device.name(), *node);
  if (far_cpus == 0) {
    findings.pass("numa", place + ", as are all of this process's CPUs");
    return;
  }
  findings.warn("numa",
                std::format("{}, and {} of this process's {} CPUs are not: their distance is up to "
                            "{}, against {} within the node",
                            place, far_cpus, ::numa_bitmask_weight(allowed.get()), distance,
                            ::numa_distance(*node, *node)),
                std::format("Start the program with `numactl --cpunodebind={0} --preferred={0}`, "
                            "or have it call `verbena::place_near`.",
                            *node));
}

}  // namespace verbena::doctor
