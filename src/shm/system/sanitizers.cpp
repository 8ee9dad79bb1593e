#include "shm/system/sanitizers.hpp"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <cstdint>
#include <cstring>

// Each is null unless the program runs under its sanitizer.
#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] void __asan_get_shadow_mapping(std::size_t* scale, std::size_t* offset);
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}
#pragma GCC visibility pop

namespace verbena::shm {
namespace {

using Move = void* (*)(void*, const void*, std::size_t);

Move unwatched_move = nullptr;

/// Whether the sanitizer has nothing against these bytes but, perhaps, the guard.
[[gnu::no_sanitize_address]] bool is_at_worst_guarded(const void* memory, std::size_t bytes) {
  constexpr std::uint8_t poisoned_by_the_program = 0xf7;
  std::size_t scale = 0;
  std::size_t offset = 0;
  __asan_get_shadow_mapping(&scale, &offset);
  const auto shadow_of = [&](std::uintptr_t address) { return (address >> scale) + offset; };
  const auto first = reinterpret_cast<std::uintptr_t>(memory);
  const std::uintptr_t last = shadow_of(first + bytes - 1);
  for (std::uintptr_t shadow = shadow_of(first); shadow <= last; ++shadow) {
    // A small value counts the bytes that may be touched.
    const std::uint8_t value = *reinterpret_cast<const std::uint8_t*>(shadow);
    if (value >= 1U << scale && value != poisoned_by_the_program) return false;
  }
  return true;
}

void* move_under_sanitizer(void* to, const void* from, std::size_t bytes) {
  const bool is_sound = is_at_worst_guarded(to, bytes) && is_at_worst_guarded(from, bytes);
  return is_sound ? unwatched_move(to, from, bytes) : std::memmove(to, from, bytes);
}

Move choose_move() noexcept {
  const bool watches_addresses = __asan_get_shadow_mapping != nullptr;
#ifdef VERBENA_DEVICE_IS_SANITIZED
  const bool sees_half = false;
#else
  // ThreadSanitizer would see the copies, and not the atomic operations that order them.
  const bool sees_half = AnnotateIgnoreWritesBegin != nullptr;
#endif
  if (!watches_addresses && !sees_half) return std::memmove;
  unwatched_move =
      reinterpret_cast<Move>(::dlsym(::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), "memmove"));
  return watches_addresses ? move_under_sanitizer : unwatched_move;
}

}  // namespace

const Move move_past_the_guard = choose_move();

#ifdef VERBENA_DEVICE_IS_SANITIZED

// The sanitizer has one switch for reads and writes.
OnBehalfOfPeer::OnBehalfOfPeer() noexcept {
  if (AnnotateIgnoreWritesBegin != nullptr) AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

OnBehalfOfPeer::~OnBehalfOfPeer() {
  if (AnnotateIgnoreWritesEnd != nullptr) AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

#endif

}  // namespace verbena::shm
