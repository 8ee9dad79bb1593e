#include "preload/cm/address_info.hpp"

#include <netdb.h>

#include <algorithm>
#include <cstring>

#include "preload/cm/id.hpp"

namespace verbena::preload {
namespace {

void keep_address(const sockaddr* address, socklen_t bytes, sockaddr_storage& storage,
                  sockaddr*& kept, socklen_t& kept_bytes) noexcept {
  if (address == nullptr || bytes == 0) return;
  kept_bytes = std::min<socklen_t>(bytes, sizeof storage);
  kept = static_cast<sockaddr*>(std::memcpy(&storage, address, kept_bytes));
}

}  // namespace

int AddressInfo::look_up(const char* node, const char* service, const rdma_addrinfo* hints) {
  const rdma_addrinfo wanted = hints != nullptr ? *hints : rdma_addrinfo{};
  const bool passive = (wanted.ai_flags & RAI_PASSIVE) != 0;
  ai_flags = wanted.ai_flags & RAI_PASSIVE;
  ai_family = wanted.ai_family;
  ai_qp_type = wanted.ai_qp_type != 0 ? wanted.ai_qp_type : usual_type_for(wanted.ai_port_space);
  ai_port_space = wanted.ai_port_space;
  if (ai_port_space == 0) ai_port_space = ai_qp_type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP;
  keep_address(wanted.ai_src_addr, wanted.ai_src_len, source_, ai_src_addr, ai_src_len);
  keep_address(wanted.ai_dst_addr, wanted.ai_dst_len, destination_, ai_dst_addr, ai_dst_len);
  if (node == nullptr && service == nullptr) return 0;

  const addrinfo query{.ai_flags = (passive ? AI_PASSIVE : 0) |
                                   ((wanted.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
                       .ai_family = wanted.ai_family,
                       .ai_socktype = ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(node, service, &query, &found); error != 0) return error;
  ai_family = found->ai_family;
  if (passive) {
    keep_address(found->ai_addr, found->ai_addrlen, source_, ai_src_addr, ai_src_len);
  } else {
    keep_address(found->ai_addr, found->ai_addrlen, destination_, ai_dst_addr, ai_dst_len);
  }
  ::freeaddrinfo(found);
  return 0;
}

}  // namespace verbena::preload
