#pragma once

#include <infiniband/verbs.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "shm/system/sockets.hpp"

namespace verbena::shm {

/// Counts the events that a program has taken and not acknowledged. Destroying an object waits
/// for its own, as it does on any device. Thread-safe.
class Acknowledgements {
 public:
  void expect(const void* object);
  void give(const void* object, unsigned count);
  void await(const void* object);

 private:
  std::mutex mutex_;
  std::condition_variable given_;
  std::map<const void*, unsigned> owed_;
};

/// A context's asynchronous events. Thread-safe.
class AsyncEvents {
 public:
  explicit AsyncEvents(Acknowledgements& acknowledgements) : acknowledgements_(acknowledgements) {}

  [[nodiscard]] int fd() const noexcept { return doorbell_.fd(); }

  void raise(ibv_async_event event);
  /// Blocks, or fails with `errno`, as a read of the descriptor would.
  bool take(ibv_async_event& event);
  /// Drops the object's unread events and waits until all its others are acknowledged.
  void forget(const void* object);

 private:
  Acknowledgements& acknowledgements_;
  Doorbell doorbell_;  ///< Rings exactly while there are events.
  std::mutex mutex_;
  std::deque<ibv_async_event> events_;
};

}  // namespace verbena::shm
