#pragma once

#include <infiniband/verbs.h>

#include <mutex>
#include <vector>

#include "shm/objects/context.hpp"
#include "shm/system/sockets.hpp"

namespace verbena::shm {

class CompletionQueue;

/// One descriptor for the events of many CQs. The events are counted in each CQ's `Bell`, and
/// whoever makes one, in any process, rings the doorbell. Thread-safe.
class CompletionChannel : public ibv_comp_channel, public Resource {
 public:
  explicit CompletionChannel(ibv_context* native);

  void add(CompletionQueue& queue);
  /// Drops the queue's unread events.
  void remove(CompletionQueue& queue);

  /// Blocks, or returns null with `errno`, as a read of the descriptor would.
  CompletionQueue* take_event();

 private:
  void ring_only_for_the_rest() const noexcept;

  Doorbell doorbell_;
  std::mutex mutex_;
  std::vector<CompletionQueue*> queues_;
};

}  // namespace verbena::shm
