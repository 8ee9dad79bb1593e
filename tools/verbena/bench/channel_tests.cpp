#include <tuple>

#include "channel_link.hpp"
#include "harness/one_sided.hpp"
#include "harness/two_sided.hpp"
#include "tests.hpp"

namespace verbena::bench {
namespace {

/// A `MemoryLink` over a `Channel`.
class ChannelMemory : public Boxes {
 public:
  using Library = Session;

  ChannelMemory(Session& session, Partner& partner, const Layout& layout)
      : Boxes(session.pd, layout, Remote::read, Remote::write | Remote::atomic),
        their_outbox_(exchange_value(partner, outbox_.remote())),
        their_inbox_(exchange_value(partner, inbox_.remote())),
        their_counter_(their_inbox_.slice(0, sizeof(std::uint64_t)).as<std::uint64_t>()),
        channel_(connect_sides(session.pd, partner, {})) {
    for (std::size_t i = 0; i < max_notices; ++i) scope_.receive();
  }

  void write(std::uint64_t n) { channel_.write(outbox_slice(n), slot(their_inbox_, n)); }
  void read(std::uint64_t n) { channel_.read(inbox_slice(n), slot(their_outbox_, n)); }
  void post_write(std::uint64_t n) { scope_.write(outbox_slice(n), slot(their_inbox_, n)); }
  void post_read(std::uint64_t n) { scope_.read(inbox_slice(n), slot(their_outbox_, n)); }
  void flush() { channel_.flush(); }
  std::uint64_t fetch_add() { return channel_.fetch_add(their_counter_, 1); }

  void notify() { scope_.send({}); }
  void await_notice() {
    scope_.next_received();
    scope_.receive();
  }
  void progress() { std::ignore = scope_.test(); }

 private:
  [[nodiscard]] RemoteBytes slot(RemoteBytes box, std::uint64_t message) const {
    return box.slice(layout_.offset(message), layout_.size);
  }

  RemoteBytes their_outbox_;
  RemoteBytes their_inbox_;
  RemoteSpan<std::uint64_t> their_counter_;
  Channel channel_;
  Scope scope_{channel_};
};

}  // namespace

std::vector<Test> channel_tests() {
  return {{"send-lat", run_pair<SendLatency<ChannelMessages>>},
          {"send-bw", run_pair<SendRate<ChannelMessages>>},
          {"write-lat", run_pair<WriteLatency<ChannelMemory>>},
          {"write-bw", run_pair<WriteRate<ChannelMemory>>},
          {"read-lat", run_pair<ReadLatency<ChannelMemory>>},
          {"read-bw", run_pair<ReadRate<ChannelMemory>>},
          {"atomic-lat", run_pair<AtomicLatency<ChannelMemory>>, {8}, true}};
}

}  // namespace verbena::bench
