#include "shm/fabric/heap.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "shm/system/refusal.hpp"

namespace verbena::shm {
namespace {

const auto system_page_bytes = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));

std::uint64_t round_up_to_pages(std::uint64_t bytes) noexcept {
  return (bytes + system_page_bytes - 1) & ~(system_page_bytes - 1);
}

std::byte* map_pages(void* where, Extent extent, int sharing, int file) noexcept {
  void* memory = ::mmap(where, extent.bytes, PROT_READ | PROT_WRITE, sharing, file,
                        static_cast<off_t>(extent.offset));
  if (memory == MAP_FAILED) return nullptr;
  ::madvise(memory, extent.bytes, MADV_DONTFORK);
  return static_cast<std::byte*>(memory);
}

std::uint64_t installed_memory_bytes() noexcept {
  struct sysinfo info{};
  ::sysinfo(&info);
  return (std::uint64_t{info.totalram} + info.totalswap) * info.mem_unit;
}

}  // namespace

HeapView::~HeapView() {
  for (unsigned order = 0; order < segments_.size(); ++order) {
    if (std::byte* segment = segments_[order]) ::munmap(segment, 1ULL << order);
  }
}

[[gnu::noinline]] std::byte* HeapView::map(unsigned order) noexcept {
  const Extent extent{1ULL << order, 1ULL << order};
  std::byte* mine = map_pages(nullptr, extent, MAP_SHARED, fd());
  if (mine == nullptr) return nullptr;
  ::madvise(mine, extent.bytes, MADV_DONTDUMP);  // A core dump would fill in every hole.
  std::byte* theirs = nullptr;
  if (segments_[order].compare_exchange_strong(theirs, mine)) return mine;
  ::munmap(mine, extent.bytes);
  return theirs;
}

