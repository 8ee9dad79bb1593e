#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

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

  const messaging::Greeting& greeting() const noexcept { return greeting_; }
  Channel& channel() noexcept { return channel_; }
  const Channel& channel() const noexcept { return channel_; }

  // Out. Each frame needs one of `room()`.

  std::size_t room() const noexcept { return core_.sends.room(); }
  bool has_room() const noexcept { return core_.sends.posted < core_.sends.limit; }
  std::size_t inline_bytes() const noexcept { return core_.max_inline_bytes_; }
  Slice<std::byte> staging() noexcept { return local_.slice(0, greeting_.ring_bytes); }

  /// Ordinary memory as a slice. The device copies up to `inline_bytes()` without looking at a key.
  Slice<const std::byte> as_inline(std::span<const std::byte> bytes) const noexcept {
    return Slice<const std::byte>(RawSlice{reinterpret_cast<std::uintptr_t>(bytes.data()),
                                           bytes.size(), local_.raw().region});
  }

  [[gnu::always_inline]] Sequence send_short(std::span<const std::byte> message) {
    return core_.post<Operation::send>(as_inline(message), {}, {}, {});
  }
  void aim_at(RemoteBytes area) noexcept { peer_area_ = area; }
  Sequence write(Slice<const std::byte> from, std::size_t offset, messaging::Tag tag, bool signal);

  /// If not, it sees to it that a completion will tell.
  bool has_completed(Sequence request) {
    if (request <= core_.sends.completed) return true;
    if (is_open()) core_.ask_for_completion(Operation::send, request);
    return false;
  }
  /// Waits briefly for a request, and else ends the channel. Returns whether it succeeded.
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
  std::size_t receive_batch() const noexcept { return receive_batch_; }
  void post_receives();

  // Progress.

  std::uint64_t progress() const noexcept {
    return core_.sends.completed + core_.receives.completed + (is_open() ? 0 : 1);
  }
  void poll() {
    if (!core_.reactor().poll()) core_.notice_farewell();
  }
  /// Waits until `progress()` is no longer `seen`, or returns false at the deadline.
  bool wait(std::uint64_t seen, Deadline deadline) {
    return core_.reactor().wait_until([&] { return progress() != seen || core_.notice_farewell(); },
                                      deadline);
  }

  // The end.

  bool is_open() const noexcept { return core_.is_open(); }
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
  Slice<std::byte> greeting_place(std::size_t index);

  ChannelCore& core_;
  Sequence taken_;
  std::size_t depth_;
  std::size_t receive_batch_;
  Sequence slot_mask_;
  std::byte* slots_ = nullptr;
  RemoteBytes peer_area_;
  messaging::Greeting greeting_;
  /// The staging ring, the peer's greeting and this side's, and a slot for each receive.
  Buffer<std::byte> local_;
  Buffer<std::byte> area_;
  Channel channel_;  // Last, so that it has closed before its memory goes.
};

}  // namespace verbena::detail
