#pragma once

#include <cstdint>
#include <span>

#include <verbena/verbs/protection_domain.hpp>

namespace verbena::detail {

/// On the embedded device a post is a copy by this very thread, so staging would only add another.
/// A NIC reads memory later, and faults its pages in slowly, so there this is empty.
inline Region<const std::byte> register_any_memory(const ProtectionDomain& pd) {
  if (!pd.context().device().is_embedded()) return {};
  constexpr std::uintptr_t first = 4096;
  const std::span everything(reinterpret_cast<const std::byte*>(first), PTRDIFF_MAX - first);
  return pd.register_memory(everything, {.native_access = IBV_ACCESS_ON_DEMAND});
}

}  // namespace verbena::detail
