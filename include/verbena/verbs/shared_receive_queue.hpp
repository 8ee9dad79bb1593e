#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include <verbena/verbs/handle.hpp>
#include <verbena/verbs/post_result.hpp>

namespace verbena {

namespace detail {
struct SharedReceiveQueueState;
}

struct SrqOptions {
  std::uint32_t depth = 256;
  std::uint32_t sges = 1;
};

/// Receives that many queue pairs draw on. Each completes on the queue pair that took it. One that
/// fails flushes none of them, and reports `QpEvent::Kind::last_receive_done` when it has let go.
///
/// Thread safety: any call from any thread.
class SharedReceiveQueue : public detail::Handle<ibv_srq, detail::SharedReceiveQueueState> {
 public:
  static constexpr bool has_receive_queue = true;

  using Handle::Handle;

  /// Another handle to the same queue.
  SharedReceiveQueue share() const noexcept { return {state(), native()}; }

  /// Posts a `ReceiveRequest` and those chained to it.
  template <class Request>
  auto post(Request&& request) const noexcept -> decltype(request.post_on(*this)) {
    return request.post_on(*this);
  }

  PostResult<ibv_recv_wr> post(ibv_recv_wr& chain) const noexcept {
    ibv_recv_wr* rejected;
    const int error = ibv_post_srq_recv(native(), &chain, &rejected);
    return {error, error == 0 ? nullptr : rejected};
  }

  /// What the device granted: at least what was asked for.
  SrqOptions capacity() const noexcept;

  /// Asks for one `SrqEvent` when fewer than `receives` remain posted.
  void arm_limit(std::uint32_t receives) const;
  /// Zero unless it is armed.
  std::uint32_t query_limit() const;

  /// What XRC initiators name it by. Throws unless it was made in an XRC domain.
  std::uint32_t number() const;
};

}  // namespace verbena
