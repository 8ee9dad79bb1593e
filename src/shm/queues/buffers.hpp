#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "shm/fabric/key_table.hpp"
#include "shm/objects/context.hpp"
#include "shm/system/copy.hpp"

/// The local memory of a request, once its keys are checked. It is valid while the group lock is
/// held. Both classes have the same two calls, so that code which moves bytes is written once.
namespace verbena::shm {

class Contiguous {
 public:
  explicit Contiguous(std::byte* memory) noexcept : memory_(memory) {}

  [[gnu::always_inline]] void gather(std::uint32_t offset, std::byte* to, std::uint32_t bytes,
                                     Copier& copier, Order order) const noexcept {
    if (order == Order::any) return copier(to, memory_ + offset, bytes);
    copy_last_byte_last(to, memory_ + offset, bytes, copier);
  }
  [[gnu::always_inline]] void scatter(std::uint32_t offset, const std::byte* from,
                                      std::uint32_t bytes) const noexcept {
    copy(memory_ + offset, from, bytes);
  }

 private:
  std::byte* memory_;
};

class Scattered {
 public:
  void append(std::byte* memory, std::uint32_t bytes) noexcept {
    pieces_[count_++] = {memory, bytes};
  }

  /// Checks and appends the first `bytes` of the list. Returns the claim that was refused, if any.
  std::optional<Claim> claim(const Directory& directory, Claimant claimant,
                             std::span<const ibv_sge> sges, std::uint32_t bytes,
                             unsigned rights) noexcept {
    for (const ibv_sge& sge : sges) {
      const std::uint32_t used = std::min(sge.length, bytes);
      if (used == 0) continue;
      const Claim claim{sge.lkey, sge.addr, used, rights};
      const Permit permit = check(directory, claim, claimant);
      if (!permit) return claim;
      append(permit.memory(), used);
      bytes -= used;
    }
    return std::nullopt;
  }

  void gather(std::uint32_t offset, std::byte* to, std::uint32_t bytes, Copier& copier,
              Order order) const noexcept {
    for_each(offset, bytes, [&](Contiguous piece, std::uint32_t done, std::uint32_t size) {
      piece.gather(0, to + done, size, copier, done + size == bytes ? order : Order::any);
    });
  }
  void scatter(std::uint32_t offset, const std::byte* from, std::uint32_t bytes) const noexcept {
    for_each(offset, bytes, [&](Contiguous piece, std::uint32_t done, std::uint32_t size) {
      piece.scatter(0, from + done, size);
    });
  }

 private:
  struct Piece {
    std::byte* memory;
    std::uint32_t bytes;
  };

  template <class Function>
  void for_each(std::uint32_t offset, std::uint32_t bytes, Function function) const noexcept {
    std::uint32_t done = 0;
    for (std::uint32_t index = 0; index < count_ && done < bytes; ++index) {
      const Piece& piece = pieces_[index];
      const std::uint32_t skipped = std::min(offset, piece.bytes);
      const std::uint32_t size = std::min(piece.bytes - skipped, bytes - done);
      if (size != 0) function(Contiguous(piece.memory + skipped), done, size);
      offset -= skipped;
      done += size;
    }
  }

  std::uint32_t count_ = 0;
  std::array<Piece, most_sges> pieces_;
};

/// The caller has just stored the fields one by one, and a wider load would wait for those stores,
/// and for every store before them, to reach the cache.
inline ibv_sge load_by_field(const volatile ibv_sge& sge) noexcept {
  return {sge.addr, sge.length, sge.lkey};
}

inline std::span<const ibv_sge> sges_of(const auto& request) noexcept {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

inline std::uint64_t total_bytes(std::span<const ibv_sge> sges) noexcept {
  std::uint64_t total = 0;
  for (const ibv_sge& sge : sges) total += sge.length;
  return total;
}

}  // namespace verbena::shm
