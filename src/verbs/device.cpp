#include <endian.h>
#include <fnmatch.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <tuple>

#include <verbena/verbs/context.hpp>
#include <verbena/verbs/device.hpp>

#include "os/text.hpp"
#include "verbs/device_list.hpp"
#include "verbs/failure.hpp"

namespace verbena {
namespace {

constexpr std::string_view opening = "opening a device";

bool is_fallback(const Device& device) {
  return detail::fabric_of(device) == Fabric::shared_memory;
}

bool name_matches(const DeviceFilter& filter, const Device& device) {
  return filter.name.empty() || fnmatch(filter.name.c_str(), device.native()->name, 0) == 0;
}

bool matches(const DeviceFilter& filter, const FoundPort& found) {
  const auto& [device, port] = found;
  return name_matches(filter, device) && filter.port.value_or(port.number) == port.number &&
         filter.link_layer.value_or(port.link_layer) == port.link_layer &&
         port.gigabits_per_second >= filter.min_gigabits_per_second &&
         (!filter.numa_node || filter.numa_node == device.numa_node());
}

/// The matching ports of `candidates`, best first. A device that cannot be opened has none, and
/// leaves its reason in `obstacle`. The others stay open in `opened`.
std::vector<FoundPort> search(const std::vector<Device>& candidates, const DeviceFilter& filter,
                              std::optional<Error>& obstacle, std::vector<Context>& opened) {
  std::vector<FoundPort> found;
  for (const Device& device : candidates) {
    if (!name_matches(filter, device)) continue;
    try {
      for (const Port& port : opened.emplace_back(device.open()).ports()) {
        if (matches(filter, {device, port})) found.push_back({device, port});
      }
    } catch (const Error& error) {
      if (error.code() == Errc::invalid_argument) throw;  // A setting is at fault, not the device.
      if (!obstacle) obstacle = error;
    }
  }
  std::ranges::stable_sort(found, {}, [](const FoundPort& f) {
    return std::tuple(!f.port.is_active(), is_fallback(f.device), -f.port.gigabits_per_second);
  });
  return found;
}

std::string describe(const std::vector<FoundPort>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const auto& [device, port] : ports) {
    names.push_back(std::format("{}:{} ({}, {}, {} Gb/s)", device.name(), port.number,
                                to_string(port.state), to_string(port.link_layer),
                                port.gigabits_per_second));
  }
  return names.empty() ? "none" : std::format("{:n:s}", names);
}

std::string describe(const DeviceFilter& filter) {
  std::vector<std::string> terms;
  if (!filter.name.empty()) terms.push_back(std::format("the name \"{}\"", filter.name));
  if (filter.port) terms.push_back(std::format("port {}", *filter.port));
  if (filter.link_layer) terms.emplace_back(to_string(*filter.link_layer));
  if (filter.min_gigabits_per_second > 0) {
    terms.push_back(std::format("at least {} Gb/s", filter.min_gigabits_per_second));
  }
  if (filter.numa_node) terms.push_back(std::format("NUMA node {}", *filter.numa_node));
  return terms.empty() ? "any name" : std::format("{:n:s}", terms);
}

}  // namespace

DeviceFilter DeviceFilter::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  DeviceFilter filter{.name = std::string(os::trim(text.substr(0, colon)))};
  if (colon == std::string_view::npos) return filter;
  const auto port = os::parse_number(os::trim(text.substr(colon + 1)), 255);
  if (!port || *port == 0) {
    detail::fail(Errc::invalid_argument, opening,
                 std::format("the port in \"{}\" is not a number from 1 to 255", text),
                 "Name a device as NAME or NAME:PORT, such as mlx5_0:1.");
  }
  filter.port = static_cast<std::uint8_t>(*port);
  return filter;
}

std::uint64_t Device::guid() const noexcept {
  return be64toh(detail::control_table(*this).get_device_guid(native()));
}

std::optional<int> Device::numa_node() const {
  int node = -1;
  if (std::ifstream file(std::format("{}/device/numa_node", +native()->ibdev_path));
      file >> node && node >= 0) {
    return node;
  }
  return std::nullopt;
}

std::vector<FoundPort> find_ports(const DeviceFilter& filter) {
  std::optional<Error> obstacle;
  std::vector<Context> opened;
  return search(devices(), filter, obstacle, opened);
}

Context open(const DeviceFilter& filter, const ContextOptions& options) {
  DeviceFilter wanted = filter;
  const std::string_view setting = os::environment_variable("VERBENA_DEVICE");
  const bool from_environment = wanted.name.empty() && !setting.empty();
  if (from_environment) {
    const DeviceFilter named = DeviceFilter::parse(setting);
    wanted.name = named.name;
    if (!wanted.port) wanted.port = named.port;
  }

  std::vector<Device> candidates = devices();
  if (wanted.name != "shm0" && !std::ranges::all_of(candidates, is_fallback)) {
    std::erase_if(candidates, is_fallback);
  }

  std::optional<Error> obstacle;
  std::vector<Context> opened;  // Closing these first would stop the embedded device's thread.
  const std::vector<FoundPort> found = search(candidates, wanted, obstacle, opened);
  for (const auto& [device, port] : found) {
    if (!port.is_active()) break;
    try {
      Context context = device.open(port.number, options);
      context.gid();  // A container often sees every port, but has an address on one alone.
      return context;
    } catch (const Error& error) {
      obstacle = error;
    }
  }

  if (obstacle) throw Error(*obstacle);
  if (!found.empty()) {
    detail::fail(Errc::port_down, opening,
                 std::format("every matching port is down: {}", describe(found)),
                 "Check the cable, the network interface and, on InfiniBand, the subnet manager. "
                 "Within one host, VERBENA_DEVICE=shm0 needs none of them.");
  }
  detail::fail(Errc::no_device, opening,
               std::format("no device matches {}{}", describe(wanted),
                           from_environment ? " (from VERBENA_DEVICE)" : ""),
               std::format("This host's ports: {}.", describe(find_ports())));
}

}  // namespace verbena
