#include <algorithm>
#include <array>
#include <bit>
#include <format>

#include <verbena/channel/batch.hpp>
#include <verbena/channel/core.hpp>

#include "channel/checked.hpp"
#include "verbs/region_state.hpp"

namespace verbena::detail {
namespace {

constexpr std::size_t receives_per_chain = 16;

}  // namespace

void ChannelCore::check(Operation operation, const Slices& local, RemoteBytes remote) const {
  std::size_t used = 0;
  for (const RawSlice& slice : local) {
    if (slice.bytes == 0) continue;
    if (slice.region->domain != domain_) {
      checked::Ledger::expect_alive(slice);
      throw make_error(Errc::foreign_region, operation,
                       "the memory is not registered in the channel's protection domain",
                       "Allocate or register it with the domain that made the channel.");
    }
    ++used;
  }

  const std::size_t bytes = local.size_bytes();
  if (operation == Operation::write || operation == Operation::read) {
    if (bytes <= remote.size()) return;
    throw make_error(Errc::out_of_range, operation,
                     std::format("the local memory has {} bytes, and the remote span only {}",
                                 bytes, remote.size()),
                     "Give a slice that is no longer than the remote span.");
  }
  if (used > max_slices_) {
    throw make_error(Errc::invalid_argument, operation,
                     std::format("it has {} slices, and the channel takes {}", used, max_slices_),
                     "Raise ChannelOptions::max_slices.");
  }
  if (operation == Operation::send && bytes > max_message_bytes_) {
    throw make_error(Errc::message_too_large, operation,
                     std::format("the message has {} bytes, and the ports carry at most {}", bytes,
                                 max_message_bytes_),
                     "Split it, or use a write or a Messenger, which take any length.");
  }
}

void ChannelCore::check_atomic(RemoteSpan<std::uint64_t> target) const {
  if (target.empty()) {
    throw make_error(Errc::out_of_range, Operation::atomic, "the remote span is empty");
  }
  if (target.address() % sizeof(std::uint64_t) != 0) {
    throw make_error(Errc::invalid_argument, Operation::atomic,
                     std::format("the address {:#x} is not a multiple of 8", target.address()));
  }
  if (counters_.atomics == 0 && is_open()) qp_.pd().context().require(Feature::atomics);
}

void ChannelCore::make_room(Operation operation, std::uint32_t count, Deadline deadline) {
  const WorkQueue& queue = queue_of(operation);
  while (queue.room() < count) {
    if (!is_open()) throw_ended(operation, false);
    finish(operation, queue.posted + count - queue.depth, deadline);
  }
}

void ChannelCore::hold(Operation operation, const RawSlice& slice, Sequence sequence) {
  if (!slice.region->pooled) return;
  (operation == Operation::receive ? receive_leases_ : send_leases_).hold(slice, sequence);
  needs_attention_ = true;
}

Sequence ChannelCore::post_any(Operation operation, const Slices& local, RemoteBytes remote,
                               SendOptions options, Deadline deadline) {
  // An empty message and a pooled buffer are common enough to be spared the batch.
  if (const RawSlice& slice = local.front();
      local.size() <= 1 && slice.bytes <= max_message_bytes_) {
    check(operation, local, remote);
    if (sends.room() == 0) make_room(operation, 1, deadline);
    hold(operation, slice, sends.posted + 1);
    ibv_sge sge = slice.sge();
    ibv_send_wr request;
    request.next = nullptr;
    request.sg_list = &sge;
    request.num_sge = slice.bytes != 0 ? 1 : 0;
    describe(request, operation, remote, options,
             slice.region->cpu_readable && slice.bytes - 1 < max_inline_bytes_);
    return post_alone(request, operation, slice.bytes, options);
  }
  ChannelBatch batch(*this, deadline);
  batch.add_any(operation, local, remote, options);
  return batch.finish(false);
}

Sequence ChannelCore::post_many(std::span<const WriteItem> items, Deadline deadline) {
  for (const WriteItem& item : items) check(Operation::write, item.from, item.to);
  return ChannelBatch::run(*this, deadline, [items](ChannelBatch& batch) {
    for (const WriteItem& item : items) batch.write(item.from, item.to);
  });
}

Sequence ChannelCore::post_many(std::span<const ReadItem> items, Deadline deadline) {
  for (const ReadItem& item : items) check(Operation::read, item.into, item.from);
  return ChannelBatch::run(*this, deadline, [items](ChannelBatch& batch) {
    for (const ReadItem& item : items) batch.read(item.into, item.from);
  });
}

void ChannelCore::prepare_atomic(RemoteSpan<std::uint64_t> target, Deadline deadline) {
  check_atomic(target);
  make_room(Operation::atomic, 1, deadline);
  if (atomics_.empty()) {
    // A `Pending` writes to its slot as it dies.
    atomics_ = Buffer<AtomicSlot>(
        allocate_wiped_on_fork(qp_.pd(), std::bit_ceil(sends.depth) * sizeof(AtomicSlot)));
  }
}

Sequence ChannelCore::number_receive(ibv_recv_wr& request, const Slices& into, ibv_sge* sges) {
  const Sequence sequence = receives.posted + 1;
  request = {.wr_id = RequestId::make(id_base_, sequence, Operation::receive), .sg_list = sges};
  // No message is longer, and some devices refuse a receive that is.
  std::size_t wanted = max_message_bytes_;
  for (RawSlice slice : into) {
    slice.bytes = std::min(slice.bytes, wanted);
    if (slice.bytes == 0) continue;
    wanted -= slice.bytes;
    sges[request.num_sge++] = slice.sge();
    hold(Operation::receive, slice, sequence);
  }
  arrival(sequence).vacate();
  return receives.posted = sequence;
}

Sequence ChannelCore::post_any_receive(const Slices& into, Deadline deadline) {
  check(Operation::receive, into, {});
  make_room(Operation::receive, 1, deadline);
  std::array<ibv_sge, most_slices> sges;
  ibv_recv_wr request;
  const Sequence sequence = number_receive(request, into, sges.data());
  ring(request);
  return sequence;
}

void ChannelCore::post_receives(std::span<const Slice<std::byte>> buffers, Sequence& last) {
  for (const Slice<std::byte>& buffer : buffers) check(Operation::receive, buffer, {});
  std::array<ibv_recv_wr, receives_per_chain> requests;
  std::array<ibv_sge, receives_per_chain> sges;
  while (!buffers.empty()) {
    make_room(Operation::receive, 1, {});
    const std::size_t count = std::min({buffers.size(), receives_per_chain, receives.room()});
    for (std::size_t i = 0; i < count; ++i) {
      last = number_receive(requests[i], buffers[i], &sges[i]);
      if (i > 0) requests[i - 1].next = &requests[i];
    }
    ring(requests[0]);
    buffers = buffers.subspan(count);
  }
}

Sequence ChannelCore::number_probe(ibv_send_wr& request) noexcept {
  before_last_probe_ = last_request();
  last_probe_was_idle_ = before_last_probe_ <= sends.completed;
  return last_probe_ = number(request, Operation::probe, true);
}

int ChannelCore::post_probe() noexcept {
  // A request is only posted while a slot stays free, and no probe follows an unfinished one.
  ibv_send_wr probe{.opcode = IBV_WR_RDMA_WRITE};
  probe.wr.rdma = {peer_farewell_.address(), peer_farewell_.rkey()};
  number_probe(probe);
  ++counters_.probes;
  const int error = qp_.post(probe).error().value();
  if (error != 0) {
    --sends.posted;
    signal_due_ = 0;
  }
  return error;
}

void ChannelCore::refuse_post(std::uint64_t rejected_id, int error) {
  const RequestId id{rejected_id};
  WorkQueue& queue = queue_of(id.operation());
  queue.posted = id.sequence(queue.completed) - 1;
  if (&queue == &sends) signal_due_ = 0;  // The signal may have been on what did not go in.
  const Error why = refusal(id.operation(), error);
  end(ChannelState::failed, why);
  throw Error(why);
}

Error ChannelCore::refusal(Operation operation, int error) const {
  return make_error(errno_code(error), operation,
                    "the device refused the request: " + errno_code(error).message());
}

}  // namespace verbena::detail
