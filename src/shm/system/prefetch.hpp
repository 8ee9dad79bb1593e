#pragma once

#include <concepts>
#include <cstdint>

/// Hints that move cache lines between cores ahead of need. Any address will do, mapped or not.
namespace verbena::shm {

inline constexpr std::uint32_t line_bytes = 64;

constexpr auto in_whole_lines(std::unsigned_integral auto bytes) noexcept {
  return (bytes + line_bytes - 1) / line_bytes * line_bytes;
}

struct Range {
  std::uintptr_t address = 0;
  std::uint32_t bytes = 0;
};

inline Range range_of(const void* memory, std::uint32_t bytes) noexcept {
  return {reinterpret_cast<std::uintptr_t>(memory), bytes};
}

/// Starts to take a line from the core that last read it.
inline void prefetch_for_store(const void* line) noexcept {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

inline void prefetch_for_store(Range range) noexcept {
  for (std::uintptr_t done = 0; done < range.bytes; done += line_bytes) {
    prefetch_for_store(reinterpret_cast<const void*>(range.address + done));
  }
}

[[gnu::always_inline]] inline void prefetch_for_load(Range range) noexcept {
  for (std::uintptr_t done = 0; done < range.bytes; done += line_bytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(range.address + done));
    asm("");  // Or the compiler drops a loop that it takes to do nothing.
  }
}

/// Foresees a payload, where each starts on the line after the last one's end.
class Succession {
 public:
  /// It foresees none after a payload of more than `most_bytes`.
  void note(Range payload, std::uint32_t most_bytes) noexcept {
    const bool follows = payload.address == next_.address && payload.bytes <= most_bytes;
    next_ = {payload.address + in_whole_lines(payload.bytes), follows ? payload.bytes : 0};
  }
  [[nodiscard]] Range next() const noexcept { return next_; }

 private:
  Range next_;
};

}  // namespace verbena::shm
