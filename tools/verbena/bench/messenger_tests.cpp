#include <verbena/channel/messenger.hpp>

#include "channel_link.hpp"
#include "harness/two_sided.hpp"
#include "tests.hpp"

namespace verbena::bench {
namespace {

/// A `MessageLink` over a `Messenger` with its default settings, between buffers that are not
/// registered. A send is done when it returns, and no receive is posted ahead.
class MessengerMessages : public PlainBoxes {
 public:
  using Library = Session;

  MessengerMessages(Session& session, Partner& partner, const Layout& layout)
      : PlainBoxes(layout), messenger_(connect_sides(session.pd, partner, {})) {}

  void post_send(std::uint64_t message) { messenger_.send(outbox(message)); }
  void await_send(std::uint64_t /*message*/) {}
  void post_receive(std::uint64_t /*message*/) {}
  void await_receive(std::uint64_t message) {
    if (messenger_.receive(inbox(message)) != layout_.size) [[unlikely]] {
      throw std::runtime_error("the other side sent a message of another size");
    }
  }

 private:
  Messenger messenger_;
};

}  // namespace

std::vector<Test> messenger_tests() {
  return {{.name = "message-lat",
           .run = run_pair<SendLatency<MessengerMessages>>,
           .caller_memory_only = true},
          {.name = "message-bw",
           .run = run_pair<SendRate<MessengerMessages>>,
           .caller_memory_only = true}};
}

}  // namespace verbena::bench
