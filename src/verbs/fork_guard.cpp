#include "verbs/fork_guard.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "os/unique_fd.hpp"

namespace verbena::detail {
namespace {

struct KeptContexts {
  std::mutex mutex;
  std::vector<int> descriptors;
};

/// Never destroyed, since other static destructors may close contexts.
KeptContexts& kept_contexts() {
  static auto& kept = *new KeptContexts;
  return kept;
}

/// Zero pages read as empty queues, so a stray poll in the child finds nothing.
void blank_if_device_mapping(const char* line) noexcept {
  char* first = nullptr;
  char* end = nullptr;
  if (std::strstr(line, " /dev/infiniband/uverbs") != nullptr &&
      std::sscanf(line, "%p-%p", reinterpret_cast<void**>(&first),
                  reinterpret_cast<void**>(&end)) == 2) {
    [[maybe_unused]] const void* blank =
        ::mmap(first, static_cast<std::size_t>(end - first), PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
  }
}

/// It does not allocate, since another of the parent's threads may have held the allocator's lock.
void let_go_of(const std::vector<int>& descriptors) noexcept {
  // Drivers do not tell what they have mapped.
  const os::UniqueFd maps(::open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  if (!maps) return;
  std::array<char, 4096> text;
  std::array<char, 160> line;
  std::size_t length = 0;
  for (ssize_t count = 0; (count = ::read(maps.get(), text.data(), text.size())) > 0;) {
    for (const char letter : std::string_view(text.data(), static_cast<std::size_t>(count))) {
      if (letter == '\n') {
        line[std::exchange(length, 0)] = '\0';
        blank_if_device_mapping(line.data());
      } else if (length + 1 < line.size()) {
        line[length++] = letter;
      }
    }
  }
  // The numbers stay taken, so that a call on an inherited handle reaches no other file.
  for (const int descriptor : descriptors) ::dup3(maps.get(), descriptor, O_CLOEXEC);
}

void after_fork_in_child() noexcept {
  KeptContexts& kept = kept_contexts();
  if (!kept.descriptors.empty()) let_go_of(kept.descriptors);
  kept.descriptors.clear();
  kept.mutex.unlock();
}

}  // namespace

void keep_from_children(ibv_context* context) {
  KeptContexts& kept = kept_contexts();
  [[maybe_unused]] static const int watching_forks =
      ::pthread_atfork([] { kept_contexts().mutex.lock(); }, [] { kept_contexts().mutex.unlock(); },
                       after_fork_in_child);
  const std::lock_guard lock(kept.mutex);
  kept.descriptors.push_back(context->cmd_fd);
}

int close_kept_context(ibv_context* context) {
  {
    KeptContexts& kept = kept_contexts();
    const std::lock_guard lock(kept.mutex);
    std::erase(kept.descriptors, context->cmd_fd);
  }
  return ::ibv_close_device(context);
}

}  // namespace verbena::detail
