#include <array>
#include <format>
#include <stdexcept>

#include <verbena/verbs/datagram.hpp>
#include <verbena/verbs/request.hpp>
#include <verbena/verbs/shared_receive_queue.hpp>

#include "harness/two_sided.hpp"
#include "session.hpp"
#include "tests.hpp"

namespace verbena::bench {
namespace {

enum class Receives { own_queue, shared_queue };

/// A `MessageLink` straight over a queue pair.
///
/// An unreliable one drops what finds no receive, so in a stream the receiver sends credits: empty
/// messages whose immediate says how many receives it has posted so far.
template <QpType Type, Receives From = Receives::own_queue>
class QueuePairMessages : public Boxes {
 public:
  using Library = Session;

  QueuePairMessages(Session& session, Partner& partner, const Layout& layout)
      : Boxes(session.pd, layout),
        is_stream_(layout.has_inbox != layout.has_outbox),
        signal_mask_(std::bit_floor(std::max<std::size_t>(layout.window / 4, 1)) - 1),
        credit_mask_(std::bit_floor(std::max<std::size_t>(layout.window / 2, 1)) - 1),
        depth_(static_cast<std::uint32_t>(2 * layout.window + credit_receives)),
        header_(session.pd.allocate(grh_bytes)),
        cq_(session.pd.context().create_cq(2 * depth_)) {
    connect(session.pd, partner);
    if (layout.size <= qp_.capacity().max_inline_data) flags_ = SendFlags::inline_data;
    for (std::size_t i = 0; !layout.has_inbox && i < credit_receives; ++i) expect_credit();
    partner.meet();
  }

  void post_send(std::uint64_t message) {
    if (is_stream_) poll_until([&] { return credit_ != static_cast<std::uint32_t>(message); });
    const bool signal = (message & signal_mask_) == signal_mask_;
    if (signal) signaled_ = message + 1;
    send_.send(outbox_slice(message)).id(message + 1);
    send_.flags(signal ? flags_ | SendFlags::signaled : flags_).post_on(qp_).check();
  }

  /// Only the last few sends of a pass have no signal after them, and the next pass starts once
  /// they have arrived.
  void await_send(std::uint64_t message) {
    poll_until([&] { return sent_ >= std::min(message + 1, signaled_); });
  }

  void post_receive(std::uint64_t message) {
    if constexpr (Type == QpType::ud) {
      receive_.receive({header_, inbox_slice(message)});
    } else {
      receive_.receive(inbox_slice(message));
    }
    (From == Receives::shared_queue ? receive_.post_on(srq_) : receive_.post_on(qp_)).check();
    if (is_stream_ && (message & credit_mask_) == credit_mask_) {
      SendRequest<Type>().send({}, static_cast<std::uint32_t>(message + 1)).post_on(qp_).check();
    }
  }

  void await_receive(std::uint64_t message) {
    poll_until([&] { return received_ > message; });
  }

 private:
  static constexpr std::size_t credit_receives = 8;

  void connect(const ProtectionDomain& pd, Partner& partner) {
    QueuePairOptions options{.send_depth = depth_, .receive_depth = depth_};
    if (From == Receives::shared_queue && layout_.has_inbox) {
      srq_ = pd.create_srq({.depth = depth_});
      options.srq = &srq_;
    }
    if constexpr (Type == QpType::ud) {
      options.receive_sges = 2;
      qp_ = pd.create_qp<Type>(cq_, options);
      const Endpoint theirs = exchange_value(partner, qp_.endpoint());
      expect_fit_for_datagrams(std::min(theirs.mtu, qp_.endpoint().mtu));
      destination_ = qp_.address(theirs);
      send_.to(destination_);
    } else {
      auto prepared = pd.create_qp<Type>(cq_, options);
      const Endpoint theirs = exchange_value(partner, prepared.endpoint());
      qp_ = std::move(prepared).handshake(theirs);
    }
  }

  void expect_fit_for_datagrams(Mtu mtu) const {
    if (layout_.size > to_bytes(mtu)) {
      throw std::invalid_argument(std::format(
          "a datagram holds at most the MTU of {} bytes, not {}", to_bytes(mtu), layout_.size));
    }
    if (layout_.window < 2) {
      throw std::invalid_argument("with a window of 1, a datagram could find no receive posted");
    }
  }

  void expect_credit() { ReceiveRequest<>().post_on(qp_).check(); }

  void poll_until(auto done) {
    std::array<Completion, 16> completions;
    for (Patience patience; !done(); patience.spend()) {
      const Polled polled = cq_.poll(completions);
      if (polled.failed()) throw std::runtime_error("the completion queue has failed");
      for (const Completion& completion : polled) note(completion);
    }
  }

  void note(const Completion& completion) {
    if (!completion.ok()) throw qp_.error(completion, {.operation = "send or receive"});
    if (!completion.is_receive()) {
      sent_ = completion.id();
    } else if (const auto credit = completion.immediate()) {
      credit_ = *credit;
      expect_credit();
    } else {
      ++received_;
    }
  }

  bool is_stream_;
  std::uint64_t signal_mask_;
  std::uint64_t credit_mask_;
  std::uint32_t depth_;
  SendFlags flags_ = SendFlags::none;

  std::uint64_t signaled_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::uint32_t credit_ = 0;

  Buffer<std::byte> header_;
  CompletionQueue cq_;
  SharedReceiveQueue srq_;
  AddressHandle destination_;
  QueuePair<Type> qp_;
  SendRequest<Type> send_;
  ReceiveRequest<2> receive_;
};

}  // namespace

std::vector<Test> verbs_tests() {
  return {{"uc-bw", run_pair<SendRate<QueuePairMessages<QpType::uc>>>},
          {"ud-lat", run_pair<SendLatency<QueuePairMessages<QpType::ud>>>, {8, 64, 512, 1024}},
          {"srq-bw", run_pair<SendRate<QueuePairMessages<QpType::rc, Receives::shared_queue>>>}};
}

}  // namespace verbena::bench
