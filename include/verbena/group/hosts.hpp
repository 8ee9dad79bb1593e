#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <verbena/error.hpp>
#include <verbena/net/address.hpp>

namespace verbena {

/// The most ranks that a job may have.
inline constexpr std::size_t max_ranks = 65536;

/// Where one rank runs.
struct Host {
  /// Rank 0 listens on its address, and the others call it there.
  Address address;
  /// "name" or "name:port". Empty leaves the choice to the library.
  std::string device;
  std::string comment;

  friend bool operator==(const Host&, const Host&) = default;
};

/// A job's hosts, by rank.
using Hosts = std::vector<Host>;

/// Reads `{"hosts": [{"hostname", "port", "ibdev", "rankid", "comment"}]}`, with the entries in any
/// order. Throws `Errc::malformed`, naming `origin`, the entry and the cause.
Hosts parse_hosts(std::string_view json, std::string_view origin = "the hosts list");

Hosts read_hosts(const std::string& path);

}  // namespace verbena
