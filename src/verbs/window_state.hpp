#pragma once

#include <unordered_set>

#include "verbs/region_state.hpp"

namespace verbena::detail {

/// A bound window would stop its region, or its queue pair, from being destroyed. To keep those
/// alive instead would leave peers their access, so they close the window as they go.
struct WindowState {
  ~WindowState();

  /// Deallocates it, which ends all access at once.
  void close() noexcept;

  ProtectionDomain pd;
  WindowType type = WindowType::type1;
  const RegionState* last_region = nullptr;
  /// A bind may fail or still be queued, so the window could yet be on any of these.
  std::unordered_set<const RegionState*> regions;
  const QueuePairState* type2_qp = nullptr;
  Owned<ibv_mw> native;
};

enum class Bound { last, ever };

void close_windows_of(const RegionState& region, Bound which) noexcept;
void close_windows_of(const QueuePairState& qp) noexcept;

/// For a region that has been deregistered, so that no window can be on it.
void forget_in_windows(const RegionState& region) noexcept;

}  // namespace verbena::detail
