#include "shm/objects/async_events.hpp"

#include <algorithm>

#include "abi/async_event.hpp"

namespace verbena::shm {

void Acknowledgements::expect(const void* object) {
  const std::lock_guard lock(mutex_);
  ++owed_[object];
}

void Acknowledgements::give(const void* object, unsigned count) {
  const std::lock_guard lock(mutex_);
  if (const auto owed = owed_.find(object); owed != owed_.end()) {
    owed->second -= std::min(owed->second, count);
  }
  given_.notify_all();
}

void Acknowledgements::await(const void* object) {
  std::unique_lock lock(mutex_);
  given_.wait(lock, [&] { return owed_[object] == 0; });
  owed_.erase(object);
}

void AsyncEvents::raise(ibv_async_event event) {
  const std::lock_guard lock(mutex_);
  events_.push_back(event);
  if (events_.size() == 1) doorbell_.ring_self();
}

bool AsyncEvents::take(ibv_async_event& event) {
  while (doorbell_.wait()) {
    const std::lock_guard lock(mutex_);
    if (events_.empty()) continue;
    event = events_.front();
    events_.pop_front();
    if (const void* subject = abi::subject_of(event)) acknowledgements_.expect(subject);
    if (!events_.empty()) doorbell_.ring_self();
    return true;
  }
  return false;
}

void AsyncEvents::forget(const void* object) {
  {
    const std::lock_guard lock(mutex_);
    const auto dropped =
        std::erase_if(events_, [&](const auto& event) { return abi::subject_of(event) == object; });
    if (dropped != 0 && events_.empty()) doorbell_.silence();
  }
  acknowledgements_.await(object);
}

}  // namespace verbena::shm
