// The librdmacm functions that make and destroy lists, channels, events and ids.

#include <memory>
#include <vector>

#include "preload/cm/address_info.hpp"
#include "preload/cm/calls.hpp"
#include "preload/joined_list.hpp"

namespace verbena::preload {
namespace {

int prepare_endpoint(Id& id, rdma_addrinfo& info, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  constexpr int timeout_ms = 2000;
  if (attributes != nullptr) attributes->qp_type = id.qp_type;
  if ((info.ai_flags & RAI_PASSIVE) != 0) {
    if (::rdma_bind_addr(&id, info.ai_src_addr) != 0) return -1;
    if (pd != nullptr) id.pd = pd;
    if (attributes != nullptr) id.queue_pair_model = *attributes;
    return 0;
  }
  if (::rdma_resolve_addr(&id, info.ai_src_addr, info.ai_dst_addr, timeout_ms) != 0 ||
      ::rdma_resolve_route(&id, timeout_ms) != 0) {
    return -1;
  }
  return attributes != nullptr ? ::rdma_create_qp(&id, pd, attributes) : 0;
}

bool has_real_devices() {
  Hub& hub = Hub::current();
  bool has = false;
  under_lock("rdma_cm", hub, [&] { has = hub.real_channel() != nullptr; });
  return has;
}

}  // namespace
}  // namespace verbena::preload

using namespace verbena::preload;

extern "C" {

// Devices and addresses.

ibv_context** rdma_get_devices(int* count) {
  Hub& hub = Hub::current();
  std::vector<ibv_context*> embedded;
  const int failed = under_lock(__func__, hub, [&] {
    for (ibv_device* device : embedded_devices()) embedded.push_back(hub.open(device).context);
  });
  if (failed != 0) return nullptr;
  return join_lists<ibv_context>(embedded, VERBENA_REAL(rdma_get_devices)(nullptr),
                                 VERBENA_REAL(rdma_free_devices), count);
}

void rdma_free_devices(ibv_context** list) {
  free_joined_list(list, VERBENA_REAL(rdma_free_devices));
}

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** result) {
  // The real library calls this itself, while it resolves a twin's route under the hub's lock.
  if (is_in_librdmacm(__builtin_return_address(0)) || has_real_devices()) {
    return VERBENA_REAL(rdma_getaddrinfo)(node, service, hints, result);
  }
  std::unique_ptr<AddressInfo> info;
  const int failed = attempt(__func__, [&] {
    if (node == nullptr && service == nullptr && hints == nullptr) refuse(EINVAL, "all is null");
    info = std::make_unique<AddressInfo>();
  });
  const int error = failed != 0 ? failed : info->look_up(node, service, hints);
  if (error == 0) *result = info.release();
  return error;
}

void rdma_freeaddrinfo(rdma_addrinfo* native) {
  if (const AddressInfo* info = AddressInfo::find(native)) {
    delete info;
  } else if (native != nullptr) {
    VERBENA_REAL(rdma_freeaddrinfo)(native);
  }
}

// Channels and events.

rdma_event_channel* rdma_create_event_channel() {
  if (is_in_librdmacm(__builtin_return_address(0)))
    return VERBENA_REAL(rdma_create_event_channel)();
  std::shared_ptr<EventChannel> channel;
  attempt(__func__, [&] {
    channel = std::make_shared<EventChannel>(Hub::current());
    channel->held_by_program = channel;
  });
  return channel.get();
}

void rdma_destroy_event_channel(rdma_event_channel* native) {
  EventChannel* channel = EventChannel::find(native);
  if (channel == nullptr) return VERBENA_REAL(rdma_destroy_event_channel)(native);
  Hub& hub = channel->hub;
  if (is_inherited(hub)) return;
  under_lock(__func__, hub,
             [&] { hub.last_destroyed_channel = std::move(channel->held_by_program); });
}

