#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <verbena/channel/core.hpp>

namespace verbena {

class Scope;

namespace detail {

struct NoClaim {};

template <class T>
using ClaimFor = std::conditional_t<
    std::is_void_v<T>, NoClaim,
    Claim<std::conditional_t<std::same_as<T, Received>, Arrival, std::uint64_t>>>;

}  // namespace detail

/// A request that has been posted. `T` is `Received` for a receive, the old value for an atomic,
/// and otherwise `void`. Its memory is the device's until `wait` returns or throws, `test` or
/// `wait_for` returns true or throws, or `cancel` returns.
///
/// Dropping an unfinished one that came from a `Channel` cancels it, which ends the channel. One
/// from a `Scope` may be dropped freely. Either may be kept for any time, even past the channel.
///
/// Thread safety: one thread at a time, together with its channel.
template <class T = void>
class Pending {
 public:
  /// An empty handle, which can only be assigned, tested for emptiness and destroyed.
  Pending() noexcept = default;
  Pending(Pending&&) noexcept = default;
  Pending& operator=(Pending&& other) noexcept {
    if (this == &other) return *this;
    if (cancels_) cancel();
    claim_ = std::move(other.claim_);
    core_ = std::move(other.core_);
    sequence_ = other.sequence_;
    operation_ = other.operation_;
    cancels_ = other.cancels_;
    return *this;
  }
  [[gnu::always_inline]] ~Pending() {
    if (cancels_) cancel();
  }

  explicit operator bool() const noexcept { return static_cast<bool>(core_); }

  /// Blocks for the result, and gives it again if asked again. Throws `Error` on failure or at the
  /// deadline, which ends the channel.
  [[gnu::always_inline]] T wait(Deadline deadline = {}, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    if constexpr (is_receive) {
      core_->await_receive(sequence_, deadline);
    } else {
      core_->await_sent(operation_, sequence_, deadline);
    }
    if constexpr (!std::is_void_v<T>) return static_cast<T>(claim_.value());
  }

  /// Returns whether it has succeeded by then, and throws if it has failed. Cancels nothing.
  [[nodiscard]] bool wait_for(Deadline timeout, CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return note(has_succeeded() || core_->watch(operation(), sequence_, timeout));
  }

  /// The same without blocking: it polls once.
  [[nodiscard]] bool test(CallSite site = caller()) {
    const detail::Call call(*core_, site);
    return note(has_succeeded() || core_->test(operation(), sequence_));
  }

  /// Whether it is known to have ended, well or badly, so that `wait` will not block. It does not
  /// poll, and suits `Reactor::wait_until` once `test` or `prompt` has been called.
  bool done() const noexcept { return has_succeeded() || !core_->is_open(); }

  /// Makes sure that its end will be reported, as `test` does, but does not poll.
  void prompt(CallSite site = caller()) {
    const detail::Call call(*core_, site);
    if (!done()) core_->ask_for_completion(operation(), sequence_);
  }

  /// Gives the memory back. Unless the request has finished, that ends the channel.
  void cancel() noexcept {
    if (!core_ || has_succeeded()) return;
    core_->cancel(is_receive ? 0 : sequence_, is_receive ? sequence_ : 0);
  }

 private:
  friend class Channel;
  friend class Scope;

  static constexpr bool is_receive = std::same_as<T, Received>;

  template <class... Slot>
  Pending(detail::ChannelCore& core, detail::Operation operation, detail::Sequence sequence,
          bool cancels, Slot&... slot) noexcept
      : core_(detail::CoreRef::another(core)),
        sequence_(sequence),
        operation_(operation),
        cancels_(cancels),
        claim_{slot...} {}

  detail::Operation operation() const noexcept {
    return is_receive ? detail::Operation::receive : operation_;
  }
  detail::WorkQueue& queue() const noexcept { return is_receive ? core_->receives : core_->sends; }
  bool has_succeeded() const noexcept { return sequence_ <= queue().completed; }
  bool note(bool succeeded) const noexcept {
    if (succeeded) queue().awaited = std::max(queue().awaited, sequence_);
    return succeeded;
  }

  detail::CoreRef core_;
  detail::Sequence sequence_ = 0;
  detail::Operation operation_{};
  bool cancels_ = false;
  [[no_unique_address]] detail::ClaimFor<T> claim_;  // Points into the core, so it goes first.
};

}  // namespace verbena
