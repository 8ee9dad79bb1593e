#include "group/mesh/scratch.hpp"

#include <algorithm>

namespace verbena::group {

Scratch::Staging& Scratch::staging(const Mesh& mesh) {
  if (staging_.empty()) staging_.push_back({mesh.pd().allocate(chunks * chunk_bytes)});
  return staging_.front();
}

void Scratch::retire_staging(const Mesh& mesh) noexcept {
  retired_.splice(retired_.end(), staging_);
  retired_.remove_if([&](const Staging& old) {
    return std::ranges::all_of(old.tickets, [&](Ticket ticket) { return mesh.is_settled(ticket); });
  });
}

Scratch::Landing& Scratch::promise_landing(const Mesh& mesh, Landing::Promise promise) {
  review_promises(mesh);
  auto free = std::ranges::find_if(landings_, [](const Landing& one) { return !one.promise; });
  if (free == landings_.end()) {
    Landing fresh{.memory = mesh.pd().allocate(chunks * chunk_bytes, Remote::write)};
    fresh.remote = fresh.memory.remote();
    free = landings_.insert(free, std::move(fresh));
  }
  free->promise = promise;
  return *free;
}

void Scratch::review_promises(const Mesh& mesh) noexcept {
  for (Landing& landing : landings_) {
    if (!landing.promise) continue;
    const auto [peer, team] = *landing.promise;
    if (mesh.has_failed(peer) || std::ranges::contains(mesh.quits(team), peer, &Mesh::Quit::peer)) {
      landing.promise.reset();
    }
  }
}

}  // namespace verbena::group
