#include "verbs/checked/memory.hpp"

#include <pthread.h>

#include <atomic>
#include <deque>
#include <format>
#include <limits>
#include <mutex>
#include <ranges>

// These are null unless the program runs under AddressSanitizer.
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* memory, std::size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* memory, std::size_t bytes);
}

namespace verbena::checked {
namespace {

/// Of regions, and again of pooled buffers, so that those cannot crowd the regions out.
constexpr std::size_t most_graves = 16384;

/// That of the process's own addresses. An opaque region has a space to itself.
constexpr std::uint64_t host_space = 0;

struct Grave {
  const RegionRecord* record;
  Stack death;
  std::shared_ptr<void> storage;
};

struct Books {
  std::mutex mutex;
  std::map<std::pair<const ibv_pd*, std::uint32_t>, Range> regions;  // By domain and local key.
  LoanIndex read;
  LoanIndex written;
  unsigned generation = 0;
  std::deque<Grave> dead_regions;
  std::deque<Grave> dead_buffers;

  /// A forked child's copies of its parent's memory are in nobody's hands.
  bool is_current(const Loan& loan) const noexcept { return loan.generation == generation; }
  std::deque<Grave>& graves_like(const RegionRecord& record) noexcept {
    return record.pooled ? dead_buffers : dead_regions;
  }
};

/// Never destroyed, since a region may be a static object. The store pairs with `is_on`.
constinit std::atomic<Books*> open_books = nullptr;

Books& books() noexcept { return *open_books.load(std::memory_order_acquire); }

Range range_of(const RawSlice& whole) noexcept {
  const auto own_space = reinterpret_cast<std::uintptr_t>(whole.region);
  return {whole.region->cpu_readable ? host_space : own_space, whole.address, whole.bytes};
}

void unpoison(const Loan& loan) noexcept {
  if (!loan.is_poisoned) return;
  __asan_unpoison_memory_region(reinterpret_cast<void*>(loan.range.address), loan.range.bytes);
}

void start_afresh_in_child() noexcept {
  books().written.find({host_space, 0, std::numeric_limits<std::uint64_t>::max()},
                       [](const Loan& loan) { return unpoison(loan), false; });
  ++books().generation;
  books().mutex.unlock();
}

Deed posting_of(const Loan& loan) {
  return checked::posting_of(loan, loan.is_written ? "writes" : "reads");
}

/// Whether the queue pair is sure to be done with the earlier loan before it starts on the later.
bool is_ordered(const Loan& earlier, const Loan& later, Ordering ordering) noexcept {
  if (!ordering.is_send_queue || earlier.request.queue != later.request.queue) return false;
  // The peer answers a read or an atomic only when it has all that was sent before.
  return !earlier.is_written || earlier.request.sequence < ordering.fence;
}

[[noreturn]] void report_overlap(const Loan& earlier, const Loan& later, Ordering ordering) {
  const char* remedy = "Wait for the first before posting the second, or give each its own memory.";
  if (earlier.request.queue == later.request.queue) {
    if (earlier.request.sequence == later.request.sequence) {
      remedy = "The slices that one request writes must not overlap.";
    } else if (ordering.is_send_queue) {
      remedy = "Wait for the first before posting the second, or give the second {.fence = true}.";
    }
  }
  report("two requests in flight overlap, and one of them writes", posting_of(earlier),
         posting_of(later), remedy);
}

Deed death_of(const RegionRecord& record) {
  const std::scoped_lock lock(books().mutex);
  const auto newest_first = std::views::reverse(books().graves_like(record));
  const auto grave = std::ranges::find(newest_first, &record, &Grave::record);
  return {record.pooled ? "the pooled buffer was destroyed" : "the region was destroyed",
          grave != newest_first.end() ? grave->death : Stack()};
}

}  // namespace

bool is_on() noexcept { return open_books.load(std::memory_order_acquire) != nullptr; }

void note_registered(const RawSlice& whole) {
  if (!is_on()) return;
  const std::scoped_lock lock(books().mutex);
  books().regions.insert_or_assign({whole.region->domain, whole.region->lkey}, range_of(whole));
}

void note_deregistering(const RawSlice& whole, const char* fate) noexcept {
  if (!is_on() || whole.bytes == 0) return;
  const RegionRecord& region = *whole.region;
  const std::scoped_lock lock(books().mutex);
  const auto uses_region = [&](const Loan& loan) {
    return loan.domain == region.domain && loan.lkey == region.lkey && books().is_current(loan);
  };
  for (const LoanIndex* index : {&books().written, &books().read}) {
    if (const Loan* loan = index->find(range_of(whole), uses_region)) {
      report(std::format("a region was {} with a request in flight", fate), posting_of(*loan),
             {std::format("its region of {} bytes was {}", whole.bytes, fate), Stack::here()},
             "Wait for the request or cancel it first. Declare memory before the Pending or the "
             "Scope that uses it.");
    }
  }
  books().regions.erase({region.domain, region.lkey});
}

void bury(RegionRecord& record, std::shared_ptr<void> storage) noexcept {
  record.domain = nullptr;  // Which takes it off every fast path.
  record.is_gone = true;
  Grave grave{&record, Stack::here(), std::move(storage)};
  const std::scoped_lock lock(books().mutex);
  std::deque<Grave>& graves = books().graves_like(record);
  if (graves.size() == most_graves) graves.pop_front();
  graves.push_back(std::move(grave));
}

void report_dangling(const RawSlice& slice, const Place& use) noexcept {
  report("a slice has outlived its region", death_of(*slice.region),
         {std::format("a slice of {} bytes of it was used", slice.bytes), use},
         "A slice only borrows. Keep the region or buffer for as long as its slices are used.");
}

void report_dangling_in_batch(const RawSlice& slice, detail::SourceLine site) noexcept {
  report("a region was destroyed with a request in a batch",
         {std::format("a slice of {} bytes was added to the batch", slice.bytes), site},
         death_of(*slice.region),
         "The memory must outlive the batch, and not just the function that fills it.");
}

LoanIndex::Entry lend(Loan loan, Ordering ordering) {
  const std::scoped_lock lock(books().mutex);
  loan.generation = books().generation;
  const auto region = books().regions.find({loan.domain, loan.lkey});
  loan.range.space = region != books().regions.end() ? region->second.space : host_space;

  const auto clashes = [&](const Loan& earlier) {
    return books().is_current(earlier) && !is_ordered(earlier, loan, ordering);
  };
  const Loan* earlier = books().written.find(loan.range, clashes);
  if (earlier == nullptr && loan.is_written) earlier = books().read.find(loan.range, clashes);
  if (earlier != nullptr) report_overlap(*earlier, loan, ordering);
  LoanIndex& index = loan.is_written ? books().written : books().read;
  return index.add(std::move(loan));
}

void poison(LoanIndex::Entry entry, std::size_t spared) noexcept {
  if (__asan_poison_memory_region == nullptr) return;
  Loan& loan = entry->second;
  const auto [space, address, bytes] = loan.range;
  if (space != host_space || bytes <= spared) return;
  const std::scoped_lock lock(books().mutex);
  // A slice that was made by hand may point anywhere. It is for the device to refuse.
  const auto region = books().regions.find({loan.domain, loan.lkey});
  if (region == books().regions.end() ||
      !detail::fits(address - region->second.address, bytes, region->second.bytes)) {
    return;
  }
  __asan_poison_memory_region(reinterpret_cast<void*>(address + spared), bytes - spared);
  loan.is_poisoned = true;
}

void take_back(LoanIndex::Entry entry) noexcept {
  const std::scoped_lock lock(books().mutex);
  if (books().is_current(entry->second)) unpoison(entry->second);
  (entry->second.is_written ? books().written : books().read).remove(entry);
}

Deed posting_of(const Loan& loan, const char* access) {
  const Request& request = loan.request;
  return {std::format("{} {} was posted, which {} {} bytes at {:#x}", request.operation,
                      request.peer, access, loan.range.bytes, loan.range.address),
          request.site};
}

}  // namespace verbena::checked

namespace verbena::detail {

bool start_checking() noexcept {
  static const bool has_started = [] {
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): the program has not begun.
    checked::open_books.store(new checked::Books, std::memory_order_release);
    ::pthread_atfork([] { checked::books().mutex.lock(); }, [] { checked::books().mutex.unlock(); },
                     checked::start_afresh_in_child);
    checked::Stack::here();  // The first loads the unwinder, which a forked child may not do.
    return true;
  }();
  return has_started;
}

void report_dangling(const RawSlice& slice) noexcept {
  checked::report_dangling(slice, checked::Stack::here());
}

}  // namespace verbena::detail
