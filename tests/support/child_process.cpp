#include "support/child_process.hpp"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "support/device.hpp"
#include "verbs/descriptor.hpp"

namespace verbena::test {
namespace {

int failures_so_far() {
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  int failures = 0;
  for (int i = 0; test != nullptr && i < test->result()->total_part_count(); ++i) {
    failures += test->result()->GetTestPartResult(i).failed() ? 1 : 0;
  }
  return failures;
}

[[noreturn]] void run_child(const std::function<void(SideChannel&)>& body, SideChannel parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int inherited = failures_so_far();
  try {
    body(parent);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "the child threw: " << error.what();
  }
  std::fflush(nullptr);
  _exit(failures_so_far() > inherited ? 1 : 0);
}

}  // namespace

void SideChannel::send_frame(const Bytes& frame) {
  const Bytes framed = serialize(frame);
  for (std::span rest(framed); !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw std::runtime_error("the other process has gone");
    if (sent > 0) rest = rest.subspan(static_cast<std::size_t>(sent));
  }
}

Bytes SideChannel::receive_frame() {
  std::array<std::byte, sizeof(std::uint64_t)> length{};
  receive_all(length);
  Bytes frame(deserialize<std::uint64_t>(length));
  receive_all(frame);
  return frame;
}

void SideChannel::receive_all(std::span<std::byte> into) {
  while (!into.empty()) {
    if (!detail::wait_readable(socket_.get(), patience)) {
      throw std::runtime_error("the other process is silent");
    }
    const ssize_t received = recv(socket_.get(), into.data(), into.size(), 0);
    if (received <= 0) throw std::runtime_error("the other process has gone");
    into = into.subspan(static_cast<std::size_t>(received));
  }
}

ChildProcess::ChildProcess(const std::function<void(SideChannel&)>& body) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno_code(errno), "socketpair");
  }
  os::UniqueFd ours(ends[0]);
  os::UniqueFd theirs(ends[1]);
  std::fflush(nullptr);
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno_code(errno), "fork");
  if (pid_ == 0) {
    ours = {};
    run_child(body, SideChannel(std::move(theirs)));
  }
  SideChannel::operator=(SideChannel(std::move(ours)));
}

ChildProcess::ChildProcess(ChildProcess&& other) noexcept
    : SideChannel(static_cast<SideChannel&&>(other)),
      pid_(std::exchange(other.pid_, -1)),
      stopped_(other.stopped_) {}

ChildProcess::~ChildProcess() {
  if (stopped_ || std::uncaught_exceptions() > 0 || ::testing::Test::HasFailure()) kill();
  join();
}

void ChildProcess::join() {
  if (pid_ < 0) return;
  int status = 0;
  for (const Deadline deadline = 3 * patience; waitpid(pid_, &status, WNOHANG) == 0;) {
    if (deadline.expired()) {
      ADD_FAILURE() << "the child did not finish";
      kill();
      return;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  pid_ = -1;
  if (WIFSIGNALED(status)) {
    ADD_FAILURE() << "the child died of signal " << WTERMSIG(status);
  } else if (WEXITSTATUS(status) != 0) {
    ADD_FAILURE() << "the child failed; its messages are above";
  }
}

void ChildProcess::kill() {
  if (pid_ < 0) return;
  ::kill(pid_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  if (WIFEXITED(status) && WEXITSTATUS(status) != 0) ADD_FAILURE() << "the child had failed";
}

void ChildProcess::stop() {
  ASSERT_GT(pid_, 0);
  ::kill(pid_, SIGSTOP);
  siginfo_t change{};
  waitid(P_PID, static_cast<id_t>(pid_), &change, WSTOPPED | WEXITED | WNOWAIT);
  stopped_ = true;
}

void ChildProcess::resume() {
  ASSERT_GT(pid_, 0);
  ::kill(pid_, SIGCONT);
  stopped_ = false;
}

}  // namespace verbena::test
