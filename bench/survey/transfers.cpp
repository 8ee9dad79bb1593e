// The operations of verbs/, Channel and Messenger.

#include <array>

#include <verbena/verbena.hpp>

#include "side.hpp"

namespace verbena::bench {
namespace {

constexpr std::size_t most_slices = 16;
constexpr std::size_t datagram_bytes = 1024;

enum class Verb { send, write_with_immediate, send_to_srq, extended_send };

template <QpType Type>
class QueuePairWay final : public Way {
 public:
  QueuePairWay(Side& side, Verb verb) : side_(side), verb_(verb) {
    QueuePairOptions options{.send_sges = side.slice_count(),
                             .receive_sges = side.slice_count() + (Type == QpType::ud),
                             .extended = verb == Verb::extended_send};
    if (verb == Verb::send_to_srq) {
      srq_ = side.pd.create_srq({.depth = 128, .sges = side.slice_count()});
      options.srq = &srq_;
    }
    auto made = side.pd.create_qp<Type>(cq_, options);
    const Endpoint theirs = exchange_value(side.partner, made.endpoint());
    if constexpr (Type == QpType::ud) {
      qp_ = std::move(made);
      destination_ = qp_.address(theirs);
      send_.to(destination_);
    } else {
      qp_ = std::move(made).handshake(theirs);
    }
    side.partner.meet();
  }

  void expect(std::uint64_t message) override {
    if constexpr (Type == QpType::ud) {
      receive_.receive({header_, side_.inbox(message)});
    } else {
      receive_.receive(side_.scatter(message));
    }
    (srq_ ? receive_.post_on(srq_) : receive_.post_on(qp_)).check();
  }

  void send(Burst burst) override {
    for (auto n = burst.first; n < burst.end; ++n) {
      post(n, n + 1 == burst.end ? SendFlags::signaled : SendFlags::none);
    }
    is_sending_ = true;
  }

  void finish_sends() override {
    while (is_sending_) take_completions();
  }

  std::span<const std::byte> receive(std::uint64_t message) override {
    while (received_ <= message) take_completions();
    return side_.inbox(message);
  }

  void await_notice() { receive(received_); }

  /// Posts the request that `build` describes, and waits for it.
  template <class Build>
  Step step(Build build) {
    build(send_.flags(SendFlags::signaled));
    return [this] {
      send_.post_on(qp_).check();
      is_sending_ = true;
      finish_sends();
    };
  }

 private:
  void post(std::uint64_t message, SendFlags flags) {
    if constexpr (Type == QpType::rc) {
      if (verb_ == Verb::extended_send) {
        return ExtendedPost(qp_).flags(flags).send(side_.gather(message)).commit().check();
      }
      if (verb_ == Verb::write_with_immediate) {
        send_.write(side_.gather(message), side_.their_inbox(message), 0);
        return send_.flags(flags).post_on(qp_).check();
      }
    }
    send_.send(side_.gather(message)).flags(flags).post_on(qp_).check();
  }

  void take_completions() {
    for (const Completion& completion : cq_.wait(completions_)) {
      if (!completion.ok()) throw qp_.error(completion, {.operation = "transfer"});
      if (completion.is_receive()) {
        ++received_;
      } else {
        is_sending_ = false;
      }
    }
  }

  Side& side_;
  Verb verb_;
  bool is_sending_ = false;
  std::uint64_t received_ = 0;
  std::array<Completion, 16> completions_;
  Buffer<std::byte> header_ = side_.pd.allocate(grh_bytes);
  CompletionChannel events_ = side_.pd.context().create_completion_channel();
  CompletionQueue cq_ = side_.pd.context().create_cq(256, {.channel = &events_});
  SharedReceiveQueue srq_;
  AddressHandle destination_;
  QueuePair<Type> qp_;
  SendRequest<Type, most_slices> send_;
  ReceiveRequest<most_slices> receive_;
};

enum class Style { scoped, blocking, unpolled, batched, write_with_immediate };

class ChannelWay final : public Way {
 public:
  ChannelWay(Side& side, Style style) : side_(side), style_(style) {}

  void expect(std::uint64_t message) override { receives_.receive(side_.scatter(message)); }

