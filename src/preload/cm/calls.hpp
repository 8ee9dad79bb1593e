#pragma once

#include <rdma/rdma_cma.h>

#include <cstdlib>
#include <functional>
#include <type_traits>
#include <utility>

#include "preload/cm/id.hpp"
#include "preload/real.hpp"
#include "preload/refusal.hpp"

/// What the exports of librdmacm's functions share. They cover all that take a channel, an id or an
/// event, but for two that read only an id's public fields. The real library's own objects, which
/// rsockets use, go straight to it.
namespace verbena::preload {

inline bool is_inherited(const Hub& hub) { return &hub != &Hub::current(); }

/// Runs `function` under the hub's lock, and reports in librdmacm's way.
template <class Function>
int under_lock(const char* name, Hub& hub, Function function) noexcept {
  return attempt(name, [&] {
    if (is_inherited(hub)) refuse(EPERM, "the object belongs to the parent process");
    Hub::Lock lock(hub);
    if constexpr (std::is_invocable_v<Function>) {
      function();
    } else {
      function(lock);
    }
  });
}

/// Stands for a call whose feature the embedded device does not have.
inline constexpr auto unsupported = [](Connection&, auto...) {
  refuse(EOPNOTSUPP, "the embedded device does not have this feature");
};

/// Makes the call `name` on an id. `own` is a member of `Id`, or else takes the id's `Connection`,
/// and then an id of a real device gets the real call on its twin.
template <auto* exported, class Own, class... Args>
int dispatch_id(const char* name, Own own, rdma_cm_id* native, Args... args) {
  Id* id = Id::find(native);
  if (id == nullptr) return real<exported>(name)(native, args...);
  return under_lock(name, id->hub, [&] {
    if constexpr (std::is_invocable_v<Own, Id&, Args...>) {
      std::invoke(own, *id, args...);
    } else if (id->local) {
      std::invoke(own, *id->local, args...);
    } else if (id->twin) {
      id->twin->call(real<exported>(name), args...);
    } else {
      refuse(EINVAL, "the id has no address yet");
    }
  });
}

inline void release_event(rdma_cm_id& id) {
  if (id.event != nullptr) ::rdma_ack_cm_event(std::exchange(id.event, nullptr));
}

/// For a call that leads to an event: a synchronous id waits for that, and returns its outcome.
inline int complete(rdma_cm_id* native, int started) {
  const Id* id = Id::find(native);
  if (started != 0 || id == nullptr || !id->synchronous()) return started;
  release_event(*native);
  if (::rdma_get_cm_event(native->channel, &native->event) != 0) return -1;
  const rdma_cm_event& event = *native->event;
  if (event.status == 0) return 0;
  errno = event.event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(event.status);
  return -1;
}

}  // namespace verbena::preload
