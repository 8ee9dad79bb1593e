// Limits that a container or a batch system sets: control groups, of either version, and seccomp.

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <vector>

#include "doctor/checks.hpp"
#include "doctor/system_files.hpp"

namespace verbena::doctor {
namespace {

constexpr std::uint64_t scant_memory_bytes = 256 << 20;
constexpr std::uint64_t scant_tasks = 16;
/// Version 1 writes "no limit" as a number near 2^63.
constexpr std::uint64_t boundless = std::uint64_t{1} << 62;

/// The folders of this process's groups and of their ancestors, whose limits bind it too. In a
/// container the lower ones may not exist, as its own group is mounted as the root.
std::vector<Path> control_groups() {
  std::vector<Path> folders;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    folders.push_back(Path("/sys/fs/cgroup") / controllers);
    for (const Path& step : Path(group).relative_path()) {
      if (step == "..") break;  // The group lies outside this namespace's view.
      folders.push_back(folders.back() / step);
    }
  }
  return folders;
}

std::optional<std::uint64_t> number_in(const Path& file) {
  return leading_number(first_line(file));
}

std::optional<double> cpu_quota(const Path& group) {
  const std::string both = first_line(group / "cpu.max");
  const bool is_v1 = both.empty();
  const auto quota = is_v1 ? number_in(group / "cpu.cfs_quota_us") : leading_number(both);
  const auto period = is_v1 ? number_in(group / "cpu.cfs_period_us")
                            : leading_number(both.substr(both.find(' ') + 1));
  if (!quota || !period) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

void check_cpu_quota(const Path& group, Findings& findings) {
  const std::optional<double> quota = cpu_quota(group);
  cpu_set_t allowed;
  if (!quota || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  if (*quota >= CPU_COUNT(&allowed)) return;
  findings.warn(
      "container",
      std::format("a quota of {:.3g} CPUs is spread over {}, so threads that poll can use "
                  "it up and be paused",
                  *quota, CPU_COUNT(&allowed)),
      "Give whole CPUs instead: Docker's `--cpuset-cpus`, or Kubernetes' static CPU "
      "manager.");
}

void check_memory_limit(const Path& group, Findings& findings) {
  const std::uint64_t limit =
      std::min(number_in(group / "memory.max").value_or(boundless),
               number_in(group / "memory.limit_in_bytes").value_or(boundless));
  if (limit >= boundless) return;
  const std::string text =
      std::format("memory is limited to {}, registered memory included", size_in_words(limit));
  if (limit >= scant_memory_bytes) {
    findings.pass("container", text);
  } else {
    findings.warn("container", text, "Raise it with Docker's `--memory` or systemd's `MemoryMax`.");
  }
}

void check_task_limit(const Path& group, Findings& findings) {
  const auto limit = number_in(group / "pids.max");
  const std::uint64_t used = number_in(group / "pids.current").value_or(0);
  if (!limit || *limit >= used + scant_tasks) return;
  findings.warn("container",
                std::format("{} of {} tasks are in use, and Verbena starts threads", used, *limit),
                "Raise the limit with Docker's `--pids-limit` or systemd's `TasksMax`.");
}

/// A line reads "mlx5_0 hca_handle=2 hca_object=max".
void check_rdma_limit(const Path& group, Findings& findings) {
  const Path file = group / "rdma.max";
  std::ifstream limits(file);
  for (std::string device, contexts, objects; limits >> device >> contexts >> objects;) {
    if (contexts.ends_with("=max") && objects.ends_with("=max")) continue;
    findings.warn(
        "container",
        std::format("contexts and objects on {} are limited: {} {}", device, contexts, objects),
        std::format("Write `{} hca_handle=max hca_object=max` to {}, on the host.", device,
                    file.string()));
  }
}

void check_membarrier(Findings& findings) {
  if (::syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0) return;
  findings.warn("container", "the membarrier system call is refused, which slows shm0",
                "Allow it in the seccomp profile.");
}

}  // namespace

void check_container(Findings& findings) {
  const std::size_t before = findings.all().size();
  for (const Path& group : control_groups()) {
    check_cpu_quota(group, findings);
    check_memory_limit(group, findings);
    check_task_limit(group, findings);
    check_rdma_limit(group, findings);
  }
  check_membarrier(findings);
  if (findings.all().size() == before) findings.pass("container", "no limit is in the way");
}

}  // namespace verbena::doctor
