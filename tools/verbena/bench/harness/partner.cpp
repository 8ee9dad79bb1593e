#include "partner.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <format>
#include <fstream>
#include <optional>
#include <system_error>
#include <thread>

#include "measure.hpp"
#include "os/unique_fd.hpp"
#include "pages.hpp"

namespace verbena::bench {
namespace {

using namespace std::chrono_literals;

template <class Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

std::array<os::UniqueFd, 2> socket_pair() {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  return {os::UniqueFd(ends[0]), os::UniqueFd(ends[1])};
}

/// The next message, or nothing if the other end is closed or stays silent for `milliseconds`.
std::optional<std::string> next_message(int socket, int milliseconds) {
  pollfd readable{.fd = socket, .events = POLLIN};
  std::array<char, Partner::max_message_bytes> bytes;
  if (TEMP_FAILURE_RETRY(::poll(&readable, 1, milliseconds)) <= 0) return {};
  const ssize_t length = ::recv(socket, bytes.data(), bytes.size(), 0);
  if (length <= 0) return {};
  return std::string(bytes.data(), static_cast<std::size_t>(length));
}

std::string siblings_of(std::size_t cpu) {
  std::string list;
  std::ifstream(std::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
      list;
  return list;
}

/// The first two allowed processors, avoiding two threads of one core where it can.
std::array<std::size_t, 2> choose_cpus(const cpu_set_t& allowed) {
  std::vector<std::size_t> cpus;
  for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  const std::string first_core = siblings_of(cpus.front());
  const auto other =
      std::ranges::find_if(cpus, [&](std::size_t cpu) { return siblings_of(cpu) != first_core; });
  return {cpus.front(), other != cpus.end() ? *other : cpus.back()};
}

/// Keeps the calling thread on the processor for its side, while it lives.
class Pin {
 public:
  explicit Pin(bool leader) {
    checked(::sched_getaffinity(0, sizeof allowed_, &allowed_), "sched_getaffinity");
    cpu_set_t one{};
    const std::size_t cpu = choose_cpus(allowed_)[leader ? 0 : 1];
    CPU_SET(cpu, &one);
    checked(::sched_setaffinity(0, sizeof one, &one), "sched_setaffinity");
  }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() { ::sched_setaffinity(0, sizeof allowed_, &allowed_); }

  [[nodiscard]] bool shares_processor() const { return CPU_COUNT(&allowed_) < 2; }

 private:
  cpu_set_t allowed_{};
};

class LocalPartner final : public Partner {
 public:
  LocalPartner(bool leader, os::UniqueFd socket, const Pages& shared)
      : leader_(leader),
        pin_(leader),
        socket_(std::move(socket)),
        line_(*reinterpret_cast<std::uint64_t*>(shared.bytes().data())) {}

  [[nodiscard]] bool i_lead() const override { return leader_; }
  [[nodiscard]] bool i_print() const override { return leader_; }

  void send(std::string_view message) override {
    if (message.size() > max_message_bytes) throw std::length_error("set-up message is too long");
    if (::send(socket_.get(), message.data(), message.size(), MSG_NOSIGNAL) < 0) throw_gone();
  }

  std::string receive() override {
    // A process that slept would start its next pass late, and perhaps on another physical core.
    for (const auto end = Clock::now() + 20ms; Clock::now() < end; std::this_thread::yield()) {
      if (auto message = next_message(socket_.get(), 0)) return *message;
    }
    if (auto message = next_message(socket_.get(), -1)) return *message;
    throw_gone();
  }

  double cache_line_ns() override {
    if (pin_.shares_processor()) throw std::runtime_error("the cache-line time needs two cores");
    constexpr int round_trips = 100;
    std::array<double, 9> times{};
    for (double& time : times) {
      const auto start = Clock::now();
      for (int i = 0; i < round_trips; ++i) bounce();
      time = std::chrono::duration<double, std::nano>(Clock::now() - start).count();
    }
    std::ranges::sort(times);
    return times[times.size() / 2] / (2 * round_trips);
  }

 private:
  [[noreturn]] static void throw_gone() { throw std::runtime_error("the other side has ended"); }

  /// The leader moves the counter from even to odd, the other from odd to even.
  void bounce() {
    const std::uint64_t my_turn = 2 * bounces_++ + (leader_ ? 0 : 1);
    for (Patience patience; line_.load(std::memory_order_relaxed) != my_turn;) patience.spend();
    line_.store(my_turn + 1, std::memory_order_relaxed);
  }

  bool leader_;
  Pin pin_;
  os::UniqueFd socket_;
  std::atomic_ref<std::uint64_t> line_;
  std::uint64_t bounces_ = 0;
};

/// Runs one side, and returns why it failed, if it did.
std::optional<std::string> failure_of(const std::function<void(Partner&)>& side, bool leader,
                                      os::UniqueFd socket, const Pages& shared) {
  try {
    LocalPartner partner(leader, std::move(socket), shared);
    side(partner);
    partner.meet();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

void run_local_pair(const std::function<void(Partner&)>& side) {
  const Pages shared(sizeof(std::uint64_t), Pages::Sharing::with_children);
  auto line = socket_pair();
  auto complaints = socket_pair();
  const pid_t child = checked(::fork(), "fork");
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    line[0] = {};
    const auto failure = failure_of(side, false, std::move(line[1]), shared);
    if (failure) ::send(complaints[1].get(), failure->data(), failure->size(), MSG_NOSIGNAL);
    ::_exit(failure ? 1 : 0);
  }
  line[1] = {};
  complaints[1] = {};
  auto failure = failure_of(side, true, std::move(line[0]), shared);

  // One side's failure fails the other too, and either may be the one that knows the cause.
  const auto complaint = next_message(complaints[0].get(), 1000);
  ::kill(child, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  if (!failure) return;
  if (complaint && complaint != failure) *failure += "\nThe other side: " + *complaint;
  throw std::runtime_error(*failure);
}

}  // namespace verbena::bench
