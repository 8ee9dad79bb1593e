#include <algorithm>
#include <array>
#include <format>
#include <map>
#include <print>

#include <verbena/group/hosts.hpp>

#include "doctor/checks.hpp"
#include "json.hpp"

namespace verbena::doctor {
namespace {

using cli::Json;

void print_hosts(const Hosts& hosts) {
  std::vector<std::array<std::string, 4>> rows = {{"rank", "address", "device", "comment"}};
  for (const Host& host : hosts) {
    rows.push_back({std::to_string(rows.size() - 1), printable(to_string(host.address)),
                    host.device.empty() ? "(best)" : printable(host.device),
                    printable(host.comment)});
  }
  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    const std::string line = std::format("{:<{}}  {:<{}}  {:<{}}  {}", row[0], widths[0], row[1],
                                         widths[1], row[2], widths[2], row[3]);
    std::println("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

/// What Verbena accepts, but is mostly a slip.
void warn_about(const Hosts& hosts) {
  std::map<std::string, Rank> first_at;
  for (Rank rank = 0; rank < hosts.size(); ++rank) {
    const auto [first, is_new] = first_at.emplace(to_string(hosts[rank].address), rank);
    if (is_new || hosts[rank].address.port == 0) continue;
    std::println(stderr, "verbena: warning: ranks {} and {} have the same address, {}",
                 first->second, rank, printable(first->first));
  }
}

void print_hosts_as_json(const Hosts& hosts) {
  Json ranks = Json::array();
  for (const Host& host : hosts) {
    ranks.push_back({{"rank", ranks.size()},
                     {"address", to_string(host.address)},
                     {"device", host.device},
                     {"comment", host.comment}});
  }
  cli::print_json(ranks);
}

}  // namespace

void check_hosts_file(const std::string& path, Style style) {
  const Hosts hosts = read_hosts(path);
  if (style == Style::json) {
    print_hosts_as_json(hosts);
  } else {
    print_hosts(hosts);
  }
  warn_about(hosts);
}

}  // namespace verbena::doctor
