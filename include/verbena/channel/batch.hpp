#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include <verbena/channel/core.hpp>

namespace verbena {

/// Collects requests and posts them 64 at a time, with one doorbell. It may be of any length.
/// `Channel::batch`, `Channel::post_batch` and `Scope::batch` lend one to your function.
///
/// The memory must outlive that call, and not just your function, unless it is from a `BufferPool`.
/// If the function throws, what is not posted yet is dropped, and what is gets cancelled.
class ChannelBatch {
 public:
  ChannelBatch(const ChannelBatch&) = delete;
  ChannelBatch& operator=(const ChannelBatch&) = delete;
  ~ChannelBatch();

  [[gnu::always_inline]] void send(Slices from, SendOptions options = {},
                                   CallSite site = caller()) {
    add(detail::Operation::send, from, {}, options, site);
  }
  [[gnu::always_inline]] void write(Slices from, RemoteBytes to, SendOptions options = {},
                                    CallSite site = caller()) {
    add(detail::Operation::write, from, to, options, site);
  }
  [[gnu::always_inline]] void read(MutableSlices into, RemoteBytes from, ReadOptions options = {},
                                   CallSite site = caller()) {
    add(detail::Operation::read, into, from, {.fence = options.fence, .signal = options.signal},
        site);
  }
  /// The old value lands in the first word of `old`.
  void fetch_add(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target, std::uint64_t addend,
                 ReadOptions options = {}, CallSite site = caller()) {
    const detail::Call call(core_, site);
    add_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, old, target, addend, 0, options);
    call.note_staged(newest(), old);
  }
  void compare_swap(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                    std::uint64_t expected, std::uint64_t desired, ReadOptions options = {},
                    CallSite site = caller()) {
    const detail::Call call(core_, site);
    add_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, old, target, expected, desired, options);
    call.note_staged(newest(), old);
  }

 private:
  friend class Channel;
  friend class Scope;
  friend class detail::ChannelCore;

  static constexpr std::size_t max_requests = 64;
  static constexpr std::size_t max_sges = detail::ChannelCore::most_slices;

  struct Staged {
    detail::Operation operation;
    std::uint32_t bytes;
  };

  ChannelBatch(detail::ChannelCore& core, Deadline deadline) noexcept
      : core_(core),
        deadline_(deadline),
        most_requests_(std::min<std::size_t>(max_requests, core.sends.depth)) {}

  /// Returns the sequence of the last request, or zero if there was none.
  template <class Fill>
  static detail::Sequence run(detail::ChannelCore& core, Deadline deadline, Fill&& fill,
                              CallSite site = caller()) {
    const detail::Call whole(site);
    ChannelBatch batch(core, deadline);
    fill(batch);
    const detail::Call call(core, site);
    return batch.finish(true);
  }

  [[gnu::always_inline]] void add(detail::Operation operation, const Slices& local,
                                  const RemoteBytes& remote, const SendOptions& options,
                                  CallSite site) {
    const detail::Call call(core_, site);
    stage(operation, local, remote, options);
    call.note_staged(newest(), local);
  }
  const ibv_send_wr& newest() const noexcept { return requests_[request_count_ - 1]; }
  [[gnu::always_inline]] void stage(detail::Operation operation, const Slices& local,
                                    const RemoteBytes& remote, const SendOptions& options) {
    const RawSlice& slice = local.front();
    if (!core_.is_simple(local) ||
        (operation != detail::Operation::send && slice.bytes > remote.size())) [[unlikely]] {
      return add_unusual(operation, detail::rebuilt(local), detail::rebuilt(remote),
                         detail::rebuilt(options));
    }
    ibv_send_wr& request = start_request(operation, 1, slice.bytes);
    *request.sg_list = {slice.address, static_cast<std::uint32_t>(slice.bytes), slice.region->lkey};
    request.num_sge = 1;
    ++sge_count_;
    core_.describe(request, operation, remote, options, slice.bytes <= core_.max_inline_bytes_);
    if (options.signal) request.send_flags |= IBV_SEND_SIGNALED;
  }
  [[gnu::cold]] void add_unusual(detail::Operation operation, const Slices& local,
                                 RemoteBytes remote, SendOptions options) {
    add_any(operation, local, remote, options);
  }
  void add_any(detail::Operation operation, const Slices& local, RemoteBytes remote,
               SendOptions options);
  void add_atomic(ibv_wr_opcode opcode, Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                  std::uint64_t compare_add, std::uint64_t swap, ReadOptions options);
  /// Makes room for a request of up to `sges` entries, which the caller fills in.
  [[gnu::always_inline]] ibv_send_wr& start_request(detail::Operation operation, std::size_t sges,
                                                    std::size_t bytes) {
    if (request_count_ == most_requests_ || sge_count_ + sges > max_sges) [[unlikely]] {
      post(true);
    }
    staged_[request_count_] = {operation, static_cast<std::uint32_t>(bytes)};
    ibv_send_wr& request = requests_[request_count_++];
    request.next = &request + 1;
    request.sg_list = sges_.data() + sge_count_;
    request.num_sge = 0;
    return request;
  }
  void add_memory(ibv_send_wr& request, const RawSlice& slice);
  void release_staged() noexcept;
  void post(bool signal_last);
  detail::Sequence finish(bool signal_last);

  detail::ChannelCore& core_;
  Deadline deadline_;
  std::size_t most_requests_;
  detail::Sequence last_posted_ = 0;
  std::size_t request_count_ = 0;
  std::size_t sge_count_ = 0;
  std::size_t pooled_count_ = 0;
  // Only the first entries, as those counts say, are initialized.
  std::array<ibv_send_wr, max_requests> requests_;
  std::array<Staged, max_requests> staged_;
  std::array<ibv_sge, max_sges> sges_;
  std::array<const RegionRecord*, max_sges> pooled_;
};

}  // namespace verbena
