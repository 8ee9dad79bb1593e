// The librdmacm functions that connect an id and give it queues.

#include <rdma/rdma_verbs.h>

#include <cstddef>
#include <cstring>

#include "preload/cm/calls.hpp"

namespace verbena::preload {
namespace {

/// Calls `extended` with attributes that start as the plain ones do, and copies those back.
template <class Extended, class Plain>
int call_extended(int (*extended)(rdma_cm_id*, Extended*), rdma_cm_id* id, Extended attributes,
                  Plain* plain) {
  // The plain struct's tail padding may be the extended one's `comp_mask`.
  constexpr std::size_t shared_bytes = offsetof(Extended, comp_mask);
  std::memcpy(static_cast<void*>(&attributes), plain, shared_bytes);
  const int result = extended(id, &attributes);
  std::memcpy(static_cast<void*>(plain), &attributes, shared_bytes);
  return result;
}

}  // namespace
}  // namespace verbena::preload

using namespace verbena::preload;

extern "C" {

// Connecting.

int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, size_t bytes) {
  return dispatch_id<rdma_set_option>(__func__, &Id::set_option, id, level, name, value, bytes);
}
int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  return dispatch_id<rdma_bind_addr>(__func__, &Id::bind, id, address);
}
int rdma_listen(rdma_cm_id* id, int backlog) {
  return dispatch_id<rdma_listen>(__func__, &Id::listen, id, backlog);
}
int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int timeout_ms) {
  return complete(id, dispatch_id<rdma_resolve_addr>(__func__, &Id::resolve_address, id, source,
                                                     destination, timeout_ms));
}
int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  return complete(
      id, dispatch_id<rdma_resolve_route>(__func__, &Connection::resolve_route, id, timeout_ms));
}
int rdma_connect(rdma_cm_id* id, rdma_conn_param* terms) {
  return complete(id, dispatch_id<rdma_connect>(__func__, &Connection::connect, id, terms));
}
int rdma_establish(rdma_cm_id* id) {
  return dispatch_id<rdma_establish>(__func__, &Connection::establish, id);
}
int rdma_accept(rdma_cm_id* native, rdma_conn_param* terms) {
  const int started = dispatch_id<rdma_accept>(__func__, &Connection::accept, native, terms);
  if (native->qp_type != IBV_QPT_UD) return complete(native, started);
  if (started == 0 && Id::find(native) != nullptr) release_event(*native);  // No event follows.
  return started;
}
int rdma_reject(rdma_cm_id* id, const void* data, uint8_t bytes) {
  return dispatch_id<rdma_reject>(__func__, &Connection::reject, id, data, bytes);
}
int rdma_reject_ece(rdma_cm_id* id, const void* data, uint8_t bytes) {
  return dispatch_id<rdma_reject_ece>(__func__, &Connection::reject_options, id, data, bytes);
}
int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return dispatch_id<rdma_notify>(__func__, &Connection::notify, id, event);
}
int rdma_disconnect(rdma_cm_id* native) {
  const int started = dispatch_id<rdma_disconnect>(__func__, &Connection::disconnect, native);
  // On the embedded device the event is there by now, unless the program has taken it before.
  if (const Id* id = Id::find(native); started == 0 && id != nullptr && id->local) {
    const Hub::Lock lock(id->hub);
    if (!id->has_events()) return 0;
  }
  return complete(native, started);
}
int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* options) {
  return dispatch_id<rdma_set_local_ece>(__func__, unsupported, id, options);
}
int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* options) {
  return dispatch_id<rdma_get_remote_ece>(__func__, unsupported, id, options);
}
int rdma_join_multicast(rdma_cm_id* id, sockaddr* group, void* tag) {
  return complete(id, dispatch_id<rdma_join_multicast>(__func__, unsupported, id, group, tag));
}
int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* group, void* tag) {
  return complete(id, dispatch_id<rdma_join_multicast_ex>(__func__, unsupported, id, group, tag));
}
int rdma_leave_multicast(rdma_cm_id* id, sockaddr* group) {
  return dispatch_id<rdma_leave_multicast>(__func__, unsupported, id, group);
}

// Queues.

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  return dispatch_id<rdma_init_qp_attr>(__func__, &Connection::describe_transition, id, attributes,
                                        mask);
}
int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* attributes) {
  return dispatch_id<rdma_create_qp_ex>(__func__, &Id::create_queue_pair, id, attributes);
}
int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return call_extended(rdma_create_qp_ex, id, {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd},
                       attributes);
}
void rdma_destroy_qp(rdma_cm_id* native) {
  Id* id = Id::find(native);
  if (id == nullptr) return VERBENA_REAL(rdma_destroy_qp)(native);
  if (!is_inherited(id->hub)) id->destroy_queue_pair();
}
int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attributes) {
  return dispatch_id<rdma_create_srq_ex>(__func__, &Id::create_shared_queue, id, attributes);
}
int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attributes) {
  if (Id::find(id) == nullptr) return VERBENA_REAL(rdma_create_srq)(id, pd, attributes);
  return call_extended(rdma_create_srq_ex, id,
                       {.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD, .pd = pd},
                       attributes);
}
void rdma_destroy_srq(rdma_cm_id* native) {
  Id* id = Id::find(native);
  if (id == nullptr) return VERBENA_REAL(rdma_destroy_srq)(native);
  id->destroy_shared_queue();
}

}  // extern "C"
