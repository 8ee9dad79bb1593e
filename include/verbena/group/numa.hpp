#pragma once

#include <optional>

#include <verbena/verbs/device.hpp>

namespace verbena {

enum class MemoryPlacement {
  unchanged,
  /// From the device's node while it has room, and then from others.
  preferred,
  /// From the device's node only, even if the process then runs out of memory.
  strict,
};

struct Placement {
  /// Keeps the thread to those of its present CPUs that are on the device's node. If it has none
  /// there, the launcher's binding stands.
  bool thread = true;
  MemoryPlacement memory = MemoryPlacement::preferred;
};

/// Places the calling thread, the threads that it starts later, and the memory that they first
/// touch, on the device's NUMA node. Call it before allocating buffers.
///
/// Returns that node. On a host with one node, or for a device that is on none, it does nothing.
std::optional<int> place_near(const Device& device, const Placement& placement = {});

}  // namespace verbena
