// libibverbs leaves out a device that it cannot use, and does not say why. The kernel's own lists
// do.

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <format>

#include "doctor/checks.hpp"
#include "doctor/system_files.hpp"
#include "os/unique_fd.hpp"

namespace verbena::doctor {
namespace {

/// InfiniBand has two PCI classes of its own. An Ethernet adapter does not say whether it has RoCE,
/// but Mellanox's all do.
bool is_rdma_adapter(const Path& function) {
  const std::string kind = first_line(function / "class");
  return kind.starts_with("0x0207") || kind.starts_with("0x0c06") ||
         (kind.starts_with("0x0200") && first_line(function / "vendor") == "0x15b3");
}

void check_adapters(Findings& findings) {
  for (const Path& function : entries_of("/sys/bus/pci/devices")) {
    if (!is_rdma_adapter(function) || !entries_of(function / "infiniband").empty()) continue;
    findings.warn(
        "driver",
        std::format("the adapter at PCI {} has no RDMA device here", function.filename().string()),
        "Load its RDMA driver, such as `modprobe mlx5_ib`; `dmesg` says why one failed. In a "
        "container, `rdma dev set DEVICE netns NAME` on the host moves a device in.");
  }
}

/// Opening is the only sure test: a container's device rules do not show in the file's mode.
bool check_node(const Path& node, const std::string& purpose, const std::string& module,
                Findings& findings) {
  const os::UniqueFd file(::open(node.c_str(), O_RDWR | O_CLOEXEC));
  if (file) return true;
  const int error = errno;
  const std::string pass_in = "Start a container with `--device /dev/infiniband`.";
  std::string fix = pass_in;
  if (error == ENOENT) {
    fix = std::format("Run `modprobe {}` on the host. {}", module, pass_in);
  } else if (error == EACCES) {
    fix = std::format("Run `chmod a+rw {}`. The udev rules of the rdma-core package do so at boot.",
                      node.string());
  }
  findings.warn("permissions",
                std::format("{} needs {}: {}", purpose, node.string(), std::strerror(error)), fix);
  return false;
}

std::optional<Path> node_of(const std::string& device) {
  for (const Path& entry : entries_of("/sys/class/infiniband_verbs")) {
    if (first_line(entry / "ibdev") == device) return "/dev/infiniband" / entry.filename();
  }
  return std::nullopt;
}

void check_kernel_device(const std::string& name, bool is_listed, Findings& findings) {
  const std::optional<Path> node = node_of(name);
  if (!node) {
    findings.warn("driver", std::format("the kernel has {}, but offers it to no program", name),
                  "Run `modprobe ib_uverbs`.");
    return;
  }
  if (!check_node(*node, name, "ib_uverbs", findings)) return;
  findings.pass("permissions", std::format("this user may open {}, for {}", node->string(), name));
  if (is_listed) return;
  findings.warn("driver", std::format("libibverbs has no provider for {}", name),
                "Install the providers: `apt install ibverbs-providers`, or your vendor's.");
}

}  // namespace

void check_drivers(Findings& findings) {
  check_adapters(findings);

  const std::vector<Device> listed = devices();
  const std::set<Path> in_kernel = entries_of("/sys/class/infiniband");
  for (const Path& entry : in_kernel) {
    const std::string name = entry.filename();
    check_kernel_device(name, std::ranges::count(listed, name, &Device::name) > 0, findings);
  }
  if (!in_kernel.empty()) {
    check_node("/dev/infiniband/rdma_cm", "set-up through rdma_cm", "rdma_ucm", findings);
  } else if (std::ranges::none_of(listed, reaches_other_hosts)) {
    findings.warn("driver", "the kernel has no RDMA device, so Verbena reaches this host only",
                  "For other hosts, use an RDMA adapter, or Soft-RoCE on any Ethernet interface: "
                  "`rdma link add rxe0 type rxe netdev eth0`.");
  }
}

}  // namespace verbena::doctor
