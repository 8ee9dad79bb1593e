#pragma once

#include <optional>
#include <span>

#include <verbena/asio/detail/channel_attempts.hpp>
#include <verbena/channel/messenger.hpp>

/// A messenger's operations as attempts. It allows one in each direction at a time, so these do all
/// of their work in `start`, and only one that has been tried can be midway.
namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

template <>
struct SubjectTraits<Messenger> {
  static Source source(Messenger& messenger) { return source_of(messenger.channel()); }
  static Error::Details peer(const Messenger& messenger) {
    return SubjectTraits<Channel>::peer(messenger.channel());
  }
};

class SendMessage : public EndsInStart {
 public:
  explicit SendMessage(MessageBytes message) noexcept : message_(message) {}

  bool start(Messenger& messenger) {
    was_tried_ = true;
    return messenger.try_send(message_);
  }
  bool is_committed(const Messenger& messenger) const noexcept {
    return was_tried_ && messenger.send_is_midway();
  }
  bool cancel(Messenger& messenger) const noexcept {
    if (was_tried_) messenger.cancel_send();
    return false;
  }

 private:
  MessageBytes message_;
  bool was_tried_ = false;
};

class SendMessages : public EndsInStart {
 public:
  using Result = std::size_t;

  explicit SendMessages(std::span<const MessageBytes> messages) noexcept : messages_(messages) {}

  bool start(Messenger& messenger) {
    was_tried_ = true;
    messenger.batch([&] {
      while (sent_ < messages_.size() && messenger.try_send(messages_[sent_])) ++sent_;
    });
    return sent_ == messages_.size();
  }
  Result result() const noexcept { return sent_; }
  Result result_of_failure() const noexcept { return sent_; }
  bool is_committed(const Messenger& messenger) const noexcept {
    return was_tried_ && (sent_ != 0 || messenger.send_is_midway());
  }
  bool cancel(Messenger& messenger) const noexcept {
    if (was_tried_) messenger.cancel_send();
    return false;
  }

 private:
  std::span<const MessageBytes> messages_;
  std::size_t sent_ = 0;
  bool was_tried_ = false;
};

class SendInPlace : public EndsInStart {
 public:
  explicit SendInPlace(Slice<const std::byte> message) noexcept : message_(message) {}

  bool start(Messenger& messenger) {
    if (!std::exchange(was_tried_, true)) pending_ = messenger.start_send_in_place(message_);
    return pending_.test();
  }
  bool is_committed(const Messenger& messenger) const noexcept {
    return was_tried_ && messenger.send_is_midway();
  }
  bool cancel(Messenger& /*messenger*/) noexcept { return was_tried_ && pending_.cancel(); }

 private:
  Slice<const std::byte> message_;
  PendingSend pending_;
  bool was_tried_ = false;
};

/// The stream has ended once this has been tried, whether or not anybody waits for the rest.
class Shutdown : public EndsInStart {
 public:
  bool start(Messenger& messenger) {
    was_tried_ = true;
    return messenger.try_shutdown();
  }
  bool is_committed(const Messenger& /*messenger*/) const noexcept { return was_tried_; }
  bool cancel(Messenger& /*messenger*/) const noexcept { return false; }

 private:
  bool was_tried_ = false;
};

class ReceiveMessage : public EndsInStart {
 public:
  using Result = std::optional<std::size_t>;

  explicit ReceiveMessage(MessageBuffer into) noexcept : into_(into) {}

  bool start(Messenger& messenger) {
    was_tried_ = true;
    const Receipt receipt = messenger.try_receive(into_);
    if (receipt.status == Receipt::Status::not_yet) return false;
    if (receipt.status != Receipt::Status::end_of_stream) size_ = receipt.size;
    if (receipt.status == Receipt::Status::short_buffer) {
      size_ = messenger.receive(into_, no_wait);  // Throws `ShortBuffer`.
    }
    return true;
  }
  Result result() const noexcept { return size_; }
  Result result_of_failure() const noexcept { return size_; }
  bool is_committed(const Messenger& messenger) const noexcept {
    return was_tried_ && messenger.receive_is_midway();
  }
  bool cancel(Messenger& messenger) const noexcept {
    if (was_tried_) messenger.cancel_receive();
    return false;
  }

 private:
  MessageBuffer into_;
  Result size_;
  bool was_tried_ = false;
};

/// For `Retry`: empty for "not yet", and otherwise `message`, or nothing at the end of the stream.
template <class Message>
std::optional<std::optional<Message>> outcome_of(const Receipt& receipt, Message message) {
  if (receipt.status == Receipt::Status::not_yet) return std::nullopt;
  if (!receipt.has_message()) return std::optional<Message>();
  return std::optional(std::move(message));
}

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
