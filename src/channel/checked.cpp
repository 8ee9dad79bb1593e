#include "channel/checked.hpp"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "verbs/soft_roce.hpp"

namespace verbena {
namespace {

using detail::CheckedCall;
using detail::Operation;

constinit thread_local CheckedCall* innermost_call = nullptr;

/// What a thread leaves in an occupancy when it has found another there. It is never followed.
const auto* const contested = reinterpret_cast<const CheckedCall*>(alignof(CheckedCall));

/// While another thread writes the report that ends the program.
[[noreturn]] void stand_still() noexcept {
  while (true) ::pause();
}

/// mlx5 brings a payload of up to 64 bytes in its completion, and its driver copies that into place
/// with `memcpy`, which AddressSanitizer watches. Other hardware is assumed to do as much.
std::size_t bytes_that_the_driver_writes(const Context& context) {
  return context.device().is_embedded() || detail::is_soft_roce(context) ? 0 : 64;
}

const char* phrase_for(Operation operation) noexcept {
  switch (operation) {
    case Operation::receive:
      return "a receive from";
    case Operation::send:
      return "a send to";
    case Operation::write:
      return "a write to";
    case Operation::read:
      return "a read from";
    default:
      return "an atomic operation on";
  }
}

std::span<const ibv_sge> sges_of(const auto& request) noexcept {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

}  // namespace

namespace detail {

CheckedCall::CheckedCall(SourceLine site) noexcept
    : site_(site), outer_(std::exchange(innermost_call, this)), is_batch_(true) {}

CheckedCall::CheckedCall(const ChannelCore& channel, SourceLine site) noexcept
    : site_(site), outer_(std::exchange(innermost_call, this)) {
  if (channel.reactor_) enter(channel.reactor_->occupancy_);  // A handle may outlive its channel.
}

CheckedCall::CheckedCall(Reactor& reactor, SourceLine site) noexcept
    : site_(site), outer_(std::exchange(innermost_call, this)) {
  enter(reactor.occupancy_);
}

CheckedCall::CheckedCall(Reactor& reactor, const checked::Stack& stack) noexcept
    : site_(nullptr, 0), stack_(&stack), outer_(std::exchange(innermost_call, this)) {
  enter(reactor.occupancy_);
}

CheckedCall::~CheckedCall() {
  innermost_call = outer_;
  // The thread that has found this call is reading it.
  if (occupied_ != nullptr && occupied_->call.exchange(nullptr) != this) stand_still();
}

void CheckedCall::enter(Occupancy& occupancy) noexcept {
  for (const CheckedCall* call = outer_; call != nullptr; call = call->outer_) {
    if (call->occupied_ == &occupancy) return;
  }
  const CheckedCall* other = nullptr;
  while (!occupancy.call.compare_exchange_weak(other, other == nullptr ? this : contested)) {
    // In a forked child, the other thread is the parent's.
    if (other != nullptr && occupancy.process != ::getpid()) return;
  }
  if (other == nullptr) {
    occupied_ = &occupancy;
    return;
  }
  if (other == contested) stand_still();

  const auto place_of = [](const CheckedCall& call) {
    return call.stack_ != nullptr ? checked::Place(*call.stack_) : checked::Place(call.site_);
  };
  checked::report("a channel is used by two threads at once",
                  {"one thread began a call, which has not returned", place_of(*other)},
                  {"another thread began a call", place_of(*this)},
                  "A channel, its handles and its scopes belong to one thread at a time, and so "
                  "does a poller with all of its channels.");
}

void CheckedCall::note_staged(const ibv_send_wr& request, const Slices& local) const {
  if (outer_ == nullptr || !outer_->is_batch_) return;
  for (const RawSlice& slice : local) outer_->staged_.push_back({&request, slice, site_});
}

}  // namespace detail

namespace checked {

void Ledger::open(detail::ChannelCore& channel) {
  if (!is_on()) return;
  channel.ledger_ = std::make_shared<Ledger>(channel);
  channel.native_ = &channel.ledger_->stand_in_;
}

void Ledger::bypass(detail::ChannelCore& channel) noexcept {
  if (channel.ledger_) channel.native_ = channel.ledger_->queue_pair_;
}

void Ledger::expect_alive(const RawSlice& slice) noexcept {
  if (!slice.region->is_gone) return;
  if (const detail::SourceLine* site = current_site()) report_dangling(slice, *site);
  report_dangling(slice, Stack::here());
}

Ledger::Ledger(detail::ChannelCore& channel)
    : channel_(channel),
      queue_pair_(channel.native_),
      stand_in_{.context = &stand_in_context(), .qp_context = this},
      driver_bytes_(bytes_that_the_driver_writes(channel.qp_.context())) {}

ibv_context& Ledger::stand_in_context() noexcept {
  static ibv_context context{.ops = {.post_send = post_send, .post_recv = post_receive}};
  return context;
}

const detail::SourceLine* Ledger::current_site() noexcept {
  const CheckedCall* call = innermost_call;
  return call != nullptr && call->stack_ == nullptr ? &call->site_ : nullptr;
}

int Ledger::post_send(ibv_qp* stand_in, ibv_send_wr* chain, ibv_send_wr** rejected) noexcept {
  Ledger& self = *static_cast<Ledger*>(stand_in->qp_context);
  const std::size_t first = self.sends_.size();
  for (const ibv_send_wr* request = chain; request != nullptr; request = request->next) {
    self.record(*request);
  }
  forget_staged(chain);
  const int error = ibv_post_send(self.queue_pair_, chain, rejected);
  // Not sooner: the post copies inline data, which a later read in the chain may overwrite.
  self.poison_from(self.sends_, first);
  return error;
}

int Ledger::post_receive(ibv_qp* stand_in, ibv_recv_wr* chain, ibv_recv_wr** rejected) noexcept {
  Ledger& self = *static_cast<Ledger*>(stand_in->qp_context);
  if (const detail::SourceLine* site = current_site()) {
    const std::size_t first = self.receives_.size();
    for (const ibv_recv_wr* request = chain; request != nullptr; request = request->next) {
      self.record_local(self.describe(request->wr_id, *site), sges_of(*request), true, {},
                        self.receives_);
    }
    self.poison_from(self.receives_, first);
  }
  return ibv_post_recv(self.queue_pair_, chain, rejected);
}

detail::SourceLine Ledger::site_of(const ibv_send_wr& request) noexcept {
  // Of a write or read that has been split, only the last part has been noted.
  for (const ibv_send_wr* part = &request; part != nullptr; part = part->next) {
    for (const CheckedCall* call = innermost_call; call != nullptr; call = call->outer_) {
      std::optional<detail::SourceLine> found;
      for (const auto& [staged, memory, site] : call->staged_) {
        if (staged != part) continue;
        if (memory.bytes != 0 && memory.region->is_gone) report_dangling_in_batch(memory, site);
        found = site;
      }
      if (found) return *found;
    }
  }
  return *current_site();
}

void Ledger::forget_staged(const ibv_send_wr* chain) noexcept {
  // A batch's chain is one array.
  const ibv_send_wr* last = chain;
  while (last->next != nullptr) last = last->next;
  for (CheckedCall* call = innermost_call; call != nullptr; call = call->outer_) {
    std::erase_if(call->staged_, [&](const CheckedCall::Staged& staged) {
      return !std::less()(staged.request, chain) && !std::less()(last, staged.request);
    });
  }
}

Request Ledger::describe(std::uint64_t id, detail::SourceLine site) const {
  const detail::RequestId request{id};
  const detail::WorkQueue& queue = channel_.queue_of(request.operation());
  return {phrase_for(request.operation()), channel_.peer, site, &queue,
          request.sequence(queue.completed)};
}

void Ledger::record(const ibv_send_wr& native) {
  const detail::RequestId id{native.wr_id};
  // The fence of an unchecked call counts too.
  if ((native.send_flags & IBV_SEND_FENCE) != 0) {
    last_fence_ = id.sequence(channel_.sends.completed);
  }
  if (current_site() == nullptr) return;

  const Request request = describe(native.wr_id, site_of(native));
  const Operation operation = id.operation();
  const std::span<const ibv_sge> sges = sges_of(native);
  // Inline data is copied by the post, whatever fence stands before it.
  const bool is_inline = (native.send_flags & IBV_SEND_INLINE) != 0;
  record_local(request, sges, operation == Operation::read || operation == Operation::atomic,
               {.is_send_queue = true, .fence = is_inline ? 0 : last_fence_}, sends_);

  if (operation == Operation::atomic) {
    const auto& target = native.wr.atomic;
    record_remote(request, operation, {target.rkey, target.remote_addr, sizeof target.swap});
  } else if (operation != Operation::send && !sges.empty()) {
    const std::uint64_t bytes = std::transform_reduce(sges.begin(), sges.end(), std::uint64_t{0},
                                                      std::plus(), std::mem_fn(&ibv_sge::length));
    record_remote(request, operation, {native.wr.rdma.rkey, native.wr.rdma.remote_addr, bytes});
  }
}

void Ledger::record_local(const Request& request, std::span<const ibv_sge> sges, bool is_written,
                          Ordering ordering, Entries& entries) {
  for (const ibv_sge& sge : sges) {
    entries.push_back(lend({.request = request,
                            .range = {.address = sge.addr, .bytes = sge.length},
                            .is_written = is_written,
                            .domain = channel_.domain_,
                            .lkey = sge.lkey},
                           ordering));
    channel_.needs_attention_ = true;
  }
}

void Ledger::record_remote(const Request& request, Operation operation, Range range) {
  const Loan loan{request, range};
  const auto expect_none_in = [&](const RemoteLoans& loans) {
    const Loan* earlier = loans.index.find(
        range, [this](const Loan& other) { return other.request.sequence >= last_fence_; });
    if (earlier == nullptr) return;
    report("two requests in flight overlap at the peer, and one of them writes",
           posting_of(*earlier, "reads the peer's"), posting_of(loan, "writes the peer's"),
           "Wait for the first before posting the second, or give the second {.fence = true}.");
  };
  // The peer keeps writes in order, and atomics among themselves.
  if (operation != Operation::read) expect_none_in(remote_reads_);
  if (operation == Operation::write) return expect_none_in(remote_atomics_);
  RemoteLoans& loans = operation == Operation::read ? remote_reads_ : remote_atomics_;
  loans.entries.push_back(loans.index.add(loan));
}

void Ledger::poison_from(const Entries& entries, std::size_t first) const noexcept {
  detail::Sequence sequence = 0;
  std::size_t spared = 0;
  for (std::size_t i = first; i < entries.size(); ++i) {
    const Loan& loan = entries[i]->second;
    if (std::exchange(sequence, loan.request.sequence) != loan.request.sequence) {
      spared = driver_bytes_;
    }
    if (loan.is_written) poison(entries[i], spared);
    spared -= std::min<std::size_t>(spared, loan.range.bytes);
  }
}

bool Ledger::settle() noexcept {
  const auto settle = [this](Entries& entries, const detail::WorkQueue& queue, auto give_back) {
    while (!entries.empty() &&
           (!channel_.is_open() || entries.front()->second.request.sequence <= queue.completed)) {
      give_back(entries.front());
      entries.pop_front();
    }
  };
  settle(sends_, channel_.sends, take_back);
  settle(receives_, channel_.receives, take_back);
  for (RemoteLoans* loans : {&remote_reads_, &remote_atomics_}) {
    settle(loans->entries, channel_.sends, [loans](auto entry) { loans->index.remove(entry); });
  }
  return !sends_.empty() || !receives_.empty();
}

}  // namespace checked
}  // namespace verbena
