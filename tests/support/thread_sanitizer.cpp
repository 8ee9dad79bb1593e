// What a test program that forks needs to run under ThreadSanitizer. In the child of a process that
// has threads, the sanitizer watches nothing; the parent's side of the test is still watched.

#include <pthread.h>

#include <cstddef>

/// A child that is killed or calls `_exit` can only fail at once. The library has no signal
/// handler, and the tests' handlers allocate on purpose, where they know what they have
/// interrupted.
extern "C" const char* __tsan_default_options() {
  return "die_after_fork=0:halt_on_error=1:report_signal_unsafe=0";
}

namespace {

/// The sanitizer knows a thread by its stack, and believes that the parent's threads live on. The C
/// library would hand their stacks to the child's threads, unless those want larger ones.
void ask_for_larger_stacks() {
  constexpr std::size_t more = 1 << 16;
  pthread_attr_t defaults;
  std::size_t bytes = 0;
  pthread_getattr_default_np(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_setstacksize(&defaults, bytes + more);
  pthread_setattr_default_np(&defaults);
  pthread_attr_destroy(&defaults);
}

[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, ask_for_larger_stacks);

}  // namespace
