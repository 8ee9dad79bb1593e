#pragma once

#include "pair_test.hpp"

namespace verbena::bench {

/// Sends and receives are each posted, and each awaited, in order of their numbers.
/// Receives may still be posted when the link is destroyed.
template <class L>
concept MessageLink = Link<L> && requires(L link, std::uint64_t message) {
  link.post_send(message);
  link.await_send(message);  // Returns when the outbox slot may be written again.
  link.post_receive(message);
  link.await_receive(message);
};

/// The steps that the two-sided workloads are made of, each within the window.
template <MessageLink L>
class Mailbox {
 public:
  Mailbox(const Trial& trial, typename L::Library& library, const Layout& layout)
      : layout_(layout), payload_(trial.payload()), link_(library, trial.partner, layout) {
    if (layout.has_inbox) post_receives();
  }

  [[nodiscard]] const Layout& layout() const { return layout_; }

  /// Needs room in the window.
  void send() {
    payload_.produce(link_.outbox(sent_), sent_);
    link_.post_send(sent_++);
  }

  void make_room_to_send() {
    if (sent_ - retired_ == layout_.window) link_.await_send(retired_++);
  }

  void finish_sends() {
    while (retired_ != sent_) link_.await_send(retired_++);
  }

  void receive() {
    link_.await_receive(received_);
    payload_.consume(link_.inbox(received_), received_);
    ++received_;
  }

  void post_receives() {
    while (posted_ - received_ < layout_.window) link_.post_receive(posted_++);
  }

 private:
  Layout layout_;
  Payload payload_;
  std::uint64_t sent_ = 0;
  std::uint64_t retired_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t received_ = 0;
  L link_;
};

/// Ping-pong. Receives are posted ahead, and all upkeep happens while a message is under way.
template <MessageLink L>
class SendLatency final : public Workload {
 public:
  SendLatency(const Trial& trial, typename L::Library& library)
      : i_lead_(trial.partner.i_lead()), mailbox_(trial, library, trial.layout(8)) {}

  [[nodiscard]] Metering metering() const override {
    return round_trip_metering(mailbox_.layout());
  }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    if (i_lead_) {
      send();
      watch.start();
    }
    // The leader times from just after one of its sends to just after the next.
    for (std::uint64_t i = 0; i < count; ++i) {
      mailbox_.receive();
      // The last reply is followed by two messages: the leader's last, and its next pass's first.
      if (!i_lead_ && i + 1 == count) mailbox_.post_receives();
      send();
      if (i_lead_) watch.tick();
    }
    if (i_lead_) {
      watch.stop();
    } else {
      mailbox_.receive();
      mailbox_.post_receives();
    }
    mailbox_.finish_sends();
  }

 private:
  void send() {
    mailbox_.send();
    mailbox_.post_receives();
    mailbox_.make_room_to_send();
  }

  bool i_lead_;
  Mailbox<L> mailbox_;
};

/// A stream, one call for each message. The receiver holds the stopwatch.
template <MessageLink L>
class SendRate final : public Workload {
 public:
  SendRate(const Trial& trial, typename L::Library& library)
      : mailbox_(trial, library, trial.stream_layout(!trial.partner.i_lead())) {}

  [[nodiscard]] Metering metering() const override { return stream_metering(mailbox_.layout()); }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    if (mailbox_.layout().has_outbox) return send(count);
    watch.start();
    for (std::uint64_t i = 0; i < count; ++i) {
      mailbox_.receive();
      mailbox_.post_receives();
      watch.tick();
    }
    watch.stop();
  }

 private:
  void send(std::uint64_t count) {
    for (std::uint64_t i = 0; i < count; ++i) {
      mailbox_.make_room_to_send();
      mailbox_.send();
    }
    mailbox_.finish_sends();
  }

  Mailbox<L> mailbox_;
};

}  // namespace verbena::bench
