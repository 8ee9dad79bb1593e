#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

#include "shm/objects/context.hpp"
#include "shm/objects/domain.hpp"

namespace verbena::shm {

/// Heap memory that the program reaches only by copies and zero-based regions.
struct DeviceMemory : ibv_dm, Resource {
  DeviceMemory(ibv_context* native, const ibv_alloc_dm_attr& attributes);
  ~DeviceMemory();

  /// Null unless the range is inside.
  [[nodiscard]] std::byte* at(std::uint64_t offset, std::size_t bytes) const noexcept {
    return offset <= size && bytes <= size - offset ? memory + offset : nullptr;
  }

  std::size_t size;
  Quota<std::size_t> quota;
  std::byte* memory;
};

class Region : public ibv_mr, public Resource {
 public:
  Region(Domain& domain, void* memory, std::size_t bytes, std::uint64_t start, unsigned access,
         DeviceMemory* source = nullptr);
  Region(Domain& domain, DeviceMemory& source, std::uint64_t offset, std::size_t bytes,
         unsigned access);

  /// Changes what `flags`, a set of `ibv_rereg_mr_flags`, names.
  void change(int flags, Domain* domain, void* memory, std::size_t bytes, unsigned access);
  /// Refuses while windows are bound to the region.
  void retire() { node().keys.remove(lkey); }

 private:
  void vet(const RegionTerms& terms) const;

  Use<Domain> domain_;
  Use<DeviceMemory> source_;
  RegionTerms terms_;
  std::optional<Quota<std::uint64_t>> pinned_;
};

struct Window : ibv_mw, Resource {
  Window(Domain& parent, ibv_mw_type kind);
  void retire() { node().keys.remove(handle); }

  Use<Domain> domain;
};

}  // namespace verbena::shm
