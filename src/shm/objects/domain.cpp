#include "shm/objects/domain.hpp"

namespace verbena::shm {
namespace {

/// What an allocator is told of the memory's use: no known driver, and that driver's first kind.
constexpr std::uint64_t queue_entries_resource = 0;

}  // namespace

ThreadDomain::ThreadDomain(ibv_context* native, const ibv_td_init_attr& attributes)
    : ibv_td{native}, Resource(native) {
  if (attributes.comp_mask != 0) refuse(EINVAL, "comp_mask {:#x} is unknown", attributes.comp_mask);
}

Domain::Domain(ibv_context* native)
    : ibv_pd{.context = native}, Resource(native), id(node().new_domain()) {
  handle = id;
}

Domain::Domain(ibv_context* native, const ibv_parent_domain_init_attr& attributes)
    : ibv_pd{.context = native}, Resource(native) {
  constexpr std::uint32_t allocators = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
  constexpr std::uint32_t tag = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
  if ((attributes.comp_mask & ~(allocators | tag)) != 0) {
    refuse(EINVAL, "comp_mask {:#x} is unknown", attributes.comp_mask);
  }
  if (attributes.pd == nullptr) refuse(EINVAL, "a parent domain needs a protection domain");
  if ((attributes.comp_mask & allocators) != 0) {
    if (attributes.alloc == nullptr || attributes.free == nullptr) {
      refuse(EINVAL, "an allocator needs both `alloc` and `free`");
    }
    allocator_.alloc = attributes.alloc;
    allocator_.free = attributes.free;
  }
  if ((attributes.comp_mask & tag) != 0) allocator_.pd_context = attributes.pd_context;
  protection_ = Use(&of(from_context(native, attributes.pd, "protection domain")));
  thread_ = Use(static_cast<ThreadDomain*>(from_context(native, attributes.td, "thread domain")));
  handle = id = protection_->id;
}

void* Domain::allocate(std::size_t bytes) {
  if (allocator_.alloc == nullptr || bytes == 0) return nullptr;
  const std::size_t whole_lines = in_whole_lines(bytes);
  void* memory = allocator_.alloc(this, allocator_.pd_context, whole_lines, line_bytes,
                                  queue_entries_resource);
  if (memory == nullptr) refuse(ENOMEM, "the domain's allocator refused {} bytes", whole_lines);
  return memory != IBV_ALLOCATOR_USE_DEFAULT ? memory : nullptr;
}

void Domain::deallocate(void* memory) noexcept {
  allocator_.free(this, allocator_.pd_context, memory, queue_entries_resource);
}

}  // namespace verbena::shm
