#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>

namespace verbena::bench {

/// Ordinary zeroed memory, as a large `malloc` gives. Shared pages stay shared after `fork`.
class Pages {
 public:
  enum class Sharing { none = MAP_PRIVATE, with_children = MAP_SHARED };

  explicit Pages(std::size_t bytes, Sharing sharing = Sharing::none) {
    const int flags = MAP_ANONYMOUS | static_cast<int>(sharing);
    void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) {
      throw std::system_error(errno, std::generic_category(),
                              "allocating " + std::to_string(bytes) + " bytes");
    }
    bytes_ = {static_cast<std::byte*>(start), bytes};
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { ::munmap(bytes_.data(), bytes_.size()); }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace verbena::bench
