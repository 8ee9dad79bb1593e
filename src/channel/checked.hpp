#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include <verbena/channel/checked.hpp>
#include <verbena/channel/core.hpp>

#include "verbs/checked/memory.hpp"

namespace verbena::checked {

/// The requests that checked calls have in flight on one channel.
///
/// The channel posts to a stand-in for its queue pair, which passes each request on. So the ledger
/// sees what the device does, after any wait for room and any splitting, and no post has a hook.
class Ledger {
 public:
  /// Gives the channel a ledger, if the program is checked.
  static void open(detail::ChannelCore& channel);
  /// Stops following posts, for a channel that a `Messenger` has taken over.
  static void bypass(detail::ChannelCore& channel) noexcept;
  /// Reports a slice whose region is gone, at the site of the call in progress.
  static void expect_alive(const RawSlice& slice) noexcept;

  explicit Ledger(detail::ChannelCore& channel);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger() = default;

  /// Gives back the memory of what has completed, or of everything if the channel has ended.
  /// Returns whether any is still out.
  bool settle() noexcept;

 private:
  using Entries = std::deque<LoanIndex::Entry>;

  /// The remote memory that one kind of request in flight is still to read.
  struct RemoteLoans {
    LoanIndex index;
    Entries entries;
  };

  static int post_send(ibv_qp* stand_in, ibv_send_wr* chain, ibv_send_wr** rejected) noexcept;
  static int post_receive(ibv_qp* stand_in, ibv_recv_wr* chain, ibv_recv_wr** rejected) noexcept;
  static ibv_context& stand_in_context() noexcept;
  /// Null unless the innermost call of this thread is checked and has a site.
  static const detail::SourceLine* current_site() noexcept;
  static detail::SourceLine site_of(const ibv_send_wr& request) noexcept;
  static void forget_staged(const ibv_send_wr* chain) noexcept;

  Request describe(std::uint64_t id, detail::SourceLine site) const;
  void record(const ibv_send_wr& request);
  void record_local(const Request& request, std::span<const ibv_sge> sges, bool is_written,
                    Ordering ordering, Entries& entries);
  void record_remote(const Request& request, detail::Operation operation, Range range);
  void poison_from(const Entries& entries, std::size_t first) const noexcept;

  detail::ChannelCore& channel_;
  ibv_qp* queue_pair_;
  ibv_qp stand_in_{};
  /// So many bytes at the start of a request's memory may be written by the driver, as it polls.
  std::size_t driver_bytes_;
  detail::Sequence last_fence_ = 0;
  Entries sends_;
  Entries receives_;
  RemoteLoans remote_reads_;
  RemoteLoans remote_atomics_;
};

/// Keeps other threads out during a call that is off the data path, and has no `CallSite`.
class SlowCall {
 public:
  /// The reactor may be null.
  explicit SlowCall(const std::shared_ptr<Reactor>& reactor) noexcept {
    if (!is_on() || !reactor) return;
    reactor_ = reactor;
    call_.emplace(*reactor, stack_.emplace(Stack::here()));
  }

 private:
  std::shared_ptr<Reactor> reactor_;
  std::optional<Stack> stack_;
  std::optional<detail::CheckedCall> call_;
};

}  // namespace verbena::checked
