#pragma once

#include <optional>

#include "channel/messenger/link.hpp"
#include "channel/messenger/receiver.hpp"
#include "channel/messenger/sender.hpp"

namespace verbena::detail {

/// What a `Messenger` and its pending operations share: both directions, and the one loop that
/// drives them.
class MessengerCore {
 public:
  MessengerCore(Channel channel, const MessengerOptions& options);

  /// Repeats `attempt` whenever a completion comes, until it returns true or the deadline passes.
  /// The last attempt follows the last poll, which is what `Messenger::progress` promises.
  template <class Attempt>
  bool persist(Deadline deadline, Attempt attempt) {
    for (bool is_last = false;;) {
      const std::uint64_t seen = link.progress();
      if (attempt()) return true;
      if (started_send_ || started_receive_) advance_started();
      if (is_last) return false;
      if (deadline == no_wait) {
        link.poll();
        if (link.progress() == seen) return false;
        is_last = true;
      } else {
        sender.flush();
        is_last = !link.wait(seen, deadline) || deadline.expired();
      }
    }
  }

  /// The first wait of a blocking receive, with as little as can be between its end and the caller.
  /// Returns whether it has waited and something has come.
  bool wait_if_idle(Deadline deadline) {
    if (link.has_arrival() || !receiver.is_starved() || started_send_) return false;
    const std::uint64_t seen = link.progress();
    sender.flush();
    receiver.tidy();
    return link.wait(seen, deadline);
  }

  /// Hands every arrival to its direction. A violation ends the channel.
  void dispatch() noexcept {
    if (link.has_arrival()) dispatch_arrivals();
    receiver.tidy();
  }

  /// Says how far the connection has come, and whether giving up has ended it.
  Error timeout_error(Operation operation) const;

  // The operations behind `PendingSend` and `PendingReceive`. Each lasts until it is cancelled,
  // which harms nothing once it is done.

  void start_send(messaging::Outgoing message);
  bool wait_for_send(Deadline deadline);
  bool cancel_started_send() noexcept;
  void start_receive(std::span<std::byte> into);
  Receipt wait_for_receive(Deadline deadline);
  Receipt cancel_started_receive() noexcept;

  MessengerLink link;
  messaging::Sender sender;
  messaging::Receiver receiver;
  messaging::Terms terms;

 private:
  struct StartedSend {
    messaging::Outgoing message;
    bool is_done = false;
  };
  struct StartedReceive {
    messaging::Destination destination;
    Receipt receipt;
  };

  void dispatch_arrivals() noexcept;
  void meet_peer();
  void advance_started() noexcept;
  bool advance(StartedSend& send);
  bool advance(StartedReceive& receive);

  std::optional<StartedSend> started_send_;
  std::optional<StartedReceive> started_receive_;
  bool has_met_peer_ = false;
};

/// What a blocking receive makes of a final receipt. `link`, if any, names the peer.
std::optional<std::size_t> insist(const Receipt& receipt, const MessengerLink* link);

}  // namespace verbena::detail
