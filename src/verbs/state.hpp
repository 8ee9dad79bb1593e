#pragma once

// What the handles own. Each state holds handles to its parents, declared before its own verbs
// object so that they outlive it.

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_set>

#include <verbena/verbs/context.hpp>
#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/xrc_domain.hpp>

#include "abi/control_table.hpp"
#include "verbs/failure.hpp"

namespace verbena::detail {

/// Destroys a verbs object, but only in the process that made it: a forked child shares the
/// kernel's objects with its parent, and must leave them be.
template <class Native>
struct Destroy {
  int (*destroy)(Native*) = nullptr;
  pid_t creator = getpid();

  bool is_ours() const noexcept { return destroy != nullptr && creator == getpid(); }

  void operator()(Native* object) const noexcept {
    if (is_ours()) destroy(object);
  }
};

template <class Native>
using Owned = std::unique_ptr<Native, Destroy<Native>>;

/// Takes what a creating call returned, or throws for the `errno` that it left.
template <class Native>
Owned<Native> own(Native* object, std::type_identity_t<int (*)(Native*)> destroy,
                  std::string_view operation, const Context& context) {
  if (object == nullptr) {
    const int error = errno;
    fail_call(error, operation, context.name());
  }
  return {object, {destroy}};
}

/// Throws unless a call returned 0.
inline void check(int result, std::string_view operation, const Context& context) {
  if (const int error = to_errno(result); result != 0) fail_call(error, operation, context.name());
}

/// Throws unless `handle` was made from `context`.
void check_same_context(const auto& handle, const Context& context, std::string_view operation,
                        std::string_view what) {
  if (handle && handle.native()->context == context.native()) return;
  fail(Errc::invalid_argument, operation,
       std::string(what) + " is empty, or belongs to another context",
       "Objects that work together must come from one verbena::open.");
}

/// The handle to a new state.
template <class Handle, class State>
Handle make_handle(std::shared_ptr<State> state) noexcept {
  auto* native = state->native.get();
  return {std::move(state), native};
}

struct ContextState {
  Device device;
  const abi::ControlTable& calls;
  Owned<ibv_context> native;
  std::uint8_t port;
  ContextOptions options;
  ibv_device_attr_ex attributes{};

  std::mutex mutex;
  std::optional<GidEntry> chosen_gid;
};

inline const abi::ControlTable& calls(const Context& context) noexcept {
  return context.state()->calls;
}

/// A wait that is serving a peer is not idle, though no completion comes.
inline std::uint32_t served_by_polls(const CompletionQueue& queue) noexcept {
  return calls(queue.context()).served_by_polls(queue.native());
}

struct DomainState {
  Context context;
  Owned<ibv_pd> native;

  std::mutex window_mutex;  // Guards the set, and the state of each window in it.
  std::unordered_set<WindowState*> windows;
};

struct CompletionChannelState {
  Context context;
  Owned<ibv_comp_channel> native;
  std::atomic<int> queues = 0;
};

struct CompletionQueueState : std::enable_shared_from_this<CompletionQueueState> {
  ~CompletionQueueState();

  Context context;
  CompletionChannel channel;
  std::uint64_t tag = 0;
  bool extended = false;
  bool timestamps = false;
  Owned<ibv_cq> native;  // Last, since its event may be in another thread's hands until it is gone.
};

struct XrcDomainState {
  Context context;
  Owned<ibv_xrcd> native;
};

struct SharedReceiveQueueState {
  ProtectionDomain pd;
  XrcDomain xrc_domain;
  CompletionQueue cq;
  SrqOptions capacity;
  Owned<ibv_srq> native;
};

struct QueuePairState {
  ~QueuePairState();

  QpType type = QpType::rc;
  Context context;
  ProtectionDomain pd;
  CompletionQueue send_cq;
  CompletionQueue receive_cq;
  SharedReceiveQueue srq;
  XrcDomain xrc_domain;
  QueuePairOptions options;
  ibv_qp_cap capacity{};
  Port port;
  Endpoint local;
  Endpoint remote;
  Path path;
  ibv_qp_ex* extended = nullptr;
  bool has_bound_windows = false;
  Owned<ibv_qp> native;
};

}  // namespace verbena::detail
