#include <verbena/channel/messenger.hpp>

#include "channel_link.hpp"
#include "harness/two_sided.hpp"
#include "tests.hpp"

namespace verbena::bench {
namespace {

/// A `MessageLink` over a `Messenger` with its default settings, between buffers that are not
/// registered. A send is done when it returns, and no receive is posted ahead.
class MessengerMessages {
 public:
  using Library = Session;

  MessengerMessages(Session& session, Partner& partner, const Layout& layout)
      : layout_(layout),
        outbox_(layout.outbox_bytes()),
        inbox_(layout.inbox_bytes()),
        messenger_(connect_sides(session.pd, partner, {})) {}

  std::span<std::byte> outbox(std::uint64_t message) { return slot(outbox_, message); }
  std::span<std::byte> inbox(std::uint64_t message) { return slot(inbox_, message); }

  void post_send(std::uint64_t message) { messenger_.send(outbox(message)); }
  void await_send(std::uint64_t /*message*/) {}
  void post_receive(std::uint64_t /*message*/) {}
  void await_receive(std::uint64_t message) {
    if (messenger_.receive(inbox(message)) != layout_.size) [[unlikely]] {
      throw std::runtime_error("the other side sent a message of another size");
    }
  }

 private:
  [[nodiscard]] std::span<std::byte> slot(const Pages& box, std::uint64_t message) const {
    return box.bytes().subspan(layout_.offset(message), layout_.size);
  }

  Layout layout_;
  Pages outbox_;
  Pages inbox_;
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
