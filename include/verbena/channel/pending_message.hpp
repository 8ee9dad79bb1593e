#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include <verbena/channel/message.hpp>

namespace verbena {

class Messenger;

namespace detail {
class MessengerCore;
}

/// A message on its way out. Its memory is the messenger's until `wait` returns or throws, `test`
/// or `wait_for` returns true or throws, or `cancel` returns. Until then it keeps the connection
/// alive. Dropping it cancels.
///
/// Thread safety: one thread at a time, together with its messenger.
class PendingSend {
 public:
  /// One that has finished.
  PendingSend() noexcept = default;
  PendingSend(PendingSend&&) noexcept = default;
  PendingSend& operator=(PendingSend&& other) noexcept;
  ~PendingSend() { cancel(); }

  /// Cancels and throws at the deadline.
  void wait(Deadline deadline = {});
  /// Returns whether it has been sent by then, and throws if it has failed. Cancels nothing.
  [[nodiscard]] bool wait_for(Deadline timeout);
  [[nodiscard]] bool test() { return wait_for(no_wait); }

  /// Returns whether the message had been sent after all. If only a part had, the connection ends.
  bool cancel() noexcept;

 private:
  friend class Messenger;

  explicit PendingSend(std::shared_ptr<detail::MessengerCore> core) noexcept
      : core_(std::move(core)), was_sent_(false) {}

  std::shared_ptr<detail::MessengerCore> core_;
  bool was_sent_ = true;
};

/// A message on its way in, under the rules of `PendingSend`.
class PendingReceive {
 public:
  /// One that was cancelled.
  PendingReceive() noexcept = default;
  PendingReceive(PendingReceive&&) noexcept = default;
  PendingReceive& operator=(PendingReceive&& other) noexcept;
  ~PendingReceive() { cancel(); }

  /// As `Messenger::receive`. Cancels and throws at the deadline.
  std::optional<std::size_t> wait(Deadline deadline = {});
  /// Any status but `not_yet` is final, and is given again if asked again. Cancels nothing.
  [[nodiscard]] Receipt wait_for(Deadline timeout);
  [[nodiscard]] Receipt test() { return wait_for(no_wait); }

  /// Returns what had come after all. A message of up to `ring_bytes()` that nobody has asked about
  /// stays first in line. If a longer one is partly received, the connection ends.
  Receipt cancel() noexcept;

 private:
  friend class Messenger;

  explicit PendingReceive(std::shared_ptr<detail::MessengerCore> core) noexcept
      : core_(std::move(core)) {}

  std::shared_ptr<detail::MessengerCore> core_;
  Receipt receipt_;
};

}  // namespace verbena