Heap::Heap()
    : view_(std::make_shared<HeapView>(UniqueFd(checked(
          ::memfd_create("verbena-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create")))) {
  checked(::fcntl(view_->fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), "sealing the heap");
  static_assert(sizeof(Directory) <= HeapView::directory_offset);
  directory_ = reinterpret_cast<Directory*>(view_->at(reserve(sizeof(Directory)).offset));
  if (directory_ == nullptr) refuse(ENOMEM, "no address space is left for the heap");
}

void Heap::grow() {
  // Passing this limit would raise SIGXFSZ.
  rlimit file_size{};
  ::getrlimit(RLIMIT_FSIZE, &file_size);
  if (end_ * 2 > file_size.rlim_cur) refuse(EFBIG, "the heap would pass `ulimit -f`");
  checked(::ftruncate(view_->fd(), static_cast<off_t>(end_ * 2)), "growing the heap");
  add_free({end_, end_});
  end_ *= 2;
}

void Heap::add_free(Extent extent) {
  const auto absorb = [&](auto neighbour) {
    const auto [offset, bytes] = *neighbour;
    const bool touches = offset + bytes == extent.offset || extent.offset + extent.bytes == offset;
    if (!touches || std::bit_width(offset) != std::bit_width(extent.offset)) return;
    extent = {std::min(offset, extent.offset), extent.bytes + bytes};
    free_by_size_.erase({bytes, offset});
    free_by_offset_.erase(neighbour);
  };
  if (auto next = free_by_offset_.lower_bound(extent.offset); next != free_by_offset_.end()) {
    absorb(next);
  }
  if (auto next = free_by_offset_.lower_bound(extent.offset); next != free_by_offset_.begin()) {
    absorb(std::prev(next));
  }
  free_by_offset_.emplace(extent.offset, extent.bytes);
  free_by_size_.emplace(extent.bytes, extent.offset);
}

Extent Heap::reserve(std::size_t bytes) {
  const std::uint64_t wanted = round_up_to_pages(bytes);
  const std::lock_guard lock(mutex_);
  while (free_by_size_.empty() || free_by_size_.rbegin()->first < wanted) grow();
  const auto [room, offset] = free_by_size_.extract(free_by_size_.lower_bound({wanted, 0})).value();
  free_by_offset_.erase(offset);
  if (room > wanted) add_free({offset + wanted, room - wanted});
  return {offset, wanted};
}

void Heap::discard(Extent extent) const noexcept {
  ::fallocate(view_->fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(extent.offset), static_cast<off_t>(extent.bytes));
}

void Heap::release(Extent extent) {
  discard(extent);
  const std::lock_guard lock(mutex_);
  add_free(extent);
}

std::byte* Heap::allocate(std::size_t bytes) {
  if (bytes == 0) refuse(EINVAL, "an allocation needs at least one byte");
  // The kernel refuses this for private memory, but for shared memory waits and then kills.
  if (bytes > installed_memory_bytes()) refuse(ENOMEM, "the host has no {} bytes", bytes);
  const Extent extent = reserve(bytes);
  std::byte* memory = map_pages(nullptr, extent, MAP_SHARED, view_->fd());
  if (memory == nullptr) {
    release(extent);
    refuse(ENOMEM, "no address space is left for {} bytes", bytes);
  }
  const std::lock_guard lock(mutex_);
  allocations_.emplace(memory, Allocation{extent});
  return memory;
}

bool Heap::deallocate(void* memory) {
  std::unique_lock lock(mutex_);
  const auto entry = allocations_.extract(static_cast<std::byte*>(memory));
  if (entry.empty()) return false;
  lock.unlock();

  const Allocation& allocation = entry.mapped();
  ::munmap(memory, allocation.extent.bytes);
  if (allocation.is_private) {
    discard(allocation.extent);  // A stopped peer may yet write there, so it is never used again.
  } else {
    release(allocation.extent);
  }
  return true;
}

const Heap::Placed* Heap::holding(const std::byte* memory) const {
  const auto after = allocations_.upper_bound(memory);
  if (after == allocations_.begin()) return nullptr;
  const Placed& placed = *std::prev(after);
  return std::less{}(memory,
                     static_cast<const std::byte*>(placed.first) + placed.second.extent.bytes)
             ? &placed
             : nullptr;
}

std::uint64_t Heap::offset_of(const std::byte* memory, std::size_t bytes) const {
  const std::lock_guard lock(mutex_);
  const Placed* placed = holding(memory);
  if (placed == nullptr) return 0;
  const auto& [first, allocation] = *placed;
  const auto skipped = static_cast<std::uint64_t>(memory - first);
  if (allocation.is_private || bytes > allocation.extent.bytes - skipped) return 0;
  return allocation.extent.offset + skipped;
}

int Heap::count_region(const std::byte* memory, int change) {
  const std::lock_guard lock(mutex_);
  const Placed* placed = holding(memory);
  return placed != nullptr ? placed->second.regions += change : 0;
}

Heap::Placed* Heap::holding(std::uint64_t offset) {
  for (auto& entry : allocations_) {
    if (entry.second.extent.overlaps({offset, 1})) return &entry;
  }
  return nullptr;
}

Extent Heap::make_private(std::uint64_t offset) {
  const std::lock_guard lock(mutex_);
  auto* entry = holding(offset);
  if (entry == nullptr) return {};
  entry->second.is_private = true;
  return entry->second.extent;
}

bool Heap::leave_pages(Extent extent) {
  const std::lock_guard lock(mutex_);
  auto* entry = holding(extent.offset);
  if (entry == nullptr) return true;
  auto& [first, allocation] = *entry;
  const std::uint64_t end = round_up_to_pages(extent.offset + extent.bytes);
  for (auto page = extent.offset & ~(system_page_bytes - 1); page < end;
       page += system_page_bytes) {
    if (left_pages_.contains(page)) continue;  // A second mapping would drop the copy.
    // The private mapping replaces the shared one atomically, and shows the same page until the
    // first store to it.
    std::byte* memory = first + (page - allocation.extent.offset);
    if (map_pages(memory, {page, system_page_bytes}, MAP_PRIVATE | MAP_FIXED, view_->fd()) ==
        nullptr) {
      return false;
    }
    __atomic_fetch_or(reinterpret_cast<volatile unsigned char*>(memory), 0, __ATOMIC_SEQ_CST);
    left_pages_.insert(page);
  }
  return true;
}

void Heap::abandon() noexcept {
  for (const auto& [memory, allocation] : allocations_) {
    [[maybe_unused]] const void* placeholder =
        ::mmap(memory, allocation.extent.bytes, PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
  }
  view_->close();
}

}  // namespace verbena::shm
