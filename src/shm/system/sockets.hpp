#pragma once

#include <cstdint>

#include "os/unique_fd.hpp"

/// The device's Unix sockets. All have abstract names, so nothing outlives a process.
namespace verbena::shm {

using os::UniqueFd;

/// A descriptor that any process can make readable, knowing only its number. Whoever rings needs
/// no descriptor for it, so the number of descriptors does not grow with the number of sleepers.
///
/// A ring is a hint: it may come from anybody, and is dropped while enough others are unread.
class Doorbell {
 public:
  Doorbell();

  [[nodiscard]] int fd() const noexcept { return socket_.get(); }
  [[nodiscard]] std::uint64_t number() const noexcept { return number_; }

  void ring(std::uint64_t number) const noexcept;
  void ring_self() const noexcept { ring(number_); }

  /// Takes one ring, blocking or failing with `errno` as a read of the descriptor would.
  /// It is a cancellation point, so no caller may be `noexcept`.
  [[nodiscard]] bool wait() const;
  /// Takes every ring, without blocking.
  void silence() const noexcept;

  void close() noexcept { socket_ = {}; }

 private:
  UniqueFd socket_;
  std::uint64_t number_;
};

/// Takes the name of node `id` and listens on it. Empty if another process has the name.
UniqueFd listen_as_node(std::uint32_t id);

/// Gives `file` to each waiting caller that is this user. False if descriptors have run out.
bool hand_out(int listener, int file) noexcept;

/// A descriptor, or the `errno` that says why there is none: `EAGAIN` if there may be one later.
struct Obtained {
  UniqueFd fd;
  int error = 0;
};

/// Connects to node `id` without blocking. `ECONNREFUSED` means that this user has no such node.
Obtained call_node(std::uint32_t id) noexcept;

/// Takes the file that the called node hands out, without blocking.
Obtained collect_file(int call) noexcept;

}  // namespace verbena::shm