  void send(Burst burst) override {
    if (style_ == Style::batched) {
      sends_.batch([&](ChannelBatch& batch) {
        for (auto n = burst.first; n < burst.end; ++n) batch.send(side_.gather(n));
      });
      return;
    }
    for (auto n = burst.first; n < burst.end; ++n) {
      if (style_ == Style::scoped) {
        sends_.send(side_.gather(n));
      } else if (style_ == Style::blocking) {
        channel_.send(side_.gather(n));
      } else if (style_ == Style::unpolled) {
        unpolled_.push_back(channel_.post_send(side_.gather(n)));
      } else {
        sends_.write(side_.gather(n), side_.their_inbox(n), {.immediate = 0});
      }
    }
  }

  void finish_sends() override {
    sends_.wait();
    for (Pending<>& each : unpolled_) each.wait();
    unpolled_.clear();
  }

  std::span<const std::byte> receive(std::uint64_t message) override {
    receives_.next_received();
    return side_.inbox(message);
  }

 private:
  Side& side_;
  Style style_;
  Channel channel_ = side_.connect();
  Scope sends_{channel_};
  Scope receives_{channel_};
  std::vector<Pending<>> unpolled_;
};

template <class T>
T expected(std::optional<T> message) {
  if (!message) throw std::runtime_error("the other side has ended its stream");
  return *std::move(message);
}

enum class Call { send, send_in_place, reserve, batch, borrow, receive_bytes };

class MessengerWay final : public Way {
 public:
  MessengerWay(Side& side, Call call) : side_(side), call_(call) {}

  /// The other side may be sending too, so a burst that the ring cannot hold goes on while this
  /// side receives.
  void send(Burst burst) override {
    unsent_ = burst;
    if (!fits_ring()) return start_next();
    if (call_ == Call::batch) return messenger_.batch([&] { send_all(); });
    send_all();
  }

  void finish_sends() override {
    sending_.wait();
    send_all();
  }

  std::span<const std::byte> receive(std::uint64_t message) override {
    keep_sending_up_to(message);
    if (call_ == Call::borrow) return expected(messenger_.borrow());
    if (call_ == Call::receive_bytes) return bytes_ = expected(messenger_.receive_bytes());
    return side_.inbox(message).slice(0, expected(messenger_.receive(side_.inbox(message))));
  }

 private:
  [[nodiscard]] bool fits_ring() const {
    return side_.input.size * (unsent_.end - unsent_.first) <= messenger_.ring_bytes() / 2;
  }

  void send_all() {
    for (; unsent_.first < unsent_.end; ++unsent_.first) {
      const Slice<std::byte> message = side_.outbox(unsent_.first);
      if (call_ == Call::send_in_place) {
        messenger_.send_in_place(message);
      } else if (call_ == Call::reserve) {
        std::memcpy(messenger_.reserve(message.size()).data(), message.data(), message.size());
        messenger_.commit(message.size());
      } else {
        messenger_.send(message);
      }
    }
  }

  void start_next() {
    const Slice<std::byte> message = side_.outbox(unsent_.first++);
    sending_ = call_ == Call::send_in_place ? messenger_.start_send_in_place(message)
                                            : messenger_.start_send(message);
  }

  /// Keeps this side's sends level with its receives.
  void keep_sending_up_to(std::uint64_t message) {
    if (unsent_.first != message || unsent_.first == unsent_.end) return;
    sending_.wait();
    start_next();
  }

