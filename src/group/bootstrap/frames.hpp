#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <verbena/error.hpp>
#include <verbena/net/secret.hpp>
#include <verbena/verbs/serialize.hpp>

/// What travels on the links of a rendezvous. Nothing here touches a socket.
namespace verbena::group {

/// A guest's first frame.
struct Greeting {
  Rank rank;
  std::size_t size;
  Secret::Key roster;
};

/// The first byte of each frame from the root.
enum class RootSays : std::uint8_t {
  arrivals = 1,  ///< The ranks that have come since the last such frame.
  everything,    ///< The result of a round.
  failure,       ///< A `Verdict`.
};

using Arrivals = std::vector<Rank>;
using Everything = std::vector<Bytes>;

/// Why the root gave up.
struct Verdict {
  Errc code;
  std::optional<Rank> rank;
  std::string cause;
  std::string remedy;

  Error error() const;
};

Bytes root_frame(const Arrivals& arrivals);
Bytes root_frame(const Everything& everything);
Bytes root_frame(const Verdict& verdict);

using RootFrame = std::variant<Arrivals, Everything, Verdict>;

/// For a job of `size` ranks: arrivals are ranks of it, and a result has a value for each. Throws
/// `Errc::protocol_violation`.
RootFrame read_root_frame(std::span<const std::byte> frame, std::size_t size);

}  // namespace verbena::group

template <>
struct verbena::Codec<verbena::group::Greeting> {
  static void encode(ByteWriter& out, const group::Greeting& greeting) {
    out.put(greeting.rank).put(greeting.size).put(greeting.roster);
  }
  static group::Greeting decode(ByteReader& in) {
    return {in.get<Rank>(), in.get<std::size_t>(), in.get<Secret::Key>()};
  }
};
