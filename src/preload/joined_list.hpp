#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <span>

/// Null-terminated lists of the embedded devices' entries and then the real library's. The slot
/// before the first entry keeps the real library's own list, which holds its entries alive.
namespace verbena::preload {

/// Takes over `real`, which may be null. Returns null and sets `errno` on failure.
template <class Entry>
Entry** join_lists(std::span<Entry* const> embedded, Entry** real, void (*free_real)(Entry**),
                   int* count) noexcept {
  std::size_t size = embedded.size();
  for (Entry** entry = real; entry != nullptr && *entry != nullptr; ++entry) ++size;
  auto** slots = static_cast<Entry**>(std::calloc(1 + size + 1, sizeof(void*)));
  if (slots == nullptr) {
    if (real != nullptr) free_real(real);
    errno = ENOMEM;
    return nullptr;
  }
  slots[0] = reinterpret_cast<Entry*>(real);
  for (std::size_t index = 0; index < size; ++index) {
    slots[1 + index] = index < embedded.size() ? embedded[index] : real[index - embedded.size()];
  }
  if (count != nullptr) *count = static_cast<int>(size);
  return slots + 1;
}

template <class Entry>
void free_joined_list(Entry** list, void (*free_real)(Entry**)) noexcept {
  if (list == nullptr) return;
  if (list[-1] != nullptr) free_real(reinterpret_cast<Entry**>(list[-1]));
  std::free(static_cast<void*>(list - 1));
}

}  // namespace verbena::preload
