#pragma once

#include <memory>

#include <verbena/deadline.hpp>
#include <verbena/error.hpp>

namespace verbena {

namespace group {
class BarrierState;
}

enum class BarrierAlgorithm {
  /// Dissemination, but centralized where a host has more ranks than cores.
  automatic,
  /// All report to the lowest rank, which releases them: two steps, and the fewest messages.
  centralized,
  /// Up a binary tree and down again: as few messages, and at most three at any rank.
  binary_tree,
  /// log2(n) steps, in each of which every rank sends one message.
  dissemination,
};

/// A meeting point for some ranks of a `Node`, to be used any number of times. No member leaves
/// before all have arrived, and a member may exit as soon as it has left.
///
/// A deadline or a member's failure throws at every member, and `Error::rank()` gives the culprit.
/// The barrier is then poisoned, and throws `Errc::channel_ended`. Other barriers go on.
///
/// Thread safety: one thread at a time, together with its node. It may outlive the node.
class Barrier {
 public:
  /// An empty handle, which can only be assigned, tested for emptiness and destroyed.
  Barrier() noexcept;
  explicit Barrier(std::unique_ptr<group::BarrierState> state) noexcept;
  Barrier(Barrier&&) noexcept;
  Barrier& operator=(Barrier&&) noexcept;
  /// Between `arrive` and the end of that round, it fails the other members.
  ~Barrier();

  explicit operator bool() const noexcept { return state_ != nullptr; }

  void arrive_and_wait(Deadline deadline = {});

  /// Enters without waiting. The deadline holds until `test` or `wait` has seen the round end.
  /// Other members may depend on this one's later steps, which it takes inside these calls and
  /// inside every other barrier or collective of the job.
  void arrive(Deadline deadline = {});
  /// Whether all members have arrived. It never blocks. True too if there has been no `arrive`.
  [[nodiscard]] bool test();
  void wait(Deadline deadline = {});
  /// Gives up a round that has not ended, which fails it at every member with `Errc::cancelled`.
  void cancel();

  /// For an event loop: while `test` is false, call `arm` and sleep until this is readable. That
  /// covers messages, probes and the deadline.
  int descriptor();
  void arm();

  bool is_poisoned() const noexcept;

 private:
  std::unique_ptr<group::BarrierState> state_;
};

}  // namespace verbena
