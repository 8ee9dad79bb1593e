// The program `fault_run`: for each seed it starts the ranks, strikes one, and sees them out.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdlib>
#include <format>
#include <optional>
#include <print>
#include <stdexcept>

#include "faults/player.hpp"
#include "os/reserved_port.hpp"
#include "support/census.hpp"

namespace verbena::faults {
namespace {

/// Only a hang takes this long.
constexpr std::chrono::seconds patience{30};

struct Totals {
  std::array<std::uint64_t, fault_names.size()> by_fault{};
  std::array<std::uint64_t, phase_names.size()> by_phase{};
  /// Faults that came after a short deadline had ended some rank's traffic.
  std::uint64_t late = 0;
  std::uint64_t rounds = 0;
  std::uint64_t bytes_checked = 0;
  std::uint64_t errors = 0;
};

class Referee {
 public:
  explicit Referee(const Plan& plan)
      : plan_(plan),
        board_(*static_cast<Board*>(::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                                           MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}
  Referee(const Referee&) = delete;
  Referee& operator=(const Referee&) = delete;
  ~Referee() {
    for (pid_t& process : processes_) end(process);
    pid_t orphan = board_.orphan;
    end(orphan);
    ::munmap(&board_, sizeof(Board));
  }

  /// Throws `std::runtime_error` if a rank fails, crashes or hangs.
  void run(Totals& totals) {
    for (Rank rank = 0; rank < plan_.ranks; ++rank) board_.seats[rank].port = ports_[rank].number();
    for (Rank rank = 0; rank < plan_.ranks; ++rank) start(rank);
    if (plan_.phase != Phase::set_up) await_stage(Stage::playing);
    if (plan_.phase == Phase::teardown) {
      board_.fault_has_landed = true;
      board_.frontier.close();
      await_stage(Stage::quiet);
      for (Board::Seat& seat : board_.seats) seat.stage = Stage::released;
    }
    std::this_thread::sleep_for(plan_.delay);
    totals.late += std::ranges::any_of(board_.seats, [](auto& seat) { return seat.errors != 0; });

    strike();
    board_.fault_has_landed = true;
    board_.frontier.close();
    if (plan_.phase == Phase::teardown) {
      await("exit", [&](Rank rank) { return rank == plan_.victim; });
    } else if (plan_.fault == Fault::freeze) {
      await("give up",
            [&](Rank rank) { return rank == plan_.victim || is_at(rank, Stage::quiet); });
    }
    signal(SIGCONT);

    // The victim goes first, so that the others check their memory after its last store.
    await_stage(Stage::quiet);
    board_.seats[plan_.victim].stage = Stage::released;
    await("exit", [&](Rank rank) { return rank != plan_.victim; });
    for (Board::Seat& seat : board_.seats) seat.stage = Stage::released;
    await("exit", [](Rank) { return false; });
    add_to(totals);
  }

 private:
  void start(Rank rank) {
    std::fflush(nullptr);
    processes_[rank] = ::fork();
    if (processes_[rank] < 0) throw std::system_error(errno_code(errno), "fork");
    if (processes_[rank] != 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    [&]() noexcept { Player::run(plan_, board_, rank); }();
    // LeakSanitizer looks at a process as it exits, which it cannot do to one that gets signals.
    rank == plan_.victim ? ::_exit(0) : std::exit(0);
  }

  void strike() {
    board_.fault_has_begun = true;
    switch (plan_.fault) {
      case Fault::kill:
        break;
      case Fault::freeze:
        return stop();
      case Fault::pause:
      case Fault::stop_then_kill:
        stop();
        board_.fault_has_landed = true;
        std::this_thread::sleep_for(plan_.pause);
        break;
      case Fault::fork:
      case Fault::fork_and_unwind:
      case Fault::fork_then_kill:
        await("fork", [&](Rank rank) { return rank != plan_.victim || board_.has_forked; });
    }
    if (plan_.is_lethal()) {
      const int status = end(processes_[plan_.victim]);
      if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) check_exit(plan_.victim, status);
    }
  }

  void signal(int number) const {
    if (processes_[plan_.victim] > 0) ::kill(processes_[plan_.victim], number);
  }

  void stop() const {
    for (int tries = plan_.aims_at_a_post && plan_.phase == Phase::traffic ? 12 : 1;; nap()) {
      signal(SIGSTOP);
      siginfo_t change{};
      ::waitid(P_PID, static_cast<id_t>(processes_[plan_.victim]), &change,
               WSTOPPED | WEXITED | WNOWAIT);
      if (--tries == 0 || board_.seats[plan_.victim].is_posting) return;
      signal(SIGCONT);
    }
  }

  static int end(pid_t& process) {
    int status = 0;
    if (process <= 0) return status;
    ::kill(process, SIGKILL);
    ::waitpid(std::exchange(process, 0), &status, 0);
    return status;
  }

  static void check_exit(Rank rank, int status) {
    if (status == 0) return;
    throw std::runtime_error(WIFSIGNALED(status)
                                 ? std::format("rank {} died of signal {}", rank, WTERMSIG(status))
                                 : std::format("rank {} failed, and has said why", rank));
  }

  bool is_at(Rank rank, Stage stage) const { return board_.seats[rank].stage >= stage; }
  void await_stage(Stage stage) {
    await(stage == Stage::playing ? "connect" : "finish",
          [&](Rank rank) { return is_at(rank, stage); });
  }

  /// Waits until each rank has exited or satisfies `is_ready`.
  void await(std::string_view action, const std::function<bool(Rank)>& is_ready) {
    for (const Deadline deadline = patience;; nap()) {
      std::string late;
      for (Rank rank = 0; rank < plan_.ranks; ++rank) {
        pid_t& process = processes_[rank];
        if (int status = 0; process != 0 && ::waitpid(process, &status, WNOHANG) == process) {
          process = 0;
          check_exit(rank, status);
        }
        if (process != 0 && !is_ready(rank)) {
          late += std::format(", rank {} in round {}", rank, board_.seats[rank].round.load());
        }
      }
      if (late.empty()) return;
      if (deadline.expired()) throw std::runtime_error(std::format("failed to {}{}", action, late));
    }
  }

  void add_to(Totals& totals) const {
    ++totals.by_fault[static_cast<std::size_t>(plan_.fault)];
    ++totals.by_phase[static_cast<std::size_t>(plan_.phase)];
    for (const Board::Seat& seat : board_.seats) {
      totals.rounds += seat.round;
      totals.bytes_checked += seat.bytes_checked;
      totals.errors += seat.errors;
    }
  }

  const Plan& plan_;
  Board& board_;
  std::array<os::ReservedPort, most_ranks> ports_{os::ReservedPort(), os::ReservedPort(),
                                                  os::ReservedPort(), os::ReservedPort()};
  std::array<pid_t, most_ranks> processes_{};
};

/// An empty folder that is the ranks' home and their place for temporary files.
class Scratch {
 public:
  Scratch() {
    const char* parent = std::getenv("TMPDIR");
    path_ = std::format("{}/fault_run.XXXXXX", parent != nullptr ? parent : "/tmp");
    if (::mkdtemp(path_.data()) == nullptr) throw std::system_error(errno_code(errno), path_);
    for (const char* variable : {"HOME", "TMPDIR", "XDG_RUNTIME_DIR"}) {
      ::setenv(variable, path_.c_str(), 1);
    }
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { ::rmdir(path_.c_str()); }

  void check_nothing_is_left() const {
    if (test::count_entries(path_.c_str()) + test::count_entries("/dev/shm", "verbena") != 0) {
      throw std::runtime_error(std::format("a file is left in {} or /dev/shm", path_));
    }
  }

 private:
  std::string path_;
};

void print_counts(std::span<const std::string_view> names, std::span<const std::uint64_t> counts) {
  for (std::size_t i = 0; i < names.size(); ++i) std::println("  {:16} {}", names[i], counts[i]);
}

bool run_seeds(const char* program, std::uint64_t count, std::uint64_t first, std::uint64_t step) {
  const Device device = open().device();
  const Scratch scratch;
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  Totals totals;
  for (std::uint64_t done = 0; done < count; ++done) {
    const std::uint64_t seed = first + done * step;
    const Plan plan(seed, device.is_embedded());
    try {
      Referee(plan).run(totals);
      scratch.check_nothing_is_left();
    } catch (const std::runtime_error& failure) {
      std::print(stderr,
                 "seed {} FAILED: {}.\n{} on {}, {} ranks, up to {} bytes; {} rank {} during {}.\n"
                 "The moment varies a little, so repeat it often:\n"
                 "  VERBENA_DEVICE={} {} 500 {} 0\n",
                 seed, failure.what(), plan.workload->name, device.name(), plan.ranks,
                 plan.largest_bytes, fault_names[static_cast<std::size_t>(plan.fault)], plan.victim,
                 phase_names[static_cast<std::size_t>(plan.phase)], device.name(), program, seed);
      return false;
    }
  }
  std::println("{} faults on {} from seed {}: {} rounds, {} MiB checked, {} errors judged", count,
               device.name(), first, totals.rounds, totals.bytes_checked >> 20, totals.errors);
  print_counts(fault_names, totals.by_fault);
  print_counts(phase_names, totals.by_phase);
  std::println("  {:16} {}", "after a timeout", totals.late);
  return true;
}

}  // namespace
}  // namespace verbena::faults

int main(int count, char** words) try {
  std::array<std::uint64_t, 3> numbers{0, 1, 1};
  bool understood = count >= 2 && count <= 4;
  for (std::size_t i = 1; understood && i < static_cast<std::size_t>(count); ++i) {
    const std::string_view word = words[i];
    const auto [end, error] = std::from_chars(word.begin(), word.end(), numbers[i - 1]);
    understood = error == std::errc() && end == word.end();
  }
  if (!understood) throw std::invalid_argument("usage: fault_run COUNT [FIRST_SEED [STEP]]");
  return verbena::faults::run_seeds(words[0], numbers[0], numbers[1], numbers[2]) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
