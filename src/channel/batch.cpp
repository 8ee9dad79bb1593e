#include <algorithm>

#include <verbena/channel/batch.hpp>

namespace verbena {

using detail::Operation;

ChannelBatch::~ChannelBatch() {
  release_staged();
  if (last_posted_ != 0) core_.cancel(last_posted_, 0);
}

void ChannelBatch::add_any(Operation operation, const Slices& local, RemoteBytes remote,
                           SendOptions options) {
  core_.check(operation, local, remote);
  // A write or read that one request cannot carry becomes several. A send has been checked to fit.
  const std::size_t most_sges = std::min<std::size_t>(
      local.size(), operation == Operation::read ? core_.max_read_slices_ : core_.max_slices_);
  std::size_t left = local.size_bytes();
  const RawSlice* next = local.begin();
  RawSlice slice;
  do {
    ibv_send_wr& request = start_request(operation, most_sges, 0);
    std::size_t bytes = 0;
    bool cpu_readable = true;
    while (bytes < std::min(left, core_.max_message_bytes_) &&
           static_cast<std::size_t>(request.num_sge) < most_sges) {
      while (slice.bytes == 0) slice = *next++;
      const std::size_t piece = std::min(slice.bytes, core_.max_message_bytes_ - bytes);
      add_memory(request, {slice.address, piece, slice.region});
      cpu_readable &= slice.region->cpu_readable;
      slice.address += piece;
      slice.bytes -= piece;
      bytes += piece;
    }
    left -= bytes;

    const SendOptions own = left == 0 ? options : SendOptions{.fence = options.fence};
    core_.describe(request, operation, remote, own,
                   cpu_readable && bytes != 0 && bytes <= core_.max_inline_bytes_);
    if (own.signal) request.send_flags |= IBV_SEND_SIGNALED;
    staged_[request_count_ - 1].bytes = static_cast<std::uint32_t>(bytes);
    remote = remote.sub_region_unchecked(bytes, left);
  } while (left != 0);
}

void ChannelBatch::add_atomic(ibv_wr_opcode opcode, Slice<std::uint64_t> old,
                              RemoteSpan<std::uint64_t> target, std::uint64_t compare_add,
                              std::uint64_t swap, ReadOptions options) {
  const Slice<std::uint64_t> word = old.slice(0, 1);
  core_.check(Operation::atomic, word, {});
  core_.check_atomic(target);
  ibv_send_wr& request = start_request(Operation::atomic, 1, word.size_bytes());
  add_memory(request, word.raw());
  detail::ChannelCore::describe_atomic(request, opcode, target, compare_add, swap, options);
  if (options.signal) request.send_flags |= IBV_SEND_SIGNALED;
}

void ChannelBatch::add_memory(ibv_send_wr& request, const RawSlice& slice) {
  if (slice.region->pooled) {
    core_.staged_leases_.hold(slice, 0);
    if (pooled_count_ == 0) ++core_.staging_batches_;
    pooled_[pooled_count_++] = slice.region;
  }
  sges_[sge_count_++] = slice.sge();
  ++request.num_sge;
}

void ChannelBatch::release_staged() noexcept {
  if (std::exchange(pooled_count_, 0) != 0 && --core_.staging_batches_ == 0) {
    core_.staged_leases_.release_all();
  }
}

void ChannelBatch::post(bool signal_last) {
  const std::size_t count = std::exchange(request_count_, 0);
  sge_count_ = 0;
  if (count == 0) return;
  if (core_.sends.room() < count) {
    core_.make_room(staged_[0].operation, static_cast<std::uint32_t>(count), deadline_);
  }
  for (std::size_t i = 0; i < pooled_count_; ++i) {
    core_.hold(Operation::transfer, {.region = pooled_[i]}, core_.sends.posted + count);
  }
  release_staged();

  requests_[count - 1].next = nullptr;
  if (signal_last) core_.signal_due_ = core_.sends.posted + count;  // And on none before it.
  for (std::size_t i = 0; i < count; ++i) {
    ibv_send_wr& request = requests_[i];
    const auto [operation, bytes] = staged_[i];
    last_posted_ = core_.number(request, operation, (request.send_flags & IBV_SEND_SIGNALED) != 0);
    detail::ChannelCore::count(core_.counters_, operation, bytes);
    if (request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) ++core_.notifying_writes_;
  }
  core_.chained_ += count - 1;
  core_.ring(requests_[0]);
}

detail::Sequence ChannelBatch::finish(bool signal_last) {
  post(signal_last);
  return std::exchange(last_posted_, 0);
}

}  // namespace verbena
