#pragma once

#include <span>

#include <verbena/asio/detail/messenger_attempts.hpp>
#include <verbena/asio/object.hpp>

namespace verbena::inline VERBENA_ASIO_NAMESPACE {

/// A `Messenger` whose operations are asynchronous. Each does what `Messenger`'s call of that name
/// does; token.hpp describes the last parameter. Its memory is borrowed until the handler runs.
///
/// Any number may wait at once. Each direction serves its own in the order of their start, so
/// messages of concurrent senders never mix.
///
/// An operation takes any cancellation, which like its deadline loses nothing. The exception is a
/// message that is midway, being longer than the ring or sent in place: it takes only terminal
/// cancellation, which ends the connection.
class AsyncMessenger : public AsyncObject<Messenger> {
 public:
  using AsyncObject::AsyncObject;
  AsyncMessenger(const executor_type& executor, Channel channel,
                 const MessengerOptions& options = {})
      : AsyncObject(executor, Messenger(std::move(channel), options)) {}

  template <class Token = DefaultToken>
  auto async_send(MessageBytes message, Token&& token = {}) {
    return initiate(Direction::out, "send", async_detail::SendMessage(message),
                    std::forward<Token>(token));
  }

  /// Sends them in a batch, and gives the number that were sent, also with an error code. Once that
  /// is above zero, it takes only terminal cancellation. The list is borrowed too.
  template <class Token = DefaultToken>
  auto async_send_many(std::span<const MessageBytes> messages, Token&& token = {}) {
    return initiate(Direction::out, "send", async_detail::SendMessages(messages),
                    std::forward<Token>(token));
  }

  template <class Token = DefaultToken>
  auto async_send_in_place(Slice<const std::byte> message, Token&& token = {}) {
    return initiate(Direction::out, "send", async_detail::SendInPlace(message),
                    std::forward<Token>(token));
  }

  /// Gives a `std::span<std::byte>`. Start no other send until `commit`.
  template <class Token = DefaultToken>
  auto async_reserve(std::size_t bytes, Token&& token = {}) {
    return retry(Direction::out, "send", std::forward<Token>(token),
                 [bytes](Messenger& messenger) { return messenger.try_reserve(bytes); });
  }
  void commit(std::size_t bytes) {
    apply([bytes](Messenger& messenger) { messenger.commit(bytes); });
  }

  /// Once its turn has come, cancelling only gives up the wait.
  template <class Token = DefaultToken>
  auto async_shutdown(Token&& token = {}) {
    return initiate(Direction::out, "shutdown", async_detail::Shutdown(),
                    std::forward<Token>(token));
  }

  // These give a `std::optional`, which is empty at the end of the stream.

  /// Gives the size. A short buffer throws `ShortBuffer`, or gives `Errc::message_too_large` and
  /// the size that is needed.
  template <class Token = DefaultToken>
  auto async_receive(MessageBuffer into, Token&& token = {}) {
    return initiate(Direction::in, "receive", async_detail::ReceiveMessage(into),
                    std::forward<Token>(token));
  }

  /// Gives `Bytes`. Cancelling it loses nothing, at any length.
  template <class Token = DefaultToken>
  auto async_receive_bytes(Token&& token = {}) {
    return retry(Direction::in, "receive", std::forward<Token>(token), [](Messenger& messenger) {
      Bytes message;
      const Receipt receipt = messenger.try_receive_bytes(message);
      return async_detail::outcome_of(receipt, std::move(message));
    });
  }

  /// The same for a `std::span<const std::byte>`, which lasts until `release` or the start of the
  /// next receive.
  template <class Token = DefaultToken>
  auto async_borrow(Token&& token = {}) {
    return retry(Direction::in, "receive", std::forward<Token>(token), [](Messenger& messenger) {
      const Receipt receipt = messenger.try_borrow();
      return async_detail::outcome_of(receipt, receipt.bytes());
    });
  }
  void release() {
    apply([](Messenger& messenger) { messenger.release(); });
  }
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE
