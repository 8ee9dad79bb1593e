#pragma once

#include <verbena/channel/work_queue.hpp>

namespace verbena::detail {

constexpr const char* name_of(Operation operation) noexcept {
  switch (operation) {
    case Operation::receive:
      return "receive";
    case Operation::send:
      return "send";
    case Operation::write:
      return "write";
    case Operation::read:
      return "read";
    case Operation::atomic:
      return "atomic operation";
    case Operation::probe:
      return "connection";
    case Operation::transfer:
      break;
  }
  return "transfer";
}

}  // namespace verbena::detail
