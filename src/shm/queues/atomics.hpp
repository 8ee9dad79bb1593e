#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "abi/wide_atomic.hpp"
#include "shm/fabric/layout.hpp"

namespace verbena::shm {

/// The operands of an 8-byte atomic, as `ibv_send_wr` has them.
struct Operands {
  std::uint64_t compare_add;
  std::uint64_t swap;
};

/// Returns the old value. It is the processor's own atomic, so it is one for the program too.
inline std::uint64_t apply(Operation operation, Operands operands, std::byte* target) noexcept {
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target));
  if (operation == Operation::fetch_add) return word.fetch_add(operands.compare_add);
  word.compare_exchange_strong(operands.compare_add, operands.swap);
  return operands.compare_add;
}

/// Returns the old value. Only the memory's owner may call it, one thread at a time.
abi::WideAtomic::Words apply(const abi::WideAtomic& operands, std::byte* target,
                             std::uint32_t bytes) noexcept;

}  // namespace verbena::shm
