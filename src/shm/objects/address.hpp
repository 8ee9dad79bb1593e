#pragma once

#include <infiniband/verbs.h>

#include "shm/objects/context.hpp"
#include "shm/objects/memory.hpp"

namespace verbena::shm {

/// Refuses a path that the device could not send on.
void vet_path(const Device& device, const ibv_ah_attr& path);

/// Whether packets on the path get to the fabric's one port.
[[nodiscard]] bool leads_to_fabric(const Device& device, const ibv_ah_attr& path) noexcept;

/// The path back to the sender of a datagram.
ibv_ah_attr reply_path(const Device& device, std::uint8_t port, const ibv_wc& completion,
                       const ibv_grh* grh);

/// The header that a datagram on a global path carries.
[[nodiscard]] ibv_grh route_header(const Device& device, const ibv_global_route& route,
                                   std::uint32_t payload_bytes) noexcept;

struct AddressHandle : ibv_ah, Resource {
  AddressHandle(Domain& parent, const ibv_ah_attr& attributes);

  Use<Domain> domain;
  ibv_ah_attr path;
};

[[nodiscard]] inline bool operator==(const ibv_gid& a, const ibv_gid& b) noexcept {
  return a.global.subnet_prefix == b.global.subnet_prefix &&
         a.global.interface_id == b.global.interface_id;
}

}  // namespace verbena::shm
