#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "shm/objects/context.hpp"

namespace verbena::shm {

/// A promise that one thread uses a set of queues. Their locks already cost such a thread nothing.
struct ThreadDomain : ibv_td, Resource {
  ThreadDomain(ibv_context* native, const ibv_td_init_attr& attributes);
};

/// A protection domain, or a parent domain, which stands for one and may bring an allocator.
class Domain : public ibv_pd, public Resource {
 public:
  explicit Domain(ibv_context* native);
  Domain(ibv_context* native, const ibv_parent_domain_init_attr& attributes);
  static Domain& of(ibv_pd* native) noexcept { return *static_cast<Domain*>(native); }

  /// Memory from the program's allocator. Null if there is none, or it leaves this to the device.
  [[nodiscard]] void* allocate(std::size_t bytes);
  void deallocate(void* memory) noexcept;

  std::uint32_t id = 0;

 private:
  Use<Domain> protection_;
  Use<ThreadDomain> thread_;
  ibv_parent_domain_init_attr allocator_{};
};

struct ReleaseEntries {
  void operator()(void* entries) const noexcept {
    source != nullptr ? source->deallocate(entries) : ::operator delete(entries);
  }

  Domain* source = nullptr;
};

/// The entries of a queue that no peer maps, which is the memory that a program may supply.
template <class Entry>
using Entries = std::unique_ptr<Entry[], ReleaseEntries>;

/// Uninitialized entries. `domain` may be null, and otherwise outlives them.
template <class Entry>
  requires std::is_trivial_v<Entry>
Entries<Entry> make_entries(Domain* domain, std::size_t count) {
  const std::size_t bytes = count * sizeof(Entry);
  if (void* supplied = domain != nullptr ? domain->allocate(bytes) : nullptr) {
    return {static_cast<Entry*>(supplied), {domain}};
  }
  return {static_cast<Entry*>(::operator new(bytes)), {}};
}

}  // namespace verbena::shm
