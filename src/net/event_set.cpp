#include "net/event_set.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>

#include "net/socket.hpp"

namespace verbena::net {
namespace {

timespec to_timespec(std::chrono::nanoseconds span) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(span);
  return {.tv_sec = seconds.count(), .tv_nsec = (span - seconds).count()};
}

os::UniqueFd owned(int descriptor) {
  if (descriptor < 0) throw socket_error(errno, "create an event descriptor");
  return os::UniqueFd(descriptor);
}

}  // namespace

bool wait_for(std::span<pollfd> sources, Deadline deadline) {
  const timespec timeout = to_timespec(deadline.remaining());
  return ::ppoll(sources.data(), sources.size(), deadline.is_never() ? nullptr : &timeout,
                 nullptr) != 0;
}

EventSet::EventSet()
    : epoll_(owned(::epoll_create1(EPOLL_CLOEXEC))),
      timer_(owned(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC))) {
  watch(timer_.get(), alarm);
}

void EventSet::watch(int descriptor, std::uint64_t tag, bool writable) {
  epoll_event event{.events = writable ? EPOLLIN | EPOLLOUT : EPOLLIN, .data = {.u64 = tag}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0) return;
  if (errno == EEXIST && ::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event) == 0) return;
  throw socket_error(errno, "watch a descriptor");
}

void EventSet::forget(int descriptor) noexcept {
  if (creator_.is_this_process()) ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

void EventSet::set_alarm(Deadline when) noexcept {
  if (std::exchange(alarm_, when) == when) return;
  itimerspec setting{};  // All zero disarms the timer, so a time that is long past becomes 1 ns.
  if (!when.is_never()) {
    setting.it_value =
        to_timespec(std::max(when.when().time_since_epoch(), Deadline::Clock::duration(1)));
  }
  ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

std::span<const std::uint64_t> EventSet::ready() noexcept {
  std::array<epoll_event, batch> events;
  const auto count =
      static_cast<std::size_t>(std::max(::epoll_wait(epoll_.get(), events.data(), batch, 0), 0));
  for (std::size_t i = 0; i < count; ++i) ready_[i] = events[i].data.u64;
  return {ready_.data(), count};
}

}  // namespace verbena::net
