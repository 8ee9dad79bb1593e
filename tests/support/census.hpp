#pragma once

#include <dirent.h>
#include <unistd.h>

#include <cstddef>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>

namespace verbena::test {

/// How many entries of `folder` have `word` in their names.
inline std::size_t count_entries(const char* folder, std::string_view word = {}) {
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(::opendir(folder), ::closedir);
  std::size_t count = 0;
  while (const dirent* entry = entries ? ::readdir(entries.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    count += name != "." && name != ".." && name.contains(word) ? 1U : 0U;
  }
  return count;
}

inline std::size_t resident_bytes() {
  std::size_t total = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * static_cast<std::size_t>(::getpagesize());
}

/// The same, with each shared page divided among those that map it. Files are left out, since the
/// share of a library changes whenever another program starts or ends.
inline std::size_t proportional_bytes() {
  std::ifstream file("/proc/self/smaps_rollup");
  std::size_t total = 0;
  for (std::string word; file >> word;) {
    std::size_t kib = 0;
    if (word == "Pss_Anon:" || word == "Pss_Shmem:") file >> kib;
    total += kib << 10;
  }
  return total;
}

/// What this process holds of the things that a device could leak.
struct Census {
  std::size_t descriptors = 0;
  std::size_t device_mappings = 0;

  friend bool operator==(const Census&, const Census&) = default;
};

inline Census take_census() {
  Census census{.descriptors = count_entries("/proc/self/fd")};
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.contains("/memfd:") || line.contains("/dev/infiniband/")) {
      ++census.device_mappings;
    }
  }
  return census;
}

inline std::string to_string(const Census& census) {
  return std::to_string(census.descriptors) + " descriptors and " +
         std::to_string(census.device_mappings) + " mappings of a device";
}

}  // namespace verbena::test
