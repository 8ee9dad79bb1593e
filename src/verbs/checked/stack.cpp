#include "verbs/checked/stack.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <format>
#include <sstream>
#include <string_view>

#include "os/unique_fd.hpp"

namespace verbena::checked {
namespace {

constexpr std::size_t most_frames_shown = 6;

struct CodeAddress {
  const link_map* module = nullptr;
  std::uintptr_t offset = 0;
};

CodeAddress locate(const char* code) {
  Dl_info unused;
  link_map* module = nullptr;
  if (::dladdr1(code, &unused, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) == 0) return {};
  return {module, reinterpret_cast<std::uintptr_t>(code) - module->l_addr};
}

std::string path_of(const link_map& module) {
  if (*module.l_name != '\0') return module.l_name;
  std::array<char, PATH_MAX> program{};
  return ::readlink("/proc/self/exe", program.data(), program.size() - 1) > 0 ? program.data() : "";
}

/// What the command prints, or nothing if it cannot be run.
std::string output_of(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const os::UniqueFd reading(ends[0]);
  os::UniqueFd writing(ends[1]);
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, writing.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  writing = {};
  if (error != 0) return {};

  std::string output;
  std::array<char, 4096> piece;
  while (true) {
    const ssize_t bytes = TEMP_FAILURE_RETRY(::read(reading.get(), piece.data(), piece.size()));
    if (bytes <= 0) break;
    output.append(piece.data(), static_cast<std::size_t>(bytes));
  }
  ::waitpid(child, nullptr, 0);
  return output;
}

/// Whether a frame is inline code of this library or the standard one.
bool is_plumbing(std::string_view function, std::string_view line) {
  if (line.starts_with("??") || line.ends_with(":?")) {
    return function.starts_with("std::") || function.starts_with("verbena::");
  }
  return line.contains("include/verbena/") || line.contains("/c++/");
}

/// Appends the frames at these addresses, which all lie in one module.
void describe_module(const std::string& path, const std::vector<std::string>& addresses,
                     std::vector<std::string>& frames) {
  std::vector<std::string> command{"addr2line", "-Cfia", "-e", path};
  command.append_range(addresses);
  std::istringstream output(output_of(std::move(command)));
  if (output.view().empty()) {
    for (const std::string& address : addresses)
      frames.push_back(std::format("{}+{}", path, address));
    return;
  }

  // Each address is followed by two lines for every function that is inlined there.
  std::size_t addresses_seen = 0;
  for (std::string function, line; std::getline(output, function);) {
    if (function.starts_with("0x")) {
      ++addresses_seen;
    } else if (std::getline(output, line) && addresses_seen != 0) {
      line = line.substr(0, line.find(" (discriminator"));
      if (is_plumbing(function, line)) continue;
      if (line.starts_with("??") || line.ends_with(":?")) {
        line = std::format("{}+{}", path, addresses.at(addresses_seen - 1));
      }
      frames.push_back(function == "??" ? line : std::format("{} in {}", line, function));
    }
  }
}

}  // namespace

Stack Stack::here() noexcept {
  Stack stack;
  ::backtrace(stack.returns_.data(), static_cast<int>(stack.returns_.size()));
  return stack;
}

std::vector<std::string> Stack::describe() const {
  // A return address may belong to the next line already.
  std::vector<CodeAddress> calls;
  for (void* address : returns_) {
    if (address != nullptr) calls.push_back(locate(static_cast<const char*>(address) - 1));
  }
  // A sanitizer's `backtrace` comes before the library's own frames.
  const link_map* library = locate(reinterpret_cast<const char*>(&path_of)).module;
  calls.erase(calls.begin(), std::ranges::find(calls, library, &CodeAddress::module));
  std::erase_if(calls, [&](CodeAddress call) { return !call.module || call.module == library; });

  std::vector<std::string> frames;
  for (auto call = calls.begin(); call != calls.end() && frames.size() < most_frames_shown;) {
    const link_map* module = call->module;
    std::vector<std::string> addresses;
    for (; call != calls.end() && call->module == module; ++call) {
      addresses.push_back(std::format("{:#x}", call->offset));
    }
    describe_module(path_of(*module), addresses, frames);
    // Below `main` there is only the C library's start-up.
    const auto main = std::ranges::find_if(
        frames, [](const std::string& frame) { return frame.ends_with(" in main"); });
    if (main != frames.end()) {
      frames.erase(main + 1, frames.end());
      break;
    }
  }
  frames.resize(std::min(frames.size(), most_frames_shown));
  return frames;
}

}  // namespace verbena::checked
