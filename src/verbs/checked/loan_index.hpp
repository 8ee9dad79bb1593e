#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include <verbena/verbs/checked.hpp>

namespace verbena::checked {

/// Some bytes. Addresses in different spaces have nothing to do with each other.
struct Range {
  std::uint64_t space = 0;
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
};

/// A posted request, as far as it tells one from another.
struct Request {
  const char* operation;
  std::string peer;
  detail::SourceLine site;
  /// Stands for the work queue, in which `sequence` counts.
  const void* queue;
  std::uint64_t sequence;
};

/// Memory that a request uses until it completes.
struct Loan {
  Request request;
  Range range;
  /// The rest is for local memory only.
  bool is_written = false;
  const ibv_pd* domain = nullptr;
  std::uint32_t lkey = 0;
  bool is_poisoned = false;
  /// How many forks lie between the program's start and the process that posted it.
  unsigned generation = 0;
};

/// Finds loans by overlap. They are shelved by the magnitude of their length, so that a search
/// looks back no further on each shelf than its loans can reach.
class LoanIndex {
  using Shelf = std::multimap<std::pair<std::uint64_t, std::uint64_t>, Loan>;

 public:
  /// Valid until it is removed.
  using Entry = Shelf::iterator;

  Entry add(Loan loan) {
    const Range range = loan.range;
    return shelves_[reach(range)].emplace(std::pair(range.space, range.address), std::move(loan));
  }
  void remove(Entry entry) { shelves_[reach(entry->second.range)].erase(entry); }

  /// Some loan that shares a byte with `range` and is `wanted`, or null.
  template <class Wanted>
  const Loan* find(Range range, Wanted wanted) const {
    for (const auto& [longest, shelf] : shelves_) {
      const std::uint64_t earliest = range.address - std::min(range.address, longest);
      for (auto entry = shelf.lower_bound({range.space, earliest});
           entry != shelf.end() &&
           entry->first < std::pair(range.space, range.address + range.bytes);
           ++entry) {
        const Loan& loan = entry->second;
        if (loan.range.address + loan.range.bytes > range.address && wanted(loan)) return &loan;
      }
    }
    return nullptr;
  }

 private:
  static std::uint64_t reach(Range range) noexcept { return std::bit_ceil(range.bytes); }

  std::map<std::uint64_t, Shelf> shelves_;
};

}  // namespace verbena::checked
