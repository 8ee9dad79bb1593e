#pragma once

#include <sys/types.h>

#include <functional>
#include <span>
#include <utility>

#include <verbena/verbs/serialize.hpp>

#include "os/unique_fd.hpp"

namespace verbena::test {

/// One end of a socket between a test and its child. A receive throws if the other end has gone,
/// or says nothing for longer than `patience`.
class SideChannel {
 public:
  SideChannel() = default;
  explicit SideChannel(os::UniqueFd socket) : socket_(std::move(socket)) {}

  template <Serializable T>
  void send(const T& value) {
    send_frame(serialize(value));
  }
  template <Serializable T>
  T receive() {
    return deserialize<T>(receive_frame());
  }
  /// Gives a value, and takes the other side's.
  template <Serializable T>
  T exchange(const T& value) {
    send(value);
    return receive<T>();
  }
  /// Returns once both sides have called it.
  void meet() { exchange(true); }

 private:
  void send_frame(const Bytes& frame);
  Bytes receive_frame();
  void receive_all(std::span<std::byte> into);

  os::UniqueFd socket_;
};

/// Runs `body` in a forked process, and is this side's channel to it. The child must open a
/// context of its own. A failed assertion, an exception or a crash there fails the test.
class ChildProcess : public SideChannel {
 public:
  explicit ChildProcess(const std::function<void(SideChannel&)>& body);
  ChildProcess(ChildProcess&& other) noexcept;
  /// Joins; but kills a child that is stopped, or whose test has failed or is throwing.
  ~ChildProcess();

  pid_t pid() const noexcept { return pid_; }

  /// Waits for the child to finish, for up to three times `patience`.
  void join();
  /// SIGKILL. Returns once the child is gone.
  void kill();
  /// SIGSTOP. Returns once the child has stopped.
  void stop();
  void resume();

 private:
  pid_t pid_ = -1;
  bool stopped_ = false;
};

}  // namespace verbena::test
