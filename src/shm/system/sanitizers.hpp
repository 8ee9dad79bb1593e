#pragma once

#include <cstddef>

/// All that the device does for sanitizers, whether it is built with one or only its program is.

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define VERBENA_DEVICE_IS_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define VERBENA_DEVICE_IS_SANITIZED
#endif
#endif

/// A checked program has AddressSanitizer guard the buffers that are in flight, and the device must
/// get past that guard as a NIC does. This marks an inline function that touches them itself.
#ifdef VERBENA_DEVICE_IS_SANITIZED
#define VERBENA_PAST_THE_GUARD [[gnu::no_sanitize_address, gnu::noinline]]
#else
#define VERBENA_PAST_THE_GUARD [[gnu::always_inline]]
#endif

namespace verbena::shm {

/// Stands for `memmove`, which a sanitizer watches even in a library that was built without it.
/// AddressSanitizer still reports a copy to or from memory that has been freed.
[[gnu::visibility("hidden")]] extern void* (*const move_past_the_guard)(void* to, const void* from,
                                                                        std::size_t bytes);

/// While it lives, ThreadSanitizer passes over what this thread reads and writes. It is for a
/// peer's write, read or atomic, which only that peer orders against the program's own accesses.
class [[maybe_unused]] OnBehalfOfPeer {
 public:
#ifdef VERBENA_DEVICE_IS_SANITIZED
  OnBehalfOfPeer() noexcept;
  ~OnBehalfOfPeer();
#else
  OnBehalfOfPeer() = default;
#endif
  OnBehalfOfPeer(const OnBehalfOfPeer&) = delete;
  OnBehalfOfPeer& operator=(const OnBehalfOfPeer&) = delete;
};

}  // namespace verbena::shm
