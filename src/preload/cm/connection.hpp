#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <chrono>
#include <cstdint>

#include "preload/cm/port.hpp"

namespace verbena::preload {

class Id;

/// An id's life on the embedded device, from the binding of its port on. It behaves as InfiniBand's
/// connection manager does. Needs the hub's lock.
///
/// connection.cpp has the states and messages, connection_queue_pair.cpp their effect on verbs.
class Connection {
 public:
  enum class State : std::uint8_t {
    bound,
    listening,
    // The active side.
    address_resolved,
    route_resolved,
    seeking_listener,
    connecting,
    answered,
    // The passive side.
    awaiting_request,
    requested,
    accepted,
    // Both.
    established,
    disconnected,
    failed
  };

  /// `state` is `bound` or `awaiting_request`.
  Connection(Id& id, Port port, State state);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] const IpAddress& address() const noexcept { return port_.address(); }

  void listen();
  void resolve_address(const IpAddress& destination);
  void resolve_route(int timeout_ms);
  void connect(const rdma_conn_param* wanted);
  void establish();
  void accept(const rdma_conn_param* wanted);
  void reject(const void* data, std::uint8_t bytes);
  void reject_options(const void* data, std::uint8_t bytes);
  void notify(ibv_event_type event);
  void disconnect();
  /// As `rdma_init_qp_attr`.
  void describe_transition(ibv_qp_attr* attributes, int* mask);
  void move_queue_pair(ibv_qp& queue_pair, ibv_qp_state state);

  void take_arrivals();
  /// Does what librdmacm does as it hands an event to the program, which may change the event.
  void act_on(rdma_cm_event& event) noexcept;

 private:
  /// InfiniBand's reasons, which a rejection's event has as its status.
  enum Rejection : std::uint8_t { nobody_listens = 8, by_consumer = 28, option_unsupported = 35 };

  void require(State state, const char* otherwise) const;
  bool deliver_request();
  void seek_listener();
  void stop_retrying() noexcept;
  void hang_up(State state) noexcept;
  void turn_down(Rejection reason, const void* data, std::uint8_t bytes);
  void take(const Message& message);
  void take_end();
  void report(rdma_cm_event_type type, const Message& message);

  void attach_device();
  void find_path();
  void learn_peer(const Message& message);
  void settle_terms(Message::Kind kind, const rdma_conn_param* wanted);
  void ready_queue_pair();
  void stop_queue_pair() const noexcept;

  Id& id_;
  Port port_;
  State state_;
  std::uint8_t gid_index_ = 0;
  Message own_;
  Message peer_;
  ibv_sa_path_rec path_{};
  os::UniqueFd retry_timer_;
  std::chrono::steady_clock::time_point retry_until_;
};

}  // namespace verbena::preload
