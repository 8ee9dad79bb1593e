#pragma once

#include <verbena/group/numa.hpp>

namespace verbena::group {

/// What `place_near` does once it knows the node.
void place_on_node(int node, const Placement& placement);

}  // namespace verbena::group
