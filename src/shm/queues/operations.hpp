#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "shm/fabric/layout.hpp"
#include "shm/queues/atomics.hpp"
#include "shm/system/copy.hpp"

namespace verbena::shm {

/// How far a post got by the quick way of quick_post.cpp.
enum class Quickly : std::uint8_t {
  declined,  ///< Nothing has happened that the general way cannot do again.
  posted,
  unfinished,  ///< It is in the inbox, but there is more to do, such as telling the peer.
};

/// What an operation needs of the memory at its target.
constexpr unsigned right_for(Operation operation) noexcept {
  switch (operation) {
    case Operation::write:
      return remote_write;
    case Operation::read:
      return remote_read;
    case Operation::compare_swap:
    case Operation::fetch_add:
    case Operation::wide_atomic:
      return remote_atomic;
    default:
      return local_write;
  }
}

constexpr bool carries_payload(Operation operation) noexcept {
  return operation == Operation::send || operation == Operation::write;
}

/// What it needs of the requester's own memory.
constexpr unsigned local_right_for(Operation operation) noexcept {
  return carries_payload(operation) ? local_read : local_write;
}

constexpr ibv_wc_opcode completion_for(Operation operation) noexcept {
  switch (operation) {
    case Operation::write:
      return IBV_WC_RDMA_WRITE;
    case Operation::read:
      return IBV_WC_RDMA_READ;
    case Operation::compare_swap:
    case Operation::wide_atomic:
      return IBV_WC_COMP_SWAP;
    case Operation::fetch_add:
      return IBV_WC_FETCH_ADD;
    default:
      return IBV_WC_SEND;
  }
}

constexpr const char* name_of(Operation operation) noexcept {
  if (right_for(operation) == remote_atomic) return "atomic";
  if (operation == Operation::write) return "write";
  return operation == Operation::read ? "read" : "send";
}

/// A requester's own execution of an operation, on `bytes` of the peer's memory.
template <class Local>
[[gnu::always_inline]] inline void execute(Operation operation, Operands operands,
                                           const Local& local, std::uint32_t offset,
                                           std::byte* remote, std::uint32_t bytes,
                                           Copier& copier) noexcept {
  if (operation == Operation::read) {
    local.scatter(offset, remote, bytes);
  } else if (right_for(operation) == remote_atomic) {
    const std::uint64_t old = apply(operation, operands, remote);
    local.scatter(0, reinterpret_cast<const std::byte*>(&old), sizeof old);
  } else {
    local.gather(offset, remote, bytes, copier, Order::last_byte_last);
  }
}

}  // namespace verbena::shm
