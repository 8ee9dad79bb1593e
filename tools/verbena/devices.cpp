#include <format>
#include <print>

#include <verbena/error.hpp>
#include <verbena/verbs/context.hpp>

#include "json.hpp"
#include "subcommands.hpp"

namespace verbena::cli {
namespace {

std::string guid_text(const Device& device) { return std::format("{:016x}", device.guid()); }

Json describe_gid(const GidEntry& entry) {
  return {{"index", entry.index}, {"type", to_string(entry.type)}, {"gid", to_string(entry.gid)}};
}

Json describe_port(const Context& context, const Port& port) {
  const std::vector<GidEntry> table = context.gids(port.number);
  const std::optional<GidEntry> best = best_gid(table);
  Json gids = Json::array();
  for (const GidEntry& entry : table) gids.push_back(describe_gid(entry));
  return {{"number", port.number},
          {"state", to_string(port.state)},
          {"link_layer", to_string(port.link_layer)},
          {"mtu", to_bytes(port.mtu)},
          {"gigabits_per_s", port.gigabits_per_second},
          {"lid", port.lid},
          {"best_gid", best ? describe_gid(*best) : Json()},
          {"gids", gids}};
}

/// A device that cannot be opened, as in a container without its device node, is still listed.
Json describe_device(const Device& device) {
  const std::optional<int> numa_node = device.numa_node();
  Json description = {{"name", device.name()},
                      {"guid", guid_text(device)},
                      {"embedded", device.is_embedded()},
                      {"numa_node", numa_node ? Json(*numa_node) : Json()},
                      {"features", Json::array()},
                      {"ports", Json::array()}};
  try {
    const Context context = device.open();
    for (const Feature feature : all_features) {
      if (context.supports(feature)) description["features"].push_back(to_string(feature));
    }
    for (const Port& port : context.ports()) {
      description["ports"].push_back(describe_port(context, port));
    }
  } catch (const Error& error) {
    description["error"] = error.what();
  }
  return description;
}

std::string cell(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void print_table(const Json& devices) {
  constexpr auto row = "{:<12} {:>4}  {:<8} {:<11} {:>4} {:>6}  {:<16}  {}\n";
  std::print(row, "device", "port", "state", "link", "MTU", "Gb/s", "GUID", "best GID");
  for (const Json& device : devices) {
    for (const Json& port : device["ports"]) {
      const Json& gid = port["best_gid"];
      std::print(row, cell(device["name"]), cell(port["number"]), cell(port["state"]),
                 cell(port["link_layer"]), cell(port["mtu"]), port["gigabits_per_s"].get<double>(),
                 cell(device["guid"]),
                 gid.is_null() ? "none"
                               : std::format("{}: {} ({})", cell(gid["index"]), cell(gid["gid"]),
                                             cell(gid["type"])));
    }
    if (device.contains("error")) {
      std::println("{:<12} {}", cell(device["name"]), cell(device["error"]));
    }
  }
}

class DevicesCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--json", json_, "Print JSON, with features and whole GID tables");
  }

  int run() override {
    Json all = Json::array();
    for (const Device& device : devices()) all.push_back(describe_device(device));
    if (json_) {
      print_json(all);
    } else {
      print_table(all);
    }
    return 0;
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_devices_command() { return std::make_unique<DevicesCommand>(); }

}  // namespace verbena::cli
