#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "verbs/loopback.hpp"

namespace verbena::test {

inline ProtectionDomain open_shm0() { return open("shm0").allocate_pd(); }

enum class Kind { owned, caller };

/// Registered words of either kind, which shm0 moves by different roads.
struct Words {
  Words(const ProtectionDomain& pd, Kind kind, std::size_t count, Remote rights = Remote::none)
      : storage(kind == Kind::caller ? count : 0),
        region(kind == Kind::caller ? pd.register_memory(storage, rights)
                                    : pd.allocate<std::uint64_t>(count, rights)) {}

  std::vector<std::uint64_t> storage;
  Region<std::uint64_t> region;
};

using RemoteWords = RemoteSpan<std::uint64_t>;

}  // namespace verbena::test
