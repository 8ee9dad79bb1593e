#pragma once

#include <memory>
#include <vector>

#include <verbena/net/link.hpp>

#include "group/bootstrap/bootstrap.hpp"
#include "group/bootstrap/frames.hpp"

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

std::unique_ptr<Bootstrap> rendezvous_root(Rendezvous plan);
std::unique_ptr<Bootstrap> rendezvous_guest(Rendezvous plan);

}  // namespace verbena::group
