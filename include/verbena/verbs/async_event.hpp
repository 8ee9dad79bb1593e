#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include <verbena/deadline.hpp>
#include <verbena/verbs/context.hpp>

namespace verbena {

// An event's object may be gone by the time it is read. Compare its pointer with a handle's
// `native()`, and never follow it.

struct PortEvent {
  enum class Kind {
    active = IBV_EVENT_PORT_ACTIVE,
    down = IBV_EVENT_PORT_ERR,
    lid_changed = IBV_EVENT_LID_CHANGE,
    pkey_changed = IBV_EVENT_PKEY_CHANGE,
    gid_changed = IBV_EVENT_GID_CHANGE,
    subnet_manager_changed = IBV_EVENT_SM_CHANGE,
    reregister = IBV_EVENT_CLIENT_REREGISTER,
  };
  Kind kind;
  std::uint8_t port;
};

/// A completion queue broke, as by an overrun.
struct CqEvent {
  const ibv_cq* cq;
};

struct QpEvent {
  enum class Kind {
    fatal = IBV_EVENT_QP_FATAL,
    /// The peer sent an invalid request.
    invalid_request = IBV_EVENT_QP_REQ_ERR,
    /// The peer reached for memory that it may not.
    access_violation = IBV_EVENT_QP_ACCESS_ERR,
    established = IBV_EVENT_COMM_EST,
    send_queue_drained = IBV_EVENT_SQ_DRAINED,
    path_migrated = IBV_EVENT_PATH_MIG,
    path_migration_failed = IBV_EVENT_PATH_MIG_ERR,
    /// A failed queue pair will take no more from its shared receive queue.
    last_receive_done = IBV_EVENT_QP_LAST_WQE_REACHED,
  };
  Kind kind;
  std::uint32_t qp_number;
  const ibv_qp* qp;
};

struct SrqEvent {
  enum class Kind {
    error = IBV_EVENT_SRQ_ERR,
    limit_reached = IBV_EVENT_SRQ_LIMIT_REACHED,
  };
  Kind kind;
  const ibv_srq* srq;
};

/// The device failed. Everything made from it must be destroyed.
struct DeviceFatalEvent {};

/// A kind that this release has no type for.
struct OtherEvent {
  ibv_event_type native;
};

using AsyncEvent =
    std::variant<PortEvent, CqEvent, QpEvent, SrqEvent, DeviceFatalEvent, OtherEvent>;

/// For logs: "port 1: port active".
std::string to_string(const AsyncEvent& event);

/// What a device reports outside its completion queues. A context has one stream of events, so
/// each goes to one reader. It is acknowledged as it is taken, and cannot hold up a destructor.
///
/// Thread safety: any call from any thread.
class AsyncEvents {
 public:
  explicit AsyncEvents(const Context& context);

  /// Non-blocking, and readable while an event waits: for poll(2) or epoll(7).
  int descriptor() const noexcept { return context_.native()->async_fd; }

  std::optional<AsyncEvent> try_wait() const;
  /// Empty at the deadline.
  std::optional<AsyncEvent> wait(Deadline deadline = {}) const;

 private:
  Context context_;
};

}  // namespace verbena
