#include "shm/objects/memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>

namespace verbena::shm {
namespace {

/// The rights that a set of `ibv_access_flags` gives a region.
unsigned rights_for(unsigned access) {
  constexpr unsigned kept = local_write | any_remote | window_bind;
  constexpr unsigned hints = IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) refuse(EOPNOTSUPP, "there is no on-demand paging");
  if ((access & ~(kept | hints)) != 0) refuse(EINVAL, "access flags {:#x} are unknown", access);
  if ((access & (remote_write | remote_atomic)) != 0 && (access & local_write) == 0) {
    refuse(EINVAL, "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too");
  }
  return (access & kept) | local_read;
}

struct Pages {
  void* first;
  std::size_t bytes;
};

Pages pages_under(const std::byte* memory, std::size_t bytes) noexcept {
  const auto size = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  const std::uintptr_t first = address / size * size;
  return {reinterpret_cast<void*>(first), (address + bytes + size - 1) / size * size - first};
}

/// Faults the pages in as pinning would, and so finds those that are missing or read-only.
bool populate(Pages pages, bool writable) noexcept {
  static const bool kernel_can = ::madvise(nullptr, 0, MADV_POPULATE_READ) == 0;  // Linux 5.14.
  if (!kernel_can) return ::msync(pages.first, pages.bytes, MS_ASYNC) == 0;
  return ::madvise(pages.first, pages.bytes, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) ==
         0;
}

/// Copies go by words of four bytes, as on the NICs that have device memory.
int copy_device_memory(void* to, const void* from, std::uint64_t offset,
                       std::size_t bytes) noexcept {
  if (to == nullptr || from == nullptr) return errno = EFAULT;
  if ((offset | bytes) % 4 != 0) return errno = EINVAL;
  std::memcpy(to, from, bytes);
  return 0;
}

}  // namespace

DeviceMemory::DeviceMemory(ibv_context* native, const ibv_alloc_dm_attr& attributes)
    : ibv_dm{.context = native},
      Resource(native),
      size(attributes.length),
      quota(owner().device_memory_in_use, size, device_memory_bytes, "bytes of device memory"),
      memory(node().heap.allocate(size)) {
  memcpy_to_dm = [](ibv_dm* dm, std::uint64_t offset, const void* from, std::size_t bytes) {
    return copy_device_memory(static_cast<DeviceMemory*>(dm)->at(offset, bytes), from, offset,
                              bytes);
  };
  memcpy_from_dm = [](void* to, ibv_dm* dm, std::uint64_t offset, std::size_t bytes) {
    return copy_device_memory(to, static_cast<DeviceMemory*>(dm)->at(offset, bytes), offset, bytes);
  };
}

DeviceMemory::~DeviceMemory() { node().heap.deallocate(memory); }

Region::Region(Domain& domain, void* memory, std::size_t bytes, std::uint64_t start,
               unsigned access, DeviceMemory* source)
    : ibv_mr{.context = domain.context,
             .pd = &domain,
             .addr = source != nullptr ? nullptr : memory,
             .length = bytes},
      Resource(domain.context),
      domain_(&domain),
      source_(source),
      terms_{domain.id, static_cast<std::byte*>(memory),
             (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : start, bytes, rights_for(access)} {
  if (!source_) vet(terms_);
  if (owner().settings.pins_memory) {
    rlimit locked{};
    ::getrlimit(RLIMIT_MEMLOCK, &locked);
    pinned_.emplace(owner().device.pinned_bytes, pages_under(terms_.memory, bytes).bytes,
                    locked.rlim_cur, "locked bytes");
  }
  handle = lkey = rkey = node().keys.add_region(terms_);
}

Region::Region(Domain& domain, DeviceMemory& source, std::uint64_t offset, std::size_t bytes,
               unsigned access)
    : Region(domain, source.at(offset, bytes), bytes, 0, access, &source) {}

void Region::vet(const RegionTerms& terms) const {
  if (terms.length == 0 || terms.length > owner().device.attributes().orig_attr.max_mr_size) {
    refuse(EINVAL, "a region cannot have {} bytes", terms.length);
  }
  const bool writable = (terms.rights & (local_write | window_bind)) != 0;
  if (node().heap.offset_of(terms.memory, terms.length) == 0 &&
      !populate(pages_under(terms.memory, terms.length), writable)) {
    refuse(EFAULT, "the {} bytes at {} are not all {} memory", terms.length,
           static_cast<const void*>(terms.memory), writable ? "writable" : "readable");
  }
}

void Region::change(int flags, Domain* domain, void* memory, std::size_t bytes, unsigned access) {
  if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0)
    refuse(EINVAL, "flags {:#x} are unknown", flags);
  if (source_) refuse(EOPNOTSUPP, "a region of device memory cannot be changed");
  const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  if ((flags & IBV_REREG_MR_CHANGE_PD) == 0) domain = domain_.get();
  if (domain == nullptr) refuse(EINVAL, "the new protection domain is null");

  RegionTerms terms = terms_;
  terms.domain = domain->id;
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) terms.rights = rights_for(access);
  if (moves) {
    terms.memory = static_cast<std::byte*>(memory);
    terms.start = reinterpret_cast<std::uintptr_t>(memory);
    terms.length = bytes;
  }
  vet(terms);
  node().keys.change_region(lkey, terms);

  terms_ = terms;
  domain_ = Use(domain);
  pd = domain;
  addr = terms.memory;
  length = terms.length;
}

Window::Window(Domain& parent, ibv_mw_type kind)
    : ibv_mw{.context = parent.context, .pd = &parent, .type = kind},
      Resource(parent.context),
      domain(&parent) {
  if (kind != IBV_MW_TYPE_1 && kind != IBV_MW_TYPE_2) refuse(EINVAL, "a window has type 1 or 2");
  handle = rkey = node().keys.add_window(parent.id, kind);
}

}  // namespace verbena::shm
