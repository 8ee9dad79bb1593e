#pragma once

#include <poll.h>

#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include <verbena/deadline.hpp>

#include "os/creator.hpp"
#include "os/unique_fd.hpp"

namespace verbena::net {

/// Sleeps until a source is ready or a signal comes. Returns false if the deadline came first.
bool wait_for(std::span<pollfd> sources, Deadline deadline);

inline bool wait_for(int descriptor, Deadline deadline, short events = POLLIN) {
  pollfd source{.fd = descriptor, .events = events};
  return wait_for({&source, 1}, deadline);
}

/// Many descriptors and one alarm behind one descriptor, which is readable while any is ready.
class EventSet {
 public:
  /// The tag under which the alarm is reported.
  static constexpr std::uint64_t alarm = std::numeric_limits<std::uint64_t>::max();

  EventSet();

  int descriptor() const noexcept { return epoll_.get(); }

  /// Watches for input, and for room to write too if asked. A second call replaces the first.
  void watch(int descriptor, std::uint64_t tag, bool writable = false);
  /// Call it before closing the descriptor: a forked child's copy would keep it in the set.
  /// In such a child it does nothing, since the set is the parent's too.
  void forget(int descriptor) noexcept;

  /// The alarm is ready from `when` until it is set again.
  void set_alarm(Deadline when) noexcept;

  /// The tags of some that are ready now, valid until the next call.
  std::span<const std::uint64_t> ready() noexcept;

 private:
  static constexpr std::size_t batch = 64;

  os::UniqueFd epoll_;
  os::UniqueFd timer_;
  os::Creator creator_;
  Deadline alarm_;
  std::array<std::uint64_t, batch> ready_{};
};

}  // namespace verbena::net