  Side& side_;
  Call call_;
  Messenger messenger_{side_.connect()};
  Burst unsent_{};
  PendingSend sending_;
  Bytes bytes_;
};

}  // namespace

void time_verbs(Side& side) {
  using Rc = QueuePairWay<QpType::rc>;
  const Input& input = side.input;
  side.time_messages<Rc>("verbs", "RC send", Verb::send);
  if (input.size < Input::huge) {
    side.time_messages<Rc>("verbs", "RC write with immediate", Verb::write_with_immediate);
    side.time_messages<Rc>("verbs", "RC send to an SRQ", Verb::send_to_srq);
    side.time_messages<Rc>("verbs", "RC extended send", Verb::extended_send);
    side.time_messages<QueuePairWay<QpType::uc>>("verbs", "UC send", Verb::send);
  }
  if (input.size <= datagram_bytes && input.slices == 1) {
    side.time_messages<QueuePairWay<QpType::ud>>("verbs", "UD send", Verb::send);
  }

  Rc way(side, Verb::send);
  auto old = side.pd.allocate<std::uint64_t>(1);
  const auto time = [&](std::string_view operation, auto build) {
    way.expect(0);
    const auto serve = [&] { way.await_notice(); };
    const auto dismiss = [&] { way.step([](auto& request) { request.send({}); })(); };
    side.time_alone("verbs", operation, 1, way.step(build), serve, dismiss);
  };
  time("write", [&](auto& request) { request.write(side.gather(0), side.their_inbox(0)); });
  time("read", [&](auto& request) { request.read(side.scatter(0), side.their_inbox(0)); });
  if (input.size > 1) return;
  time("fetch_add", [&](auto& request) { request.fetch_add(old, side.their_word(), 1); });
  time("compare_swap", [&](auto& request) { request.compare_swap(old, side.their_word(), 0, 0); });
}

void time_channel(Side& side) {
  const Input& input = side.input;
  side.time_messages<ChannelWay>("Channel", "scoped send", Style::scoped);
  if (input.size < Input::huge) {
    side.time_messages<ChannelWay>("Channel", "send", Style::blocking);
    side.time_messages<ChannelWay>("Channel", "post_send", Style::unpolled);
    side.time_messages<ChannelWay>("Channel", "batch of sends", Style::batched);
    side.time_messages<ChannelWay>("Channel", "write with immediate", Style::write_with_immediate);
  }

  Channel channel = side.connect();
  const auto time = [&](std::string_view operation, std::size_t count, const Step& step) {
    side.time_alone(
        "Channel", operation, count, step, [&] { channel.receive(); }, [&] { channel.send({}); });
  };
  const auto time_scoped = [&](std::string_view operation, auto post) {
    time(operation, input.burst(), [&] {
      channel.scope([&](Scope& scope) {
        for (std::size_t n = 0; n < input.burst(); ++n) post(scope, n);
      });
    });
  };
  time("write", 1, [&] { channel.write(side.gather(0), side.their_inbox(0)); });
  time("read", 1, [&] { channel.read(side.scatter(0), side.their_inbox(0)); });
  if (input.size == Input::huge) return;

  time("post_write", 1, [&] { channel.post_write(side.gather(0), side.their_inbox(0)).wait(); });
  time("post_read", 1, [&] { channel.post_read(side.scatter(0), side.their_inbox(0)).wait(); });
  time_scoped("scoped writes",
              [&](Scope& s, auto n) { s.write(side.gather(n), side.their_inbox(n)); });
  time_scoped("scoped reads",
              [&](Scope& s, auto n) { s.read(side.scatter(n), side.their_inbox(n)); });
  if (input.slices > 1) return;

  std::vector<WriteItem> writes;
  std::vector<ReadItem> reads;
  for (std::size_t n = 0; n < input.burst(); ++n) {
    writes.push_back({side.outbox(n), side.their_inbox(n)});
    reads.push_back({side.inbox(n), side.their_inbox(n)});
  }
  time("write_many", writes.size(), [&] { channel.write_many(writes); });
  time("read_many", reads.size(), [&] { channel.read_many(reads); });
  if (input.size > 1) return;

  time("fetch_add", 1, [&] { channel.fetch_add(side.their_word(), 1); });
  time("compare_swap", 1, [&] { channel.compare_swap(side.their_word(), 0, 0); });
  time_scoped("scoped fetch_adds", [&](Scope& s, auto) { s.fetch_add(side.their_word(), 1); });
}

void time_messenger(Side& side) {
  const Input& input = side.input;
  if (input.slices > 1) return;
  if (input.owned_memory) {
    return side.time_messages<MessengerWay>("Messenger", "send_in_place", Call::send_in_place);
  }
  side.time_messages<MessengerWay>("Messenger", "send", Call::send);
  side.time_messages<MessengerWay>("Messenger", "borrow", Call::borrow);
  if (input.size == Input::huge) return;
  side.time_messages<MessengerWay>("Messenger", "receive_bytes", Call::receive_bytes);
  if (input.size > datagram_bytes) return;
  side.time_messages<MessengerWay>("Messenger", "reserve", Call::reserve);
  side.time_messages<MessengerWay>("Messenger", "batch", Call::batch);
}

}  // namespace verbena::bench
