#include "shm/fabric/service.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <random>

#include "os/background_thread.hpp"
#include "shm/system/fence.hpp"
#include "shm/system/refusal.hpp"

namespace verbena::shm {
namespace {

using namespace std::chrono_literals;

template <class Function>
void for_each_bit(std::uint32_t word, std::uint64_t bits, Function function) {
  for (; bits != 0; bits &= bits - 1) {
    function(word * 64 + static_cast<std::uint32_t>(std::countr_zero(bits)));
  }
}

bool any_in(const IndexSet& set) noexcept {
  return std::ranges::any_of(set, [](const auto& word) { return word != 0; });
}

/// Has the kernel mark `lifeline` when the calling thread ends, however it ends. Unlike a pidfd,
/// this costs peers no descriptor and no system call, and it notices `exec`.
class Lifeline {
 public:
  explicit Lifeline(std::atomic<std::uint32_t>& lifeline) noexcept : lifeline_(lifeline) {
    ::syscall(SYS_get_robust_list, 0, &replaced_, &replaced_size_);
    head_.futex_offset = static_cast<long>(reinterpret_cast<std::uintptr_t>(&lifeline) -
                                           reinterpret_cast<std::uintptr_t>(&entry_));
    lifeline = static_cast<std::uint32_t>(::gettid());
    ::syscall(SYS_set_robust_list, &head_, sizeof head_);
  }
  ~Lifeline() {
    lifeline_ = FUTEX_OWNER_DIED;
    ::syscall(SYS_set_robust_list, replaced_, sizeof head_);
  }
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;

