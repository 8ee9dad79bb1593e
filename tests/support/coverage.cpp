// Linked into libraries and programs only for scripts/coverage, so that forked children count too.
// Each has a copy of libgcov, which can write only its own counters.

#include <unistd.h>

#include <cstdlib>

extern "C" void __gcov_dump();

namespace {
[[maybe_unused]] const int dumps_at_quick_exit = std::at_quick_exit(__gcov_dump);
}  // namespace

/// Takes the place of the C library's, which would leave the counters unwritten.
extern "C" void _exit(int status) { std::quick_exit(status); }
