#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <thread>
#include <utility>

namespace verbena::os {

/// Starts a thread that never runs the program's signal handlers, and returns once it is running.
/// A thread that is still starting may hold locks, of a sanitizer's runtime for one, that a child
/// forked at that moment would never get.
template <class Function>
std::thread start_background_thread(const char* name, Function function) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS}) ::sigdelset(&all, fault);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = [](const sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> at_return(&before);

  const auto running = std::make_shared<std::atomic<bool>>(false);
  std::thread thread([name, running, function = std::move(function)]() mutable {
    ::pthread_setname_np(::pthread_self(), name);
    *running = true;
    running->notify_one();
    function();
  });
  running->wait(false);
  return thread;
}

}  // namespace verbena::os
