#pragma once

#include <infiniband/verbs.h>

namespace verbena::abi {

/// The queue that an event concerns, for the kinds of event that the embedded device reports.
/// Null for those about a port or the device.
inline const void* subject_of(const ibv_async_event& event) noexcept {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return event.element.cq;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return event.element.srq;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return event.element.qp;
    default:
      return nullptr;
  }
}

/// The context of an event's subject, with which each kind of queue starts. Null if it has none.
inline ibv_context* context_of(const ibv_async_event& event) noexcept {
  const void* subject = subject_of(event);
  return subject != nullptr ? *static_cast<ibv_context* const*>(subject) : nullptr;
}

}  // namespace verbena::abi
