#include <poll.h>
#include <sys/signalfd.h>

#include <cstdlib>
#include <deque>
#include <format>
#include <map>
#include <print>
#include <random>

#include <verbena/deadline.hpp>

#include "launch/rank_process.hpp"
#include "os/reserved_port.hpp"
#include "subcommands.hpp"

namespace verbena::cli {
namespace {

/// From SIGTERM to SIGKILL.
constexpr std::chrono::seconds time_to_stop{3};

void set_variable(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

class LocalJob {
 public:
  LocalJob(RankProcess::Plan plan, std::size_t size) {
    sigset_t watched;
    ::sigemptyset(&watched);
    for (const int number :
         {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP}) {
      ::sigaddset(&watched, number);
    }
    std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, children leave no status.
    ::sigprocmask(SIG_BLOCK, &watched, &plan.signal_mask);
    signals_ = os::UniqueFd(checked(::signalfd(-1, &watched, SFD_CLOEXEC), "watching signals"));

    set_variable("VERBENA_SIZE", std::to_string(size));
    set_variable("VERBENA_ROOT", std::format("127.0.0.1:{}", root_.number()));
    set_variable("VERBENA_JOB",
                 std::format("launch-{}-{:08x}", ::getpid(), std::random_device()()));
    for (std::size_t rank = 0; rank < size; ++rank) {
      set_variable("VERBENA_RANK", std::to_string(rank));
      running_[rank] = &ranks_.emplace_back(plan, rank);
    }
  }

  /// Returns the status of the first rank that failed, or 0.
  int supervise() {
    while (!running_.empty()) {
      if (await_signal()) handle_signal();
      if (kill_at_.expired()) {
        signal_all(SIGKILL);
        kill_at_ = Deadline::never();
      }
    }
    if (status_ != 0) signal_all(SIGKILL);  // For what the ranks have left behind.
    for (RankProcess& rank : ranks_) finish_output(rank);
    return status_;
  }

 private:
  /// Relays output meanwhile.
  bool await_signal() {
    std::vector<pollfd> watched;
    for (RankProcess& rank : ranks_) {
      for (const LineRelay& relay : rank.outputs()) watched.push_back({relay.descriptor(), POLLIN});
    }
    watched.push_back({signals_.get(), POLLIN});
    ::poll(watched.data(), watched.size(), kill_at_.poll_timeout_ms());
    auto polled = watched.begin();
    for (RankProcess& rank : ranks_) {
      for (LineRelay& relay : rank.outputs()) {
        if (polled++->revents != 0) relay.copy();
      }
    }
    return watched.back().revents != 0;
  }

  void handle_signal() {
    signalfd_siginfo info{};
    if (::read(signals_.get(), &info, sizeof info) != sizeof info) return;
    const auto number = static_cast<int>(info.ssi_signo);
    if (number == SIGCHLD) {
      // The one that raised the signal ended first; others may have followed, because of it.
      note_endings(static_cast<pid_t>(info.ssi_pid));
      note_endings(std::nullopt);
    } else if (number == SIGTSTP) {
      signal_all(SIGSTOP);
      ::raise(SIGSTOP);
      signal_all(SIGCONT);
    } else {
      const bool is_insistent = number == SIGINT && std::exchange(was_interrupted_, true);
      signal_all(is_insistent ? SIGKILL : number);
    }
  }

  void note_endings(std::optional<pid_t> only) {
    std::erase_if(running_, [&](const auto& entry) {
      const auto& [rank, process] = entry;
      if (only && only != process->pid()) return false;
      const std::optional<Ending> ending = process->ending();
      if (!ending) return false;
      finish_output(*process);
      if (ending->status != 0 && status_ == 0) {
        std::println(stderr, "verbena: rank {} {}; stopping the job", rank, ending->words);
        status_ = ending->status;
        signal_all(SIGTERM);
        kill_at_ = time_to_stop;
      }
      return true;
    });
  }

  static void finish_output(RankProcess& rank) {
    for (LineRelay& relay : rank.outputs()) relay.finish();
  }

  void signal_all(int number) const {
    for (const RankProcess& rank : ranks_) rank.signal(number);
  }

  os::ReservedPort root_;
  os::UniqueFd signals_;
  std::deque<RankProcess> ranks_;
  std::map<std::size_t, RankProcess*> running_;
  int status_ = 0;
  bool was_interrupted_ = false;
  Deadline kill_at_;
};

class LaunchCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    constexpr double most_local_ranks = 4000;
    arguments.add("-n,--ranks", size_, "How many to start")
        .value_name("N")
        .between(1, most_local_ranks)
        .required();
    arguments.add("--no-prefix", no_prefix_, "Do not start each line of output with its rank");
    arguments.add_program(program_, "What each rank runs");
  }

  int run() override {
    return LocalJob({.program = program_, .prefixes = !no_prefix_}, size_).supervise();
  }

 private:
  std::uint64_t size_ = 0;
  bool no_prefix_ = false;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_launch_command() { return std::make_unique<LaunchCommand>(); }

}  // namespace verbena::cli
