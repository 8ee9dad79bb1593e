#include "shm/queues/completion_channel.hpp"

#include <algorithm>

#include "shm/queues/completion_queue.hpp"

namespace verbena::shm {
namespace {

bool has_event(const CompletionQueue* queue) noexcept {
  return queue->bell().state >= Bell::one_event;
}

}  // namespace

CompletionChannel::CompletionChannel(ibv_context* native)
    : ibv_comp_channel{.context = native}, Resource(native) {
  fd = doorbell_.fd();
}

void CompletionChannel::add(CompletionQueue& queue) {
  const std::lock_guard lock(mutex_);
  queue.bell().doorbell = doorbell_.number();
  queues_.push_back(&queue);
  ++refcnt;
}

void CompletionChannel::remove(CompletionQueue& queue) {
  const std::lock_guard lock(mutex_);
  std::erase(queues_, &queue);
  --refcnt;
  if (queue.bell().state.exchange(0) >= Bell::one_event) ring_only_for_the_rest();
}

// There may be fewer rings than events, as a socket queues only a few, or more, as a sender covers
// for another that seems to have died.
void CompletionChannel::ring_only_for_the_rest() const noexcept {
  doorbell_.silence();
  if (std::ranges::any_of(queues_, has_event)) doorbell_.ring_self();
}

CompletionQueue* CompletionChannel::take_event() {
  while (doorbell_.wait()) {
    const std::lock_guard lock(mutex_);
    const auto fired = std::ranges::find_if(queues_, has_event);
    if (fired == queues_.end()) continue;
    CompletionQueue* queue = *fired;
    queue->bell().state -= Bell::one_event;
    owner().acknowledgements.expect(queue->native());
    std::rotate(fired, fired + 1, queues_.end());  // A busy queue must not starve the others.
    ring_only_for_the_rest();
    return queue;
  }
  return nullptr;
}

}  // namespace verbena::shm
