// Linked into programs only for scripts/coverage, so that forked children count too.

#include <sys/syscall.h>
#include <unistd.h>

extern "C" void __gcov_dump();

/// Takes the place of the C library's, which would leave the counters unwritten.
extern "C" void _exit(int status) {
  __gcov_dump();
  while (true) ::syscall(SYS_exit_group, status);
}
