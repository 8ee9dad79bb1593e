#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

namespace verbena::abi {

/// Set in `ibv_device_attr_ex::device_cap_flags_ex` by an embedded device that has wide atomics.
/// It means nothing on any other device.
inline constexpr std::uint64_t wide_atomic_capability = 1ULL << 62;

/// The operands of a masked atomic of 16 or 32 bytes, an extension of the embedded device.
///
/// Post `IBV_WR_DRIVER1` on a reliable queue pair with the target in `wr.atomic.remote_addr` and
/// `wr.atomic.rkey`, and this struct's address in `wr.atomic.compare_add`; the post copies it. The
/// one SGE receives the old value, and its length is the width, to which the target is aligned.
/// The completion's opcode is `IBV_WC_COMP_SWAP` or `IBV_WC_FETCH_ADD`.
///
/// It is atomic among wide atomics, not against 8-byte ones on the same bytes.
struct WideAtomic {
  /// Host-order words, the least significant first. A 16-byte operation uses the first two.
  using Words = std::array<std::uint64_t, 4>;
  enum class Kind : std::uint64_t { compare_swap, fetch_add };

  Kind kind;
  Words value;         ///< What to swap in, or to add.
  Words mask;          ///< The bits to swap, or each field's top bit, out of which nothing carries.
  Words compare;       ///< Compare-and-swap only.
  Words compare_mask;  ///< Compare-and-swap only: the bits that must match.
};

}  // namespace verbena::abi
