#include "session.hpp"

#include <algorithm>
#include <cstdio>
#include <format>
#include <print>
#include <stdexcept>

#include <verbena/channel/connect.hpp>
#include <verbena/channel/listener.hpp>

namespace verbena::bench {
namespace {

using namespace std::chrono_literals;

/// A partner that was started separately, perhaps on another host. The one that connects leads.
class RemotePartner final : public Partner {
 public:
  RemotePartner(const ProtectionDomain& pd, const Request& request)
      : leader_(request.listen.empty()),
        outgoing_(pd.allocate<char>(max_message_bytes)),
        incoming_(pd.allocate<char>(max_message_bytes)),
        channel_(leader_ ? connect(pd, request.connect, 30s) : accept_one(pd, request.listen)),
        next_(channel_.post_receive(incoming_)) {}

  [[nodiscard]] bool i_lead() const override { return leader_; }

  void send(std::string_view message) override {
    const Slice<char> text = outgoing_.slice(0, message.size());
    std::ranges::copy(message, text.begin());
    channel_.send(text);
  }

  std::string receive() override {
    std::string message(incoming_.data(), next_.wait().bytes);
    next_ = channel_.post_receive(incoming_);
    return message;
  }

  /// Ends in a fixed order, so that neither side takes the other's leaving for a failure.
  void part() {
    if (leader_) {
      send(".");
    } else {
      next_.wait();
    }
    channel_.close();
  }

 private:
  static Channel accept_one(const ProtectionDomain& pd, const Address& address) {
    Listener listener(pd, address);
    std::println(stderr, "Listening on {}", to_string(listener.address()));
    return listener.accept();
  }

  bool leader_;
  Buffer<char> outgoing_;
  Buffer<char> incoming_;
  Channel channel_;
  Pending<Received> next_;
};

void expect_same_test(const Request& request, Partner& partner) {
  std::string mine = std::format("{} --memory {} --payload {}", request.test, request.memory_name(),
                                 request.payload_name());
  if (request.window != 0) mine += std::format(" --window {}", request.window);
  mine += std::format(" at {:n} bytes", request.sizes);
  const std::string theirs = partner.exchange(mine);
  if (theirs != mine) {
    throw std::invalid_argument(std::format(
        "this side runs {:?}, and the other {:?}. Give both the same options.", mine, theirs));
  }
}

Session open_session(const Request& request) { return {open(request.device).allocate_pd()}; }

}  // namespace

void run_sides(const Request& request, const std::function<void(Session&, Partner&)>& side) {
  if (request.listen.empty() && request.connect.empty()) {
    return run_local_pair([&](Partner& partner) {
      Session session = open_session(request);
      side(session, partner);
    });
  }
  Session session = open_session(request);
  RemotePartner partner(session.pd, request);
  expect_same_test(request, partner);
  side(session, partner);
  partner.part();
}

}  // namespace verbena::bench
