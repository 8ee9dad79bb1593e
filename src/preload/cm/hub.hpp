#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "os/unique_fd.hpp"

namespace verbena::preload {

class EventChannel;
class Id;

/// What the connection manager has once in a process: the lock over all its objects, the devices'
/// contexts, and the thread that turns what arrives into events, as the kernel does for librdmacm.
/// A forked child starts with a new one. All but `current` and `Lock` need the lock.
class Hub {
 public:
  static Hub& current();

  /// Holds the lock, and holds off the thread's cancellation.
  class Lock {
   public:
    explicit Lock(Hub& hub);
    ~Lock();

    /// Lets go of the lock until acknowledgements have made `done` true.
    template <class Done>
    void await(Done done) {
      hub_.acknowledged.wait(lock_, done);
    }

   private:
    Hub& hub_;
    std::unique_lock<std::mutex> lock_;
    int cancel_state_ = 0;
  };

  /// An embedded device as librdmacm offers one: open for good, with a default domain.
  struct Device {
    ibv_context* context;
    ibv_pd* pd;
  };
  Device open(ibv_device* device);

  /// The real library's channel for all this process's ids. Null if there is no real device.
  rdma_event_channel* real_channel();

  /// Has `id` told of what arrives on `fd`.
  void watch(int fd, Id* id);
  void unwatch(int fd) noexcept;

  std::condition_variable acknowledged;
  /// Programs such as rping destroy a channel while another thread is on its way to wait there.
  /// Keeping the last one lets that thread sleep on, as it would if it had been a moment sooner.
  std::shared_ptr<EventChannel> last_destroyed_channel;

 private:
  explicit Hub(const Hub* inherited) noexcept : inherited_(inherited) {}
  [[noreturn]] void serve();

  [[maybe_unused]] const Hub* inherited_;  ///< Only so that leak checkers find it.
  std::mutex mutex_;
  os::UniqueFd epoll_;
  std::map<ibv_device*, Device> devices_;
  rdma_event_channel* real_channel_ = nullptr;
};

}  // namespace verbena::preload
