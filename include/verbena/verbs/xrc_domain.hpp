#pragma once

#include <infiniband/verbs.h>

#include <verbena/verbs/handle.hpp>
#include <verbena/verbs/queue_pair.hpp>

namespace verbena {

namespace detail {
struct XrcDomainState;
}

/// Joins XRC targets to shared receive queues: an initiator that is connected to any target of the
/// domain reaches all of its queues, and the memory of their protection domains.
///
/// Thread safety: any call from any thread.
class XrcDomain : public detail::Handle<ibv_xrcd, detail::XrcDomainState> {
 public:
  using Handle::Handle;

  /// Another handle to the same domain.
  XrcDomain share() const noexcept { return {state(), native()}; }

  /// The receiving end for one initiator. It has no queues, so the options' sizes do not apply.
  PreparedQueuePair<QpType::xrc_target> create_target(const QueuePairOptions& options = {}) const;
};

}  // namespace verbena
