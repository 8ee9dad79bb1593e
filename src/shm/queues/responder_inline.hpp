#pragma once

// What the responder's files have in common, and each needs inline.

#include "shm/fabric/key_table.hpp"
#include "shm/queues/responder.hpp"

namespace verbena::shm {

/// Describes a receive that has just been posted. A longer message must wait for this side's
/// verdict.
[[gnu::always_inline]] inline void Responder::advertise(std::uint32_t receive,
                                                        ibv_sge usable) noexcept {
  Inbox& inbox = inbox_;
  const bool starts_lap = (receive & inbox.terms.receive_mask) == 0;
  inbox.advert(receive).describe(usable);
  if (starts_lap || usable.length < floor_this_lap_) [[unlikely]] {
    std::atomic<std::uint32_t>& floor = inbox.progress.floor;
    const std::uint32_t earlier =
        starts_lap ? floor_this_lap_ : floor.load(std::memory_order_relaxed);
    floor.store(std::min(earlier, usable.length), std::memory_order_release);
    floor_this_lap_ = usable.length;
  }
}

inline bool Responder::is_in_last_region(ibv_sge sge) const noexcept {
  if (!last_region_.holds(sge)) [[unlikely]] {
    return false;
  }
  return keys_.withdrawals() == last_region_.withdrawals;
}

/// Posts a receive whose key has been checked, and returns how many were ever posted.
[[gnu::always_inline]] inline std::uint32_t Responder::post_ready(std::uint64_t id,
                                                                  ibv_sge sge) noexcept {
  const std::uint32_t receive = receives_.posted();
  receives_.push(id, sge, sge.length);
  advertise(receive, sge);
  return receive + 1;
}

[[gnu::always_inline]] inline void Responder::publish_credit(std::uint32_t posted) noexcept {
  inbox_.progress.receives.store(posted, std::memory_order_release);
}

/// If so, it will see this side's progress untold. Needs `has_heavy_fence`.
inline bool Responder::requester_is_polling() const noexcept {
  light_fence(true);  // Pairs with the heavy fence of a requester that stops polling.
  return inbox_.notices.mood.load(std::memory_order_relaxed) == Inbox::Mood::polling;
}

inline void Responder::tell_requester() noexcept {
  if (!has_heavy_fence || !requester_is_polling()) call_requester();
}

}  // namespace verbena::shm
