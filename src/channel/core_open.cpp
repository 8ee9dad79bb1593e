#include <unistd.h>

#include <algorithm>
#include <bit>
#include <exception>
#include <format>

#include <verbena/channel/core.hpp>

#include "channel/checked.hpp"
#include "channel/farewell.hpp"
#include "verbs/soft_roce.hpp"

namespace verbena::detail {
namespace {

constexpr std::uint32_t default_depth = 256;
/// With the probe's slot and a driver's own, this stays within a ring of 64.
constexpr std::uint32_t default_poller_depth = 60;
/// Soft-RoCE takes 512 bytes a send, so a ring of 64 would be half of an idle channel's memory.
constexpr std::uint32_t soft_roce_poller_sends = 30;
constexpr std::uint32_t default_slices = 4;
constexpr std::uint32_t most_depth = 1U << 24;

static_assert(most_depth < RequestId::sequence_mask);

/// As seldom as perftest where the queue is deep enough, and else so that it stays mostly full.
std::uint32_t signal_interval_for(std::uint32_t depth) {
  return depth >= default_depth ? 100 : std::max(depth / 4, 1U);
}

[[noreturn]] void refuse_options(std::string cause) {
  throw Error(Errc::invalid_argument, {.operation = "create a channel", .cause = std::move(cause)});
}

/// What was asked for, which must lie within the limit, or else as much of the default as fits.
std::uint32_t choose(std::string_view name, std::optional<std::uint32_t> wanted,
                     std::uint32_t by_default, std::uint32_t most, const Context& context) {
  if (wanted && (*wanted == 0 || *wanted > most)) {
    refuse_options(
        std::format("{} is {}, and {} allows 1 to {}", name, *wanted, context.name(), most));
  }
  return wanted.value_or(std::min(by_default, most));
}

}  // namespace

ChannelCore::ChannelCore(const ProtectionDomain& pd, const ChannelOptions& options)
    : has_poller(options.poller.reactor != nullptr),
      token(options.token),
      peer(options.peer),
      rank(options.rank),
      domain_(pd.native()),
      needs_attention_(has_poller),
      reactor_(options.poller.reactor),
      probe_(options.probe),
      process_(::getpid()),
      exceptions_at_start_(std::uncaught_exceptions()) {
  const Context& context = pd.context();
  if (has_poller && reactor_->context_ != context) {
    refuse_options("the poller was made for another context than the domain's");
  }
  if (options.queue_pair.srq != nullptr) refuse_options("a channel has its own receive queue");
  const std::chrono::milliseconds probe_interval = options.probe_interval_on(context);
  if (probe_interval.count() <= 0) refuse_options("probe_interval must be positive");

  const ibv_device_attr& device = context.attributes();
  const std::uint32_t slots = std::min(static_cast<std::uint32_t>(device.max_qp_wr), most_depth);
  const std::uint32_t depth = has_poller ? default_poller_depth : default_depth;
  const std::uint32_t send_depth =
      has_poller && is_soft_roce(context) ? soft_roce_poller_sends : depth;
  sends.depth = choose("send_depth", options.send_depth, send_depth, slots - 1, context);
  receives.depth = choose("receive_depth", options.receive_depth, depth, slots, context);
  max_slices_ = choose("max_slices", options.max_slices, default_slices,
                       std::min(static_cast<std::uint32_t>(device.max_sge), most_slices), context);
  max_read_slices_ = device.max_sge_rd > 0
                         ? std::min(static_cast<std::uint32_t>(device.max_sge_rd), max_slices_)
                         : max_slices_;

  QueuePairOptions qp = options.queue_pair;
  qp.send_depth = sends.depth + 1;  // One slot is kept for a probe.
  qp.receive_depth = receives.depth;
  qp.send_sges = qp.receive_sges = max_slices_;
  qp.access = qp.access | Remote::write;

  arrival_mask_ = std::bit_ceil(receives.depth) - 1;
  arrivals_ = std::make_unique<ResultSlot<Arrival>[]>(arrival_mask_ + 1);
  farewells_ = pd.allocate<std::uint64_t>(Farewell::buffer_words, Remote::write);
  request_ = {.sg_list = &sge_, .num_sge = 1};
  receive_request_ = {.sg_list = &sge_, .num_sge = 1};

  if (!has_poller) reactor_ = std::make_shared<Reactor>(context, false);
  seat_ = reactor_->join(*this, qp.send_depth + qp.receive_depth, probe_interval);
  id_base_ = RequestId::base(seat_.index);
  try {
    prepared_ = pd.create_qp(reactor_->queues_[seat_.queue].cq, qp);
  } catch (...) {
    reactor_->leave(*this, seat_);
    throw;
  }
}

ChannelCore::~ChannelCore() { abandon(); }

void CoreRef::destroy(ChannelCore* core) noexcept { delete core; }

ChannelEndpoint ChannelCore::endpoint() const {
  return {prepared_.endpoint(), farewells_.remote().slice(0, Farewell::words)};
}

void ChannelCore::handshake(const ChannelEndpoint& remote) {
  Farewell::check_place(remote.farewell);
  qp_ = std::move(prepared_).handshake(remote.queue_pair);
  open(remote);
}

void ChannelCore::assume_connected(const ChannelEndpoint& remote, std::shared_ptr<void> keeper) {
  Farewell::check_place(remote.farewell);
  qp_ = std::move(prepared_).assume_connected(remote.queue_pair);
  keeper_ = std::move(keeper);
  open(remote);
}

void ChannelCore::open(const ChannelEndpoint& remote) {
  if (peer.empty()) peer = to_string(remote.queue_pair);
  native_ = qp_.native();
  checked::Ledger::open(*this);
  cq_ = qp_.send_cq().native();
  peer_farewell_ = remote.farewell;
  max_message_bytes_ = qp_.path().max_message_bytes;
  max_inline_bytes_ = qp_.capacity().max_inline_data;
  sends.limit = sends.depth;
  receives.limit = receives.depth;

  // Without probes, nothing could reveal the end of an unsignalled request.
  const bool can_probe = remote.queue_pair.allows_writes || probe_ == Probe::always;
  if (can_probe) longest_signal_interval_ = signal_interval_for(sends.depth);
  signal_due_ = signal_interval_ = longest_signal_interval_;
  if (!can_probe) probe_ = Probe::never;
  if (probe_ == Probe::always) peer_is_ready = true;
}

ChannelCounters ChannelCore::counters() const noexcept {
  ChannelCounters totals = counters_;
  totals.receives = receives.completed;
  totals.work_requests = sends.posted;
  totals.doorbells = sends.posted - chained_;
  return totals;
}

}  // namespace verbena::detail
