#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <verbena/verbs/slice.hpp>

#include "verbs/checked/loan_index.hpp"
#include "verbs/checked/report.hpp"

/// What a checked process knows of its memory: the regions, those that are gone, and the bytes that
/// are in flight. Any thread may make any of these calls.
namespace verbena::checked {

/// Whether the program has a checked source file. If not, the calls on regions do nothing.
bool is_on() noexcept;

// Regions.

void note_registered(const RawSlice& whole);
/// Reports any request that uses the region. `fate` is "destroyed" or "revoked".
void note_deregistering(const RawSlice& whole, const char* fate) noexcept;

/// Marks a record as gone, and keeps its `storage` for a while, so that slices find that mark.
void bury(RegionRecord& record, std::shared_ptr<void> storage) noexcept;
/// For a slice whose record has that mark.
[[noreturn]] void report_dangling(const RawSlice& slice, const Place& use) noexcept;
/// The same if the slice was put in a batch in good time, which has not been posted yet.
[[noreturn]] void report_dangling_in_batch(const RawSlice& slice, detail::SourceLine site) noexcept;

// Requests.

/// What keeps a request behind the earlier ones of its queue.
struct Ordering {
  bool is_send_queue = false;
  /// It starts only once the reads and atomics below this sequence have finished.
  std::uint64_t fence = 0;
};

/// Records a loan of local memory, after reporting any that it clashes with.
LoanIndex::Entry lend(Loan loan, Ordering ordering);
/// Has AddressSanitizer, if it is there, guard all but the first `spared` bytes.
void poison(LoanIndex::Entry entry, std::size_t spared) noexcept;
void take_back(LoanIndex::Entry entry) noexcept;

/// "a send to PEER was posted, which reads 8 bytes at 0x1000", and where.
Deed posting_of(const Loan& loan, const char* access);

}  // namespace verbena::checked
