#include "rank_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstring>
#include <format>
#include <print>

#include <verbena/error.hpp>

namespace verbena::cli {
namespace {

/// A longer line is broken, so that the launcher's memory is bounded.
constexpr std::size_t longest_line = std::size_t{16} << 20;
constexpr std::size_t block_bytes = 65536;

std::string prefix_of(const RankProcess::Plan& plan, std::size_t rank) {
  return plan.prefixes ? std::format("[{}] ", rank) : "";
}

[[noreturn]] void become_rank(const RankProcess::Plan& plan, std::size_t rank, pid_t launcher,
                              int output, int errors) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != launcher) ::_exit(1);
  ::sigprocmask(SIG_SETMASK, &plan.signal_mask, nullptr);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(errors, STDERR_FILENO);
  // Reading the terminal from another process group would stop the rank.
  if (rank != 0 || ::isatty(STDIN_FILENO) != 0) {
    ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  }

  std::vector<char*> words;
  words.reserve(plan.program.size() + 1);
  for (const std::string& word : plan.program) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  ::execvp(words[0], words.data());
  const int error = errno;
  ::dprintf(STDERR_FILENO, "verbena: cannot run %s: %s\n", printable(words[0]).c_str(),
            std::strerror(error));
  ::_exit(error == ENOENT ? 127 : 126);
}

}  // namespace

int checked(int result, const char* what) {
  if (result >= 0) return result;
  const int error = errno;
  throw Error(
      errno_code(error),
      {.operation = what,
       .remedy = error == EMFILE ? "Each rank takes two descriptors: raise `ulimit -n`." : ""});
}

LineRelay::LineRelay(std::FILE* to, std::string prefix) : to_(to), prefix_(std::move(prefix)) {
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "making a pipe");
  pipe_ = os::UniqueFd(ends[0]);
  input_ = os::UniqueFd(ends[1]);
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
}

bool LineRelay::copy() {
  if (!pipe_) return false;
  std::array<char, block_bytes> block;
  const ssize_t count = ::read(pipe_.get(), block.data(), block.size());
  if (count == 0) pipe_ = {};
  if (count <= 0) return false;

  std::string_view rest(block.data(), static_cast<std::size_t>(count));
  for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
    emit(unfinished_.append(rest.substr(0, end)));
    unfinished_.clear();
  }
  if (unfinished_.append(rest).size() > longest_line) emit(std::exchange(unfinished_, {}));
  checked(std::fflush(to_), "writing a rank's output");
  return true;
}

void LineRelay::finish() {
  // Something that the rank left behind may go on writing for ever.
  const int capacity = ::fcntl(pipe_.get(), F_GETPIPE_SZ);
  for (int left = capacity; left > 0 && copy();) left -= static_cast<int>(block_bytes);
  if (!unfinished_.empty()) emit(std::exchange(unfinished_, {}));
  checked(std::fflush(to_), "writing a rank's output");
}

void LineRelay::emit(std::string_view line) const { std::println(to_, "{}{}", prefix_, line); }

RankProcess::RankProcess(const Plan& plan, std::size_t rank)
    : outputs_{LineRelay(stdout, prefix_of(plan, rank)), LineRelay(stderr, prefix_of(plan, rank))} {
  const os::UniqueFd output = outputs_[0].take_input();
  const os::UniqueFd errors = outputs_[1].take_input();
  const pid_t launcher = ::getpid();
  pid_ = checked(::fork(), "starting a rank");
  if (pid_ == 0) become_rank(plan, rank, launcher, output.get(), errors.get());
  ::setpgid(pid_, pid_);  // Whichever of the two runs first.
}

RankProcess::~RankProcess() {
  if (::waitpid(pid_, nullptr, WNOHANG) != 0) return;
  signal(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void RankProcess::signal(int number) const noexcept {
  ::kill(-pid_, number);
  if (::getpgid(pid_) != pid_) ::kill(pid_, number);
}

std::optional<Ending> RankProcess::ending() const {
  siginfo_t info{};
  ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT);
  if (info.si_pid == 0) return std::nullopt;
  if (info.si_code == CLD_EXITED) {
    return Ending{info.si_status, std::format("exited with status {}", info.si_status)};
  }
  return Ending{128 + info.si_status, std::format("was killed by signal {} ({})", info.si_status,
                                                  ::strsignal(info.si_status))};
}

}  // namespace verbena::cli
