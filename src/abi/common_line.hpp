#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace verbena::abi {

/// A cache line that the programs at both ends of a connection access themselves. It starts as
/// zeros, and the device never touches it.
struct alignas(64) CommonLine {
  std::array<std::atomic<std::uint64_t>, 8> words;
};

}  // namespace verbena::abi
