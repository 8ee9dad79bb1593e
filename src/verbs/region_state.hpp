#pragma once

#include <functional>
#include <memory>

#include "verbs/state.hpp"

namespace verbena::detail {

/// One registration. Slices point at its base.
struct RegionState : RegionRecord {
  /// Registers the same memory with the given `ibv_access_flags`. Null and `errno` on failure.
  using Registrar = std::function<ibv_mr*(unsigned access)>;

  ~RegionState();

  /// Returns 0, or the `errno` value with which the device keeps it registered.
  int deregister() noexcept;

  ProtectionDomain pd;
  std::shared_ptr<void> memory;  // What it owns of the memory, freed after deregistration.
  RawSlice whole;
  unsigned access = 0;
  Registrar registrar;
  Owned<ibv_mr> native;
};

/// Zeroed local memory that a forked child has too, zeroed afresh, so that destructors may touch
/// it.
Registration allocate_wiped_on_fork(const ProtectionDomain& pd, std::size_t bytes);

/// In a checked program, it leaves a record behind for the slices that outlive it.
std::shared_ptr<RegionState> make_region_state();

/// Throws if `rights` would let peers change memory that is not `writable`.
void check_may_grant(std::string_view operation, Remote rights, bool writable);

/// Checks the options against the device, and turns them into `ibv_access_flags`.
unsigned access_flags(const Context& context, const RegionOptions& options, bool writable);

/// Completes a state that has its `memory` and `registrar`, and registers it.
Registration make_registration(const ProtectionDomain& pd, std::shared_ptr<RegionState> region,
                               std::uint64_t address, std::size_t bytes, unsigned access);

}  // namespace verbena::detail
