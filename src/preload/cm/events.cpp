#include "preload/cm/events.hpp"

#include <sys/socket.h>

#include <cstring>

#include "preload/cm/id.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {

Event::Event(Id& subject, const rdma_cm_event& model) {
  static_cast<rdma_cm_event&>(*this) = model;
  id = &subject;
  listen_id = model.event == RDMA_CM_EVENT_CONNECT_REQUEST ? subject.listener() : nullptr;
  // Both kinds of parameters start with these two. A multicast event has a pointer of no length.
  if (param.conn.private_data_len != 0) {
    std::memcpy(private_data_.data(), param.conn.private_data, param.conn.private_data_len);
    param.conn.private_data = private_data_.data();
  }
}

Id& Event::subject() const noexcept { return *static_cast<Id*>(id); }

Id& Event::debtor() const noexcept {
  return *static_cast<Id*>(listen_id != nullptr ? listen_id : id);
}

EventChannel::EventChannel(Hub& owner) : hub(owner) {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  readable_end_ = os::UniqueFd(fd = ends[0]);
  writable_end_ = os::UniqueFd(ends[1]);
}

// One datagram waits while there are events. Each event sends a new one, for edge-triggered polls.
void EventChannel::push(std::unique_ptr<Event> event) {
  events_.push_back(std::move(event));
  ::send(writable_end_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (events_.size() > 1) lower();
}

void EventChannel::lower() const noexcept {
  char byte = 0;
  ::recv(fd, &byte, 1, MSG_DONTWAIT);
}

std::unique_ptr<Event> EventChannel::pop() noexcept {
  if (events_.empty()) return nullptr;
  auto event = std::move(events_.front());
  events_.pop_front();
  if (events_.empty()) lower();
  return event;
}

EventChannel::Events EventChannel::extract(const Id& id) noexcept {
  Events extracted;
  for (auto next = events_.begin(); next != events_.end();) {
    const auto event = next++;
    const Id& subject = (*event)->subject();
    if (&subject == &id || subject.listener() == &id) {
      extracted.splice(extracted.end(), events_, event);
    }
  }
  if (!extracted.empty() && events_.empty()) lower();
  return extracted;
}

bool EventChannel::wait() const {
  char byte = 0;
  return ::recv(fd, &byte, 1, MSG_PEEK) >= 0;
}

}  // namespace verbena::preload
