#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "shm/objects/context.hpp"

/// The verbs entry points: they turn objects into native pointers, and refusals into `errno`.
namespace verbena::shm {

/// Fills in the calls that <infiniband/verbs.h> makes through a context.
void offer_context_calls(Context& context) noexcept;
/// Makes the data path of a context that came through `fork` fail with `EPERM`.
void disable_data_path(Context& context) noexcept;

ibv_context* open_device(ibv_device* device) noexcept;
int close_device(ibv_context* context) noexcept;
/// The context itself, or if it came through `fork`, the one that this process opened in its place.
/// If that cannot be opened, the inherited one, on which every call is refused.
ibv_context* own_context(ibv_context* context) noexcept;

template <class Function>
int control_call(ibv_context* native, const char* name, Function function) noexcept {
  const Context& context = Context::of(native);
  return context.attempt(name, [&] {
    if (context.node->inherited()) refuse(EPERM, "the object belongs to the parent process");
    function();
  });
}

template <class Object, class... Args>
Object* create(ibv_context* native, const char* name, Args&&... args) noexcept {
  Object* object = nullptr;
  control_call(native, name,
               [&] { object = std::make_unique<Object>(std::forward<Args>(args)...).release(); });
  return object;
}

/// Makes an object whose parent is the context. That works in a forked child too, as long as the
/// other objects that it needs are the child's own.
template <class Object, class... Args>
Object* create_from(ibv_context* native, const char* name, Args&&... args) noexcept {
  ibv_context* own = own_context(native);
  return create<Object>(own, name, own, std::forward<Args>(args)...);
}

/// In a forked child it succeeds and does nothing, so that destructors may run there.
template <class Object>
int destroy(Object* object, const char* name) noexcept {
  if (object->node().inherited()) return 0;
  const int error = object->owner().attempt(name, [&] {
    object->require_unused();
    if constexpr (requires { object->retire(); }) object->retire();
  });
  if (error == 0) delete object;
  return error;
}

}  // namespace verbena::shm
