#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "os/unique_fd.hpp"

namespace verbena::cli {

/// Throws for a system call that returned -1.
int checked(int result, const char* what);

/// Copies a pipe to one of this process's streams in whole lines, so that ranks never interleave
/// within one.
class LineRelay {
 public:
  LineRelay(std::FILE* to, std::string prefix);

  /// The end for the child. Close it once the child has its copy.
  os::UniqueFd take_input() noexcept { return std::move(input_); }
  /// Negative once the pipe has ended.
  int descriptor() const noexcept { return pipe_.get(); }

  /// Copies some of what is there, and returns whether there was any.
  bool copy();
  /// Copies what the pipe holds now, and an unfinished last line.
  void finish();

 private:
  void emit(std::string_view line) const;

  std::FILE* to_;
  std::string prefix_;
  os::UniqueFd pipe_;
  os::UniqueFd input_;
  std::string unfinished_;
};

struct Ending {
  int status;  ///< As a shell would give it.
  std::string words;
};

/// One rank, in a process group of its own so that signals reach what it has started too. It dies
/// with the launcher.
class RankProcess {
 public:
  struct Plan {
    std::vector<std::string> program;
    sigset_t signal_mask;
    bool prefixes;
  };

  /// It inherits this process's environment.
  RankProcess(const Plan& plan, std::size_t rank);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  /// Kills it if it is still running.
  ~RankProcess();

  pid_t pid() const noexcept { return pid_; }
  void signal(int number) const noexcept;
  /// Empty while it runs. The process stays unreaped, so that its id cannot be given to another.
  std::optional<Ending> ending() const;

  std::array<LineRelay, 2>& outputs() noexcept { return outputs_; }

 private:
  std::array<LineRelay, 2> outputs_;
  pid_t pid_ = -1;
};

}  // namespace verbena::cli
