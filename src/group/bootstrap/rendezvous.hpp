#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <verbena/net/link.hpp>

#include "group/bootstrap/bootstrap.hpp"

/// The all-gather over TCP. Each other rank, a guest, has one link to rank 0, the root. A guest
/// sends its `Greeting`, and then one frame of its own bytes for each round.
namespace verbena::group {

struct Rendezvous {
  Rank rank = 0;
  std::size_t size = 0;
  /// The root listens at the first of these that is free. Guests go on to the next only where
  /// something else holds one.
  std::vector<Address> places;
  net::LinkOptions link;
  /// Stands for the hosts file, so that jobs whose files share the root's address do not mix.
  Secret::Key roster{};
};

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

/// Why the root gave up.
struct Verdict {
  Errc code;
  std::optional<Rank> rank;
  std::string cause;
  std::string remedy;

  Error error() const {
    return {code, {.operation = join_operation, .cause = cause, .remedy = remedy, .rank = rank}};
  }
};

std::unique_ptr<Bootstrap> rendezvous_root(Rendezvous plan);
std::unique_ptr<Bootstrap> rendezvous_guest(Rendezvous plan);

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

template <>
struct verbena::Codec<verbena::group::Verdict> {
  static void encode(ByteWriter& out, const group::Verdict& verdict) {
    out.put(verdict.code).put(verdict.rank.value_or(max_ranks));
    out.put(verdict.cause).put(verdict.remedy);
  }
  static group::Verdict decode(ByteReader& in) {
    group::Verdict verdict{in.get<Errc>(), in.get<Rank>(), in.get<std::string>(),
                           in.get<std::string>()};
    if (verdict.rank >= max_ranks) verdict.rank.reset();
    return verdict;
  }
};
