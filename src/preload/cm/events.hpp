#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <cstddef>
#include <list>
#include <memory>

#include "os/unique_fd.hpp"
#include "preload/cm/registry.hpp"

namespace verbena::preload {

class Hub;
class Id;

class Event : public Registered<Event, rdma_cm_event> {
 public:
  /// Copies `model` and its private data, but concerns `subject`.
  Event(Id& subject, const rdma_cm_event& model);

  [[nodiscard]] Id& subject() const noexcept;
  /// The id whose destruction waits for this event's acknowledgement.
  [[nodiscard]] Id& debtor() const noexcept;

 private:
  std::array<std::byte, 255> private_data_{};
};

/// A queue of events, whose descriptor is readable exactly while it has some.
/// All but `wait` need the hub's lock.
class EventChannel : public Registered<EventChannel, rdma_event_channel>,
                     public std::enable_shared_from_this<EventChannel> {
 public:
  using Events = std::list<std::unique_ptr<Event>>;

  explicit EventChannel(Hub& owner);

  void push(std::unique_ptr<Event> event);
  /// Null if there is none.
  std::unique_ptr<Event> pop() noexcept;
  /// Takes out the events about `id`, and about the callers that it has not reported yet.
  Events extract(const Id& id) noexcept;
  [[nodiscard]] bool empty() const noexcept { return events_.empty(); }

  /// Blocks until there may be an event, or fails with `errno`, as a read of the descriptor would.
  /// It is a cancellation point.
  [[nodiscard]] bool wait() const;

  Hub& hub;
  /// The program's own reference, until it destroys the channel.
  std::shared_ptr<EventChannel> held_by_program;

 private:
  void lower() const noexcept;

  os::UniqueFd readable_end_;
  os::UniqueFd writable_end_;
  Events events_;
};

}  // namespace verbena::preload
