#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include <verbena/channel/core.hpp>

namespace verbena {

/// Collects requests and posts them 64 at a time, with one doorbell. It may be of any length.
/// `Channel::batch`, `Channel::post_batch` and `Scope::batch` lend one to your function.
///
/// If that function throws, what is not posted yet is dropped, and what is gets cancelled.
class ChannelBatch {
 public:
  ChannelBatch(const ChannelBatch&) = delete;
  ChannelBatch& operator=(const ChannelBatch&) = delete;
  ~ChannelBatch();

  void send(Slices from, SendOptions options = {}) {
    add(detail::Operation::send, from, {}, options);
  }
  void write(Slices from, RemoteBytes to, SendOptions options = {}) {
    add(detail::Operation::write, from, to, options);
  }
  void read(MutableSlices into, RemoteBytes from, ReadOptions options = {}) {
    add(detail::Operation::read, into, from, {.fence = options.fence, .signal = options.signal});
  }
  /// The old value lands in the first word of `old`.
  void fetch_add(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target, std::uint64_t addend,
                 ReadOptions options = {}) {
    add_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, old, target, addend, 0, options);
  }
  void compare_swap(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                    std::uint64_t expected, std::uint64_t desired, ReadOptions options = {}) {
    add_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, old, target, expected, desired, options);
  }

 private:
  friend class Channel;
  friend class Scope;
  friend class detail::ChannelCore;

  static constexpr std::size_t max_requests = 64;
  static constexpr std::size_t max_sges = detail::ChannelCore::most_slices;

  struct Staged {
    detail::Operation operation;
    std::size_t bytes;
  };

  ChannelBatch(detail::ChannelCore& core, Deadline deadline) noexcept
      : core_(core), deadline_(deadline) {}

  /// Returns the sequence of the last request, or zero if there was none.
  template <class Fill>
  static detail::Sequence run(detail::ChannelCore& core, Deadline deadline, Fill&& fill) {
    ChannelBatch batch(core, deadline);
    fill(batch);
    return batch.finish(true);
  }

  void add(detail::Operation operation, const Slices& local, RemoteBytes remote,
           const SendOptions& options);
  void add_atomic(ibv_wr_opcode opcode, Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                  std::uint64_t compare_add, std::uint64_t swap, ReadOptions options);
  ibv_send_wr& start_request(detail::Operation operation, std::size_t sges);
  void add_memory(ibv_send_wr& request, const RawSlice& slice) noexcept;
  void post(bool signal_last);
  detail::Sequence finish(bool signal_last);

  detail::ChannelCore& core_;
  Deadline deadline_;
  detail::Sequence last_posted_ = 0;
  std::size_t request_count_ = 0;
  std::size_t sge_count_ = 0;
  bool has_pooled_ = false;
  // Only the first `request_count_` and `sge_count_` entries are initialized.
  std::array<ibv_send_wr, max_requests> requests_;
  std::array<Staged, max_requests> staged_;
  std::array<ibv_sge, max_sges> sges_;
  std::array<const RegionRecord*, max_sges> regions_;
};

}  // namespace verbena
