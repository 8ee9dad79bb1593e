#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <verbena/channel/channel.hpp>
#include <verbena/channel/message.hpp>

#include "channel/messenger/wire.hpp"

namespace verbena::detail {

/// A channel as a messenger uses it: its registered memory, a full queue of receives, and frames in
/// and out. Nothing here waits or polls unless it says so.
class MessengerLink {
 public:
  /// Posts the receives, and then the greeting.
  MessengerLink(Channel channel, const MessengerOptions& options);
  MessengerLink(const MessengerLink&) = delete;
  MessengerLink& operator=(const MessengerLink&) = delete;

  const messaging::Greeting& greeting() const noexcept { return greeting_; }
  Channel& channel() noexcept { return channel_; }
  const Channel& channel() const noexcept { return channel_; }

  // Out. Each frame needs one of `room()`.

  std::size_t room() const noexcept { return core_.sends.room(); }
  bool has_room() const noexcept { return core_.sends.posted < core_.sends.limit; }
  std::size_t inline_bytes() const noexcept { return core_.max_inline_bytes_; }
  std::span<std::byte> staging() noexcept { return {local_.data(), greeting_.ring_bytes}; }

  /// Whether a write of so many bytes can come from any memory, and is done with it at once.
  bool inlines_write(std::size_t bytes) const noexcept { return bytes <= most_inline_write_bytes_; }

  void aim_at(const messaging::Greeting& peer) noexcept;

  // These fill in a request that is kept ready, since the checks of `ChannelCore::post` would be a
  // good part of the cost.

  /// Up to `inline_bytes()` of any memory. It sets `sequence` first, so that the caller has nothing
  /// to keep across the post.
  [[gnu::always_inline]] void send_inline(std::span<const std::byte> message, Sequence& sequence) {
    ChannelCore& core = core_;
    sge_.addr = reinterpret_cast<std::uintptr_t>(message.data());
    sge_.length = static_cast<std::uint32_t>(message.size());
    send_.send_flags = IBV_SEND_INLINE;
    sequence = core.number(send_, Operation::send, false);
    ChannelCore::count(core.counters_, Operation::send, message.size());
    core.ring(send_);
  }
  /// As much of any memory as it `inlines_write`.
  Sequence write(std::span<const std::byte> from, std::size_t offset, messaging::Tag tag,
                 bool signal = false) {
    return post_write(from, offset, tag, from.empty() ? 0 : inline_write_flags_, signal);
  }
  /// The run of the staging ring is the device's until the request completes.
  Sequence write_staged(std::span<const std::byte> run, std::size_t offset, messaging::Tag tag,
                        bool signal) {
    return post_write(run, offset, tag, 0, signal);
  }
  Sequence write_in_place(Slice<const std::byte> from, std::size_t offset, messaging::Tag tag);

  /// If not, it sees to it that a completion will tell.
  bool has_completed(Sequence request) {
    if (request <= core_.sends.completed) return true;
    if (is_open()) core_.ask_for_completion(Operation::send, request);
    return false;
  }
  /// Waits for a request, briefly, and else ends the channel. Returns whether it succeeded.
  bool settle(Sequence request) noexcept;

  // In.

  std::span<const std::byte> area() const noexcept { return area_; }
  bool has_arrival() const noexcept { return taken_ != core_.receives.completed; }
  const Arrival& arrival() const noexcept { return core_.arrival(taken_ + 1).value; }
  /// The memory of its receive.
  const std::byte* arrival_data() const noexcept { return slot(taken_ + 1); }
  std::span<const std::byte> peer_greeting() const noexcept;
  void pop_arrival() noexcept { ++taken_; }

  std::size_t receives_to_post() const noexcept { return taken_ + depth_ - core_.receives.posted; }
  /// How many of them make it worth while.
  std::size_t receive_batch() const noexcept { return receives_.size(); }
  bool has_batch_to_post() const noexcept { return taken_ >= batch_due_; }
  void post_receives();

  // Progress.

  std::uint64_t progress() const noexcept {
    return core_.sends.completed + core_.receives.completed + (is_open() ? 0 : 1);
  }
  void poll() {
    if (!core_.reactor().poll()) core_.notice_farewell();
  }
  /// Waits until `progress()` is no longer `seen`, or returns false at the deadline. A peer that
  /// closes wakes this with an empty message, for which a receive is always posted.
  bool wait(std::uint64_t seen, Deadline deadline) {
    return core_.reactor().wait_until([&] { return progress() != seen; }, deadline);
  }

  // The end.

  bool is_open() const noexcept { return core_.is_open(); }
  bool is_inherited() const noexcept { return core_.is_inherited(); }
  bool peer_has_closed() const noexcept { return core_.state() == ChannelState::peer_closed; }
  /// Ends the channel, unless it has ended.
  void fail(Error why) noexcept { core_.end(ChannelState::failed, std::move(why)); }
  Error error(std::error_code code, Operation operation, std::string cause,
              std::string remedy = {}) const {
    return core_.make_error(code, operation, std::move(cause), std::move(remedy));
  }
  /// Ends the channel over a message of `size` bytes, of which `done` have moved.
  void abandon(Operation operation, std::uint64_t done, std::uint64_t size) noexcept;
  [[noreturn]] void throw_ended(Operation operation) const;

 private:
  std::byte* slot(Sequence receive) const noexcept {
    return slots_ + (receive & slot_mask_) * messaging::short_bytes;
  }
  Sequence post_write(std::span<const std::byte> from, std::size_t offset, messaging::Tag tag,
                      unsigned flags, bool signal);

  ChannelCore& core_;
  Sequence taken_;
  /// When so many have been taken, a batch of receives is to be posted.
  Sequence batch_due_ = 0;
  std::size_t depth_;
  Sequence slot_mask_;
  std::byte* slots_ = nullptr;
  std::uint32_t local_key_ = 0;
  unsigned inline_write_flags_ = IBV_SEND_INLINE;
  std::size_t most_inline_write_bytes_ = inline_bytes();
  ibv_sge sge_{};
  ibv_send_wr send_{.sg_list = &sge_, .num_sge = 1, .opcode = IBV_WR_SEND};
  ibv_send_wr write_{.sg_list = &sge_, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM};
  /// Apart, since a device may load `num_sge` and `opcode` as one word, and stall on a fresh half.
  ibv_send_wr empty_write_{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM};
  struct Receive {
    ibv_recv_wr request;
    ibv_sge sge;
  };
  /// A chain, of which the end is posted.
  std::vector<Receive> receives_;
  RemoteBytes peer_area_;
  messaging::Greeting greeting_;
  /// The staging ring, and a slot for each receive.
  Buffer<std::byte> local_;
  Buffer<std::byte> area_;
  Channel channel_;  // Last, so that it has closed before its memory goes.
};

}  // namespace verbena::detail
