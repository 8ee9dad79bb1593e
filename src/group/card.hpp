#pragma once

#include <sched.h>

#include <string>
#include <vector>

#include <verbena/error.hpp>
#include <verbena/verbs/endpoint.hpp>
#include <verbena/verbs/remote_span.hpp>

namespace verbena::group {

/// What a joining rank tells all others.
struct Card {
  static constexpr std::size_t most_hostname_bytes = 255;

  std::string hostname;
  cpu_set_t cpus;
  /// Rank 0's for ranks 1 and up, or another rank's one for rank 0.
  std::vector<Endpoint> star;
  RemoteSpan<std::uint64_t> board;

  Bytes encode() const;
  /// Throws `Errc::protocol_violation` unless `sender` could have made it in a job of `size` ranks.
  static Card decode(std::span<const std::byte> bytes, Rank sender, std::size_t size);
};

}  // namespace verbena::group
