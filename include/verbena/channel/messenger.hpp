#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <verbena/channel/channel.hpp>
#include <verbena/channel/message.hpp>
#include <verbena/channel/pending_message.hpp>

namespace verbena {

/// Ordered, reliable messages of any length, from and into ordinary memory, with flow control.
/// Both ends of a `Channel` make one.
///
/// A message of up to `ring_bytes()` moves whole or not at all: a call that times out loses
/// nothing. A longer one moves piece by piece, as it is polled. Giving it up midway ends the
/// connection.
///
/// Each `try_` call polls once, or waits until its deadline, and then says "not yet" where the
/// plain call throws `Errc::timeout`. Every call throws `Error` once the connection has failed, but
/// only after the messages that had arrived have been received. One send and one receive may be in
/// progress at a time.
///
/// Thread safety: one thread at a time.
class Messenger {
 public:
  /// An empty handle, which can only be assigned, tested for emptiness and destroyed.
  Messenger() noexcept = default;
  /// Greets the peer, and does not wait: the first send waits for the peer's greeting. The channel
  /// must have no receive posted.
  explicit Messenger(Channel channel, const MessengerOptions& options = {});
  Messenger(Messenger&&) noexcept = default;
  Messenger& operator=(Messenger&&) noexcept = default;
  /// Closes the channel. Without a `shutdown`, the peer gets `Errc::peer_closed` in place of the
  /// end of the stream.
  ~Messenger() = default;

  explicit operator bool() const noexcept { return core_ != nullptr; }

  // Sending. Once a call has succeeded, its memory is free and the message needs no further call.
  // It may still be lost with the connection: only `shutdown` confirms that it has arrived.

  /// Waits while the receiver has no room.
  void send(MessageBytes message, Deadline deadline = {});
  /// After false, a message longer than `ring_bytes()` may be partly sent: call again with the same
  /// memory, or call `cancel_send`. The memory is touched only during these calls.
  [[nodiscard]] bool try_send(MessageBytes message, Deadline deadline = no_wait);
  /// Gives up the send in progress, if any. If it is partly sent, that ends the connection.
  void cancel_send() noexcept;
  /// Whether a message, of `try_send` or of a `PendingSend`, is partly sent.
  bool send_is_midway() const noexcept;
  /// Keeps the memory, and advances whenever this messenger waits or polls.
  [[nodiscard]] PendingSend start_send(MessageBytes message);

  /// The device reads the registered memory itself, with no copy on this side.
  void send_in_place(Slice<const std::byte> message, Deadline deadline = {});
  [[nodiscard]] PendingSend start_send_in_place(Slice<const std::byte> message);

  /// Room for a message of up to `ring_bytes()`, aligned to 8, to be filled and then committed. Any
  /// other sending call drops the reservation.
  [[nodiscard]] std::span<std::byte> reserve(std::size_t bytes, Deadline deadline = {});
  [[nodiscard]] std::optional<std::span<std::byte>> try_reserve(std::size_t bytes,
                                                                Deadline deadline = no_wait);
  /// Sends the first `bytes` of the reservation. It never waits.
  void commit(std::size_t bytes);

  /// Runs `fill()`, and packs the small messages that it sends into few requests. They leave when a
  /// pack is full, when a call has to wait, and when `fill` returns or throws. That never waits.
  template <std::invocable Fill>
  void batch(Fill&& fill) {
    begin_batch();
    try {
      fill();
    } catch (...) {
      end_batch();
      throw;
    }
    end_batch();
  }

  /// Ends this side's stream, and returns once all of it has reached the peer's memory. Receiving
  /// goes on. It may be called again after a timeout.
  void shutdown(Deadline deadline = {});
  [[nodiscard]] bool try_shutdown(Deadline deadline = no_wait);

  // Receiving. An empty optional is the end of the stream.

  /// Returns the size of the message. Throws `ShortBuffer` if it does not fit.
  [[nodiscard]] std::optional<std::size_t> receive(MessageBuffer into, Deadline deadline = {}) {
    const std::size_t size = receive_size(into, deadline);
    return size != detail::no_more_messages ? std::optional(size) : std::nullopt;
  }
  /// After `not_yet`, a message longer than `ring_bytes()` may be partly received: call again with
  /// the same memory, or call `cancel_receive`. The memory is touched only during these calls.
  [[nodiscard]] Receipt try_receive(MessageBuffer into, Deadline deadline = no_wait);
  /// Gives up the receive in progress, if any. If it is partly received, that ends the connection.
  void cancel_receive() noexcept;
  bool receive_is_midway() const noexcept;
  /// Keeps the memory, and advances whenever this messenger waits or polls.
  [[nodiscard]] PendingReceive start_receive(MessageBuffer into);

  /// The next message where it lies, aligned to 8, until `release` or the next receiving call. One
  /// longer than `ring_bytes()` is gathered on the heap. A timeout loses nothing, at any length.
  [[nodiscard]] std::optional<std::span<const std::byte>> borrow(Deadline deadline = {});
  [[nodiscard]] Receipt try_borrow(Deadline deadline = no_wait);
  /// Gives the borrowed message's room back to the sender.
  void release() noexcept;

  /// The same, in memory of its own.
  [[nodiscard]] std::optional<Bytes> receive_bytes(Deadline deadline = {});
  /// Replaces `into` if there is a message, and otherwise leaves it alone.
  [[nodiscard]] Receipt try_receive_bytes(Bytes& into, Deadline deadline = no_wait);

  // Event loops. After "not yet", sleep on `reactor()` or on the channel's `Poller`, and try again.

  Reactor& reactor() const noexcept { return channel().reactor(); }
  /// A call that said "not yet" will say so again until this number changes. Any poll can change
  /// it, also one made by a call for the other direction or by another channel of the poller.
  std::uint64_t progress() const noexcept { return reactor().progress(); }

  // The connection.

  /// For its peer, token, state, error and counters.
  const Channel& channel() const noexcept;
  bool is_open() const noexcept { return channel().is_open(); }
  void set_token(std::uint64_t token) noexcept;
  /// Ends it at once. The peer sees a crash.
  void abort() noexcept;

  /// These are this side's options until the peer's greeting has come, and then what both allow.
  std::size_t ring_bytes() const noexcept;
  std::uint64_t max_message_bytes() const noexcept;

 private:
  /// g++ returns an optional by way of a stalled load, which would double the cost of a receive.
  std::size_t receive_size(MessageBuffer into, Deadline deadline);
  void begin_batch() noexcept;
  void end_batch() noexcept;

  std::shared_ptr<detail::MessengerCore> core_;
};

}  // namespace verbena