int rdma_get_cm_event(rdma_event_channel* native, rdma_cm_event** result) {
  EventChannel* channel = EventChannel::find(native);
  if (channel == nullptr) return VERBENA_REAL(rdma_get_cm_event)(native, result);
  std::shared_ptr<EventChannel> kept;
  std::unique_ptr<Event> event;
  do {
    const int failed = under_lock(__func__, channel->hub, [&] {
      if (result == nullptr) refuse(EINVAL, "the place for the event is null");
      kept = channel->shared_from_this();
      event = channel->pop();
      if (event) event->subject().hand_over(*event);
    });
    if (failed != 0) return -1;
  } while (!event && kept->wait());
  if (!event) return -1;
  *result = event.release();
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* native) {
  const std::unique_ptr<Event> event(Event::find(native));
  if (!event) return VERBENA_REAL(rdma_ack_cm_event)(native);
  Id& debtor = event->debtor();
  if (is_inherited(debtor.hub)) return 0;
  return under_lock(__func__, debtor.hub, [&] { debtor.acknowledge(); });
}

// The life of an id.

int rdma_create_id(rdma_event_channel* native, rdma_cm_id** result, void* tag,
                   rdma_port_space space) {
  EventChannel* channel = EventChannel::find(native);
  if (native != nullptr ? channel == nullptr : is_in_librdmacm(__builtin_return_address(0))) {
    return VERBENA_REAL(rdma_create_id)(native, result, tag, space);
  }
  Hub& hub = channel != nullptr ? channel->hub : Hub::current();
  return under_lock(__func__, hub, [&] { *result = new Id(hub, channel, tag, space); });
}

int rdma_destroy_id(rdma_cm_id* native) {
  Id* id = Id::find(native);
  if (id == nullptr) return VERBENA_REAL(rdma_destroy_id)(native);
  if (is_inherited(id->hub)) return 0;
  release_event(*id);
  return under_lock(__func__, id->hub, [&](Hub::Lock& lock) {
    id->await_acknowledgements(lock);
    delete id;
  });
}

int rdma_migrate_id(rdma_cm_id* native, rdma_event_channel* to) {
  Id* id = Id::find(native);
  EventChannel* channel = EventChannel::find(to);
  if (id == nullptr && channel == nullptr) return VERBENA_REAL(rdma_migrate_id)(native, to);
  if (id != nullptr && id->synchronous() && channel != nullptr) release_event(*id);
  return under_lock(__func__, id != nullptr ? id->hub : channel->hub, [&](Hub::Lock& lock) {
    if (id == nullptr) refuse(EOPNOTSUPP, "an endpoint for XRC or AF_IB stays synchronous");
    if (to == nullptr && id->synchronous()) refuse(EINVAL, "the id is synchronous already");
    if (to != nullptr && (channel == nullptr || &channel->hub != &id->hub)) {
      refuse(EINVAL, "the channel is not one that this process made");
    }
    id->await_acknowledgements(lock);
    id->migrate(channel);
  });
}

int rdma_create_ep(rdma_cm_id** result, rdma_addrinfo* info, ibv_pd* pd,
                   ibv_qp_init_attr* attributes) {
  // No other call can give an id such a type or such data.
  if (info->ai_qp_type != usual_type_for(info->ai_port_space) || info->ai_connect_len != 0) {
    return VERBENA_REAL(rdma_create_ep)(result, info, pd, attributes);
  }
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, static_cast<rdma_port_space>(info->ai_port_space)) !=
      0) {
    return -1;
  }
  if (prepare_endpoint(*Id::find(id), *info, pd, attributes) != 0) {
    const int error = errno;
    rdma_destroy_ep(id);
    errno = error;
    return -1;
  }
  *result = id;
  return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  if (Id::find(id) == nullptr) return VERBENA_REAL(rdma_destroy_ep)(id);
  if (id->qp != nullptr) rdma_destroy_qp(id);
  if (id->srq != nullptr) rdma_destroy_srq(id);
  rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* native, rdma_cm_id** result) {
  Id* listener = Id::find(native);
  if (listener == nullptr) return VERBENA_REAL(rdma_get_request)(native, result);
  const int unfit = attempt(__func__, [&] {
    if (!listener->synchronous()) refuse(EINVAL, "the id has an event channel");
  });
  if (unfit != 0 || complete(native, 0) != 0) return -1;
  rdma_cm_id* caller = listener->event->id;
  if (listener->event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    errno = EINVAL;
    return -1;
  }
  caller->event = std::exchange(listener->event, nullptr);
  if (auto model = listener->queue_pair_model;
      model && rdma_create_qp(caller, listener->pd, &*model) != 0) {
    const int error = errno;
    rdma_destroy_id(caller);
    errno = error;
    return -1;
  }
  *result = caller;
  return 0;
}

}  // extern "C"
