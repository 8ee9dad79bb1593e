#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <span>

/// Null-terminated lists of the embedded devices' entries and then the real library's. Some
/// programs, such as qperf, give a list to `free`, so it starts its allocation. After its end come
/// its own address, as a mark, and the real library's list, which holds the real entries alive.
namespace verbena::preload {

/// Takes over `real`, which may be null. Returns null and sets `errno` on failure.
template <class Entry>
Entry** join_lists(std::span<Entry* const> embedded, Entry** real, void (*free_real)(Entry**),
                   int* count) noexcept {
  std::size_t size = embedded.size();
  for (Entry** entry = real; entry != nullptr && *entry != nullptr; ++entry) ++size;
  auto** slots = static_cast<Entry**>(std::calloc(size + 3, sizeof(void*)));
  if (slots == nullptr) {
    if (real != nullptr) free_real(real);
    errno = ENOMEM;
    return nullptr;
  }
  slots[size + 1] = reinterpret_cast<Entry*>(slots);
  slots[size + 2] = reinterpret_cast<Entry*>(real);
  for (std::size_t index = 0; index < size; ++index) {
    slots[index] = index < embedded.size() ? embedded[index] : real[index - embedded.size()];
  }
  if (count != nullptr) *count = static_cast<int>(size);
  return slots;
}

template <class Entry>
void free_joined_list(Entry** list, void (*free_real)(Entry**)) noexcept {
  if (list == nullptr) return;
  Entry** end = list;
  while (*end != nullptr) ++end;
  // The mark is elsewhere if the program has cut the list short.
  if (end[1] == reinterpret_cast<Entry*>(list) && end[2] != nullptr) {
    free_real(reinterpret_cast<Entry**>(end[2]));
  }
  std::free(static_cast<void*>(list));
}

}  // namespace verbena::preload
