#pragma once

#include <rdma/rdma_cma.h>
#include <sys/socket.h>

#include "preload/cm/registry.hpp"

namespace verbena::preload {

/// A result of `rdma_getaddrinfo`, which the real library refuses on a host without devices.
class AddressInfo : public Registered<AddressInfo, rdma_addrinfo> {
 public:
  /// Returns zero, or the error of `getaddrinfo`. `hints` may be null.
  int look_up(const char* node, const char* service, const rdma_addrinfo* hints);

 private:
  sockaddr_storage source_{};
  sockaddr_storage destination_{};
};

}  // namespace verbena::preload
