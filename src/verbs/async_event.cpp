#include <format>

#include <verbena/verbs/async_event.hpp>

#include "verbs/descriptor.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace {

AsyncEvent typed_event(const ibv_async_event& event) {
  const auto& element = event.element;
  switch (const ibv_event_type type = event.event_type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
      return PortEvent{static_cast<PortEvent::Kind>(type),
                       static_cast<std::uint8_t>(element.port_num)};
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return QpEvent{static_cast<QpEvent::Kind>(type), element.qp->qp_num, element.qp};
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return SrqEvent{static_cast<SrqEvent::Kind>(type), element.srq};
    case IBV_EVENT_CQ_ERR:
      return CqEvent{element.cq};
    case IBV_EVENT_DEVICE_FATAL:
      return DeviceFatalEvent{};
    default:
      return OtherEvent{type};
  }
}

struct EventText {
  static std::string of(auto kind) { return ibv_event_type_str(static_cast<ibv_event_type>(kind)); }

  std::string operator()(PortEvent e) const {
    return std::format("port {}: {}", e.port, of(e.kind));
  }
  std::string operator()(QpEvent e) const {
    return std::format("queue pair {}: {}", e.qp_number, of(e.kind));
  }
  std::string operator()(SrqEvent e) const { return of(e.kind); }
  std::string operator()(CqEvent) const { return of(IBV_EVENT_CQ_ERR); }
  std::string operator()(DeviceFatalEvent) const { return "device: " + of(IBV_EVENT_DEVICE_FATAL); }
  std::string operator()(OtherEvent e) const { return of(e.native); }
};

}  // namespace

std::string to_string(const AsyncEvent& event) { return std::visit(EventText{}, event); }

AsyncEvents::AsyncEvents(const Context& context) : context_(context.share()) {
  detail::set_nonblocking(descriptor());
}

std::optional<AsyncEvent> AsyncEvents::try_wait() const {
  const abi::ControlTable& calls = detail::calls(context_);
  ibv_async_event event{};
  if (calls.get_async_event(context_.native(), &event) != 0) {
    const int error = errno;
    if (error == EAGAIN) return std::nullopt;
    detail::fail_call(error, "taking an asynchronous event", context_.name());
  }
  // Until the acknowledgement, a thread that is destroying the event's object waits.
  const AsyncEvent typed = typed_event(event);
  calls.ack_async_event(&event);
  return typed;
}

std::optional<AsyncEvent> AsyncEvents::wait(Deadline deadline) const {
  return detail::take_when_readable(descriptor(), deadline, [&] { return try_wait(); });
}

}  // namespace verbena
