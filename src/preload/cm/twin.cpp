#include "preload/cm/twin.hpp"

#include <memory>

#include "preload/cm/id.hpp"
#include "preload/real.hpp"

namespace verbena::preload {

Twin::Twin(Id& owner, rdma_event_channel& channel) : owner_(owner) {
  checked(VERBENA_REAL(rdma_create_id)(&channel, &real_, this, owner.ps), "the real librdmacm");
}

Twin::Twin(Id& owner, rdma_cm_id& real) noexcept : owner_(owner), real_(&real) {
  real.context = this;
  mirror();
}

Twin::~Twin() { VERBENA_REAL(rdma_destroy_id)(real_); }

void Twin::show_queues() noexcept {
  real_->qp = owner_.qp;
  real_->srq = owner_.srq;
}

void Twin::mirror() noexcept {
  owner_.verbs = real_->verbs;
  owner_.route = real_->route;
  owner_.port_num = real_->port_num;
  if (owner_.pd == nullptr) owner_.pd = real_->pd;
}

void Twin::relay_events(rdma_event_channel& channel) {
  for (rdma_cm_event* event = nullptr; VERBENA_REAL(rdma_get_cm_event)(&channel, &event) == 0;) {
    const std::unique_ptr<rdma_cm_event, int (*)(rdma_cm_event*)> taken(
        event, VERBENA_REAL(rdma_ack_cm_event));
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      Id& caller = static_cast<Twin*>(event->listen_id->context)->owner_.add_caller();
      caller.twin.emplace(caller, *event->id);
    }
    Twin& twin = *static_cast<Twin*>(event->id->context);
    // Other events leave the route alone, and the program may be reading it.
    if (event->event <= RDMA_CM_EVENT_ROUTE_ERROR) twin.mirror();
    twin.owner_.post(*event);
  }
}

bool Twin::real_device_has(const IpAddress& address, rdma_event_channel& channel) {
  rdma_cm_id* probe = nullptr;
  checked(VERBENA_REAL(rdma_create_id)(&channel, &probe, nullptr, RDMA_PS_TCP),
          "the real librdmacm");
  sockaddr_storage any_port = address.with_port(0).native();
  const bool has =
      VERBENA_REAL(rdma_bind_addr)(probe, reinterpret_cast<sockaddr*>(&any_port)) == 0 &&
      probe->verbs != nullptr;
  VERBENA_REAL(rdma_destroy_id)(probe);
  return has;
}

}  // namespace verbena::preload
