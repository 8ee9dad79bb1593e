#include "channel/messenger/link.hpp"

#include <algorithm>
#include <bit>
#include <format>
#include <ranges>

#include "channel/checked.hpp"
#include "verbs/extensions.hpp"

namespace verbena::detail {
namespace {

using messaging::Greeting;

constexpr std::size_t least_ring_option = 4096;
constexpr std::size_t longest_receive_chain = 32;

/// Frames that need no credit and may be on their way at once: the greeting, the end, and a credit
/// for each eighth of the area at most, and each quarter of the frames.
constexpr std::size_t most_control_frames = 2 + 8 + 4;

/// How long a message that is wholly posted may take to be acknowledged once it is cancelled.
constexpr std::chrono::milliseconds settling_time(200);

[[noreturn]] void refuse_messenger(std::string cause) {
  throw Error(Errc::invalid_argument,
              {.operation = "create a messenger", .cause = std::move(cause)});
}

Channel& vetted(Channel& channel, const MessengerOptions& options) {
  if (!channel) refuse_messenger("the channel is empty");
  if (const auto& error = channel.error()) throw Error(*error);
  if (channel.receive_room() != channel.receive_depth()) {
    refuse_messenger("the channel has receives posted");
  }
  if (channel.send_depth() < 2) refuse_messenger("the channel's send_depth must be at least 2");
  if (options.ring_bytes > Greeting::most_ring_bytes) {
    refuse_messenger(std::format("ring_bytes is {}, and the limit is {}", options.ring_bytes,
                                 Greeting::most_ring_bytes));
  }
  return channel;
}

/// The embedded device holds only some hundreds of frames for a peer that is stopped. One more
/// would have to wait, as a snapshot.
std::size_t receives_to_keep(const Channel& channel) {
  const std::size_t most = channel.pd().context().device().is_embedded() ? 256 : 4096;
  return std::min(channel.receive_depth(), most);
}

/// A queue too shallow to spare receives for control frames leans on the sender's retries.
std::uint16_t frames_for(std::size_t depth, std::size_t receive_batch) {
  const std::size_t spare = std::min(most_control_frames + receive_batch, depth / 2);
  return static_cast<std::uint16_t>(depth - spare);
}

}  // namespace

MessengerLink::MessengerLink(Channel channel, const MessengerOptions& options)
    : core_(*vetted(channel, options).core_),
      taken_(core_.receives.posted),
      depth_(receives_to_keep(channel)),
      slot_mask_(std::bit_ceil(depth_) - 1),
      receives_(std::clamp<std::size_t>(depth_ / 8, 1, longest_receive_chain)),
      channel_(std::move(channel)) {
  checked::Ledger::bypass(core_);
  const std::size_t ring = std::min(std::bit_ceil(std::max(options.ring_bytes, least_ring_option)),
                                    std::bit_floor(core_.max_message_bytes_));
  local_ = channel_.pd().allocate(ring + (slot_mask_ + 1) * messaging::short_bytes);
  slots_ = local_.data() + ring;
  local_key_ = local_.raw().region->lkey;
  area_ = channel_.pd().allocate(2 * ring, Remote::write);
  const RemoteBytes area = area_.remote();
  greeting_ = {.frames = frames_for(depth_, receive_batch()),
               .ring_bytes = static_cast<std::uint32_t>(ring),
               .area_key = area.rkey(),
               .area_address = area.address(),
               .max_message_bytes = options.max_message_bytes};

  if (const unsigned flags = long_inline_flags(channel_.pd().context()); flags != 0) {
    inline_write_flags_ = flags;
    most_inline_write_bytes_ = ring;
  }

  // Handles of earlier receives take their results now, so that no later post need ask.
  for (Sequence i = 0; i <= core_.arrival_mask_; ++i) core_.arrival(i).vacate();
  ibv_recv_wr* next = nullptr;
  for (Receive& receive : receives_ | std::views::reverse) {
    receive = {{.next = next, .sg_list = &receive.sge, .num_sge = 1},
               {.length = messaging::short_bytes, .lkey = local_key_}};
    next = &receive.request;
  }
  // The greetings borrow the rings: neither side writes to one before it has the other's greeting.
  core_.post_receive(local_.slice(0, Greeting::most_bytes), {});
  post_receives();
  const Bytes text = greeting_.encode();
  const Slice<std::byte> outgoing = area_.slice(0, text.size());
  std::ranges::copy(text, outgoing.begin());
  core_.post<Operation::send>(outgoing, {}, {.signal = true}, {});
}

std::span<const std::byte> MessengerLink::peer_greeting() const noexcept {
  const auto received = static_cast<Received>(arrival());
  return {local_.data(), received.is_write ? 0 : received.bytes};
}

void MessengerLink::aim_at(const Greeting& peer) noexcept {
  peer_area_ = peer.area();
  write_.wr.rdma.rkey = empty_write_.wr.rdma.rkey = peer.area_key;
}

Sequence MessengerLink::post_write(std::span<const std::byte> from, std::size_t offset,
                                   messaging::Tag tag, unsigned flags, bool signal) {
  // A probe may have taken the place that a pack or a reservation was counting on.
  if (!has_room()) [[unlikely]] {
    core_.make_room(Operation::write, 1, {});
  }
  sge_ = {reinterpret_cast<std::uintptr_t>(from.data()), static_cast<std::uint32_t>(from.size()),
          local_key_};
  ibv_send_wr& request = from.empty() ? empty_write_ : write_;
  request.send_flags = flags;
  request.imm_data = htobe32(tag.encode());
  request.wr.rdma.remote_addr = peer_area_.address() + offset;
  const Sequence sequence = core_.number(request, Operation::write, signal);
  ChannelCore::count(core_.counters_, Operation::write, from.size());
  ++core_.notifying_writes_;
  core_.ring(request);
  return sequence;
}

Sequence MessengerLink::write_in_place(Slice<const std::byte> from, std::size_t offset,
                                       messaging::Tag tag) {
  return core_.post<Operation::write>(from, peer_area_.sub_region_unchecked(offset, from.size()),
                                      {.immediate = tag.encode(), .signal = true}, {});
}

bool MessengerLink::settle(Sequence request) noexcept {
  if (request <= core_.sends.completed) return true;
  try {
    core_.await(Operation::send, request, settling_time);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void MessengerLink::post_receives() {
  while (receives_to_post() != 0 && is_open()) {
    // Neither the slots nor the ids wrap within a chain.
    const Sequence first = core_.receives.posted + 1;
    const auto chain = std::span(receives_).last(
        std::min({receives_to_post(), receives_.size(), slot_mask_ + 1 - (first & slot_mask_)}));
    std::uint64_t id = RequestId::make(core_.id_base_, first, Operation::receive);
    auto address = reinterpret_cast<std::uintptr_t>(slot(first));
#pragma GCC unroll 4
    for (Receive& receive : chain) {
      receive.request.wr_id = std::exchange(id, id + (1U << RequestId::operation_bits));
      receive.sge.addr = std::exchange(address, address + messaging::short_bytes);
    }
    core_.receives.posted += chain.size();
    batch_due_ = core_.receives.posted + receive_batch() - depth_;
    core_.ring(chain.front().request);
  }
}

void MessengerLink::abandon(Operation operation, std::uint64_t done, std::uint64_t size) noexcept {
  fail(error(Errc::cancelled, operation,
             std::format("a message of {} bytes was abandoned midway, after {}, which ends the "
                         "connection",
                         size, done),
             "Only a message of up to ring_bytes can be given up. Poll a longer one to its end."));
}

void MessengerLink::throw_ended(Operation operation) const {
  if (peer_has_closed() && operation == Operation::receive) {
    throw error(Errc::peer_closed, operation, "the peer closed the connection without a shutdown",
                "Call Messenger::shutdown there, so that the end of the stream can be trusted.");
  }
  const std::optional<Error>& why = core_.error();
  core_.throw_ended(operation, why && why->code() != Errc::cancelled);
}

}  // namespace verbena::detail