 private:
  std::atomic<std::uint32_t>& lifeline_;
  robust_list_head head_{.list = {&entry_}};
  robust_list entry_{&head_.list};
  robust_list_head* replaced_ = nullptr;
  std::size_t replaced_size_ = 0;
};

/// From Linux 6.12, a thread with a short time slice preempts a spinning one as soon as it wakes.
void ask_for_short_turns() noexcept {
  struct {  // `sched_attr`, which glibc does not declare.
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::uint32_t nice, priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.runtime = std::chrono::nanoseconds(100us).count();
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Service::Service(Heap& heap) : heap_(heap), directory_(heap.directory()) {
  // Starting at random makes it unlikely that a stale endpoint names a new process.
  const std::uint32_t start = std::random_device{}();
  for (std::uint32_t tried = 0; !listener_; ++tried) {
    if (tried == max_node_id) refuse(EUSERS, "{} processes use the device already", max_node_id);
    node_id_ = 1 + (start % max_node_id + tried) % max_node_id;
    listener_ = listen_as_node(node_id_);
  }
  directory_.service_doorbell = doorbell_.number();
  directory_.has_heavy_fence = has_heavy_fence;
  spare_ = UniqueFd(checked(open_spare(), "fcntl"));
  try {
    thread_ = os::start_background_thread("verbena-shm", [this] { run(); });
  } catch (const std::system_error&) {
    refuse(ENOMEM, "no thread can be started, for want of address space or for `ulimit -u`");
  }
}

Service::~Service() {
  stopping_ = true;
  doorbell_.ring_self();
  thread_.join();
}

std::uint32_t Service::reserve_index() {
  const std::lock_guard lock(mutex_);
  for (std::uint32_t tried = 0; tried < indices_per_node; ++tried) {
    last_reserved_ = (last_reserved_ + 1) % indices_per_node;
    if (!std::exchange(reserved_[last_reserved_], true)) return last_reserved_;
  }
  refuse(ENOMEM, "the process has {} queue pairs, which is the limit", indices_per_node - 1);
}

void Service::enlist(std::uint32_t index, Client& client) {
  const std::lock_guard lock(mutex_);
  clients_[index] = &client;
}

void Service::dismiss(std::uint32_t index) {
  const std::lock_guard lock(mutex_);
  clients_[index] = nullptr;
}

void Service::release_index(std::uint32_t index) {
  const std::lock_guard lock(mutex_);
  reserved_[index] = false;
}

void Service::watch(std::uint32_t index) noexcept {
  newly_watched_[index / 64] |= 1ULL << index % 64;
  if (directory_.service_asleep) doorbell_.ring_self();
}

void Service::abandon() noexcept {
  listener_ = {};
  spare_ = {};
  doorbell_.close();
}

void Service::run() noexcept {
  ask_for_short_turns();
  const Lifeline lifeline(directory_.lifeline);
  while (!stopping_) {
    if (answer_calls()) linger();
    sleep_until(tend_watched());
  }
}

bool Service::answer_calls() noexcept {
  bool served = false;
  for (std::uint32_t word = 0; word < directory_.service_calls.size(); ++word) {
    auto& calls = directory_.service_calls[word];
    if (calls.load(std::memory_order_relaxed) == 0) continue;
    const std::lock_guard lock(mutex_);
    for_each_bit(word, calls.exchange(0), [&](std::uint32_t index) {
      if (Client* client = clients_[index]) served |= client->serve();
    });
  }
  return served;
}

// Waking costs a peer tens of microseconds, so it pays to stay up for its next request, unless that
// request waits for a thread of this process which needs the core. Only trying tells which it is.
void Service::linger() noexcept {
  if (calls_before_lingering_ > 0) {
    --calls_before_lingering_;
    return;
  }
  const auto started = Clock::now();
  auto last_served = started;
  for (auto now = started; now - last_served < 30us && now - started < 1ms; now = Clock::now()) {
    if (answer_calls()) last_served = Clock::now();
  }
  if (last_served == started) calls_before_lingering_ = 32;
}

Clock::time_point Service::tend_watched() noexcept {
  const auto now = Clock::now();
  auto next = Clock::time_point::max();
  const std::lock_guard lock(mutex_);
  for (std::uint32_t word = 0; word < watched_.size(); ++word) {
    if (newly_watched_[word] != 0) watched_[word] |= newly_watched_[word].exchange(0);
    for_each_bit(word, watched_[word], [&](std::uint32_t index) {
      Client* client = clients_[index];
      const auto due = client != nullptr ? client->tend(now) : Clock::time_point::max();
      if (due == Clock::time_point::max()) watched_[word] &= ~(1ULL << index % 64);
      next = std::min(next, due);
    });
  }
  return next;
}

void Service::sleep_until(Clock::time_point due) noexcept {
  directory_.service_asleep = true;  // Whoever adds work does so first and reads this after.
  const auto now = Clock::now();
  const bool deaf = now < deaf_until_;
  if (deaf) due = std::min(due, deaf_until_);
  if (any_in(directory_.service_calls) || any_in(newly_watched_)) due = now;

  const std::chrono::nanoseconds left = std::max(due, now) - now;
  const timespec timeout{.tv_sec = left / 1s, .tv_nsec = (left % 1s).count()};
  std::array<pollfd, 2> sockets{{{.fd = doorbell_.fd(), .events = POLLIN},
                                 {.fd = deaf ? -1 : listener_.get(), .events = POLLIN}}};
  ::ppoll(sockets.data(), sockets.size(), due == Clock::time_point::max() ? nullptr : &timeout,
          nullptr);
  directory_.service_asleep = false;

  if (sockets[0].revents != 0) doorbell_.silence();
  if (sockets[1].revents != 0) hand_out_heap();
}

int Service::open_spare() const noexcept { return ::fcntl(doorbell_.fd(), F_DUPFD_CLOEXEC, 0); }

void Service::hand_out_heap() noexcept {
  const auto served_all = [this] { return hand_out(listener_.get(), heap_.view()->fd()); };
  if (served_all() && spare_) return;
  const std::lock_guard lock(spare_mutex_);
  spare_ = {};
  if (!served_all()) deaf_until_ = Clock::now() + 20ms;
  spare_ = UniqueFd(open_spare());
}

}  // namespace verbena::shm
