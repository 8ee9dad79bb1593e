#pragma once

#include <rdma/rdma_cma.h>

#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "preload/cm/connection.hpp"
#include "preload/cm/events.hpp"
#include "preload/cm/hub.hpp"
#include "preload/cm/registry.hpp"
#include "preload/cm/twin.hpp"

namespace verbena::preload {

/// The `rdma_cm_id` that a program holds. Its addresses decide who serves it: the embedded device
/// through `local`, the real library through `twin`, or both while it is bound to a wildcard.
/// Needs the hub's lock.
///
/// id.cpp has that choice and the events, id_queues.cpp the verbs objects that an id makes.
class Id : public Registered<Id, rdma_cm_id> {
 public:
  /// Without a channel it is synchronous.
  Id(Hub& owner, EventChannel* events, void* tag, rdma_port_space space);
  /// Events that the program has not taken go with it.
  ~Id();

  void bind(sockaddr* address);
  void resolve_address(sockaddr* source, sockaddr* destination, int timeout_ms);
  void listen(int backlog);
  void set_option(int level, int name, void* value, std::size_t bytes);
  template <class Value>
  [[nodiscard]] std::optional<Value> option(int name) const {
    const auto stored = options_.find(name);
    if (stored == options_.end()) return std::nullopt;
    Value value;
    std::memcpy(&value, stored->second.data(), sizeof value);
    return value;
  }

  void create_queue_pair(ibv_qp_init_attr_ex* attributes);
  void create_shared_queue(ibv_srq_init_attr_ex* attributes);
  /// These two go without the lock, since destruction waits for the program's other threads.
  void destroy_queue_pair();
  void destroy_shared_queue();

  void post(const rdma_cm_event& model);
  void migrate(EventChannel* events);
  [[nodiscard]] bool synchronous() const noexcept { return synchronous_; }
  [[nodiscard]] bool has_events() const noexcept { return !events_->empty(); }
  /// Readies an event about this id for the program, which then owes its acknowledgement.
  void hand_over(Event& taken);
  void acknowledge() noexcept;
  /// Waits until the program owes none.
  void await_acknowledgements(Hub::Lock& lock) const;

  /// A new id for a connection request. It belongs to this one until the program takes the event.
  Id& add_caller();
  [[nodiscard]] Id* listener() const noexcept { return listener_; }
  /// May destroy a caller that the program has not heard of.
  void take_arrivals();

  Hub& hub;
  std::optional<Connection> local;
  std::optional<Twin> twin;
  /// What `rdma_get_request` makes each caller's queue pair from.
  std::optional<ibv_qp_init_attr> queue_pair_model;

 private:
  explicit Id(Id& listening);
  [[nodiscard]] bool is_for_embedded_device(const sockaddr* address) const;
  Twin* make_twin();
  [[noreturn]] void refuse_address(int error, const sockaddr* address) const;
  [[nodiscard]] EventChannel& inbox() const noexcept {
    return *(listener_ != nullptr ? listener_->events_ : events_);
  }
  void create_completion_queue(ibv_comp_channel*& events, ibv_cq*& queue, std::uint32_t entries);
  void destroy_completion_queues() noexcept;

  std::shared_ptr<EventChannel> events_;  ///< Null while `listener_` is not.
  bool synchronous_ = false;
  unsigned unacknowledged_ = 0;
  Id* listener_ = nullptr;
  std::set<Id*> callers_;
  std::map<int, std::vector<std::byte>> options_;
};

/// The kind of queue pair that a port space implies.
constexpr ibv_qp_type usual_type_for(int space) noexcept {
  return space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
}

}  // namespace verbena::preload
