#pragma once

#include <utility>

#include <verbena/asio/object.hpp>
#include <verbena/group/barrier.hpp>

namespace verbena::inline VERBENA_ASIO_NAMESPACE {
namespace async_detail {

template <>
struct SubjectTraits<Barrier> {
  /// Its descriptor covers its timers too.
  static Source source(Barrier& barrier) {
    return {.descriptor = barrier.descriptor(),
            .arm = [&barrier] { return barrier.arm(), Deadline::never(); }};
  }
  static Error::Details peer(const Barrier& /*barrier*/) { return {}; }
};

class BarrierRound : public EndsInStart {
 public:
  /// The barrier does the timing, since it can name the rank that was late, and tell the others.
  void keep_deadline(Deadline deadline) noexcept { deadline_ = deadline; }

  bool start(Barrier& barrier) {
    if (!std::exchange(has_arrived_, true)) barrier.arrive(deadline_);
    return barrier.test();
  }
  bool is_committed(const Barrier& /*barrier*/) const noexcept { return has_arrived_; }
  bool cancel(Barrier& barrier) const {
    if (!has_arrived_) return false;
    if (barrier.test()) return true;
    barrier.cancel();
    return false;
  }

 private:
  Deadline deadline_;
  bool has_arrived_ = false;
};

}  // namespace async_detail

/// A `Barrier` that is waited for asynchronously.
///
/// Thread safety: it shares state with its node, so use the node and all of its barriers on one
/// strand, which is this object's executor.
class AsyncBarrier : public AsyncObject<Barrier> {
 public:
  using AsyncObject::AsyncObject;

  /// One round, which begins when the one before has ended. From then on it takes only terminal
  /// cancellation, which like its deadline fails the round at every member and poisons the barrier.
  template <class Token = DefaultToken>
  auto async_arrive_and_wait(Token&& token = {}) {
    return initiate(Direction::out, "barrier", async_detail::BarrierRound(),
                    std::forward<Token>(token));
  }
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE
