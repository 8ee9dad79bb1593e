// The least that a message between two cores can cost: one store, seen by one polling load.

#include <array>
#include <atomic>
#include <cstring>

#include "bench/harness/pages.hpp"
#include "bench/harness/two_sided.hpp"
#include "local_test.hpp"

namespace verbena::bench {
namespace {

struct alignas(64) Slot {
  std::uint64_t data;
  std::uint64_t number;  ///< One more than the message's.
};

using Ring = std::array<Slot, 256>;

/// Mapped before the fork, so that both sides have them.
std::span<Ring> rings() {
  static const Pages pages(2 * sizeof(Ring), Pages::Sharing::with_children);
  return {reinterpret_cast<Ring*>(pages.bytes().data()), 2};
}

/// Has no flow control, so it serves for ping-pong alone.
class RingLink {
 public:
  struct Library {
    static std::string device_name() { return "ring"; }
  };

  RingLink(Library& /*library*/, Partner& partner, const Layout& layout)
      : layout_(layout),
        outbox_(layout.outbox_bytes()),
        inbox_(layout.inbox_bytes()),
        to_(rings()[partner.i_lead() ? 0 : 1]),
        from_(rings()[partner.i_lead() ? 1 : 0]) {}

  std::span<std::byte> outbox(std::uint64_t message) { return slot_of(outbox_, message); }
  std::span<std::byte> inbox(std::uint64_t message) { return slot_of(inbox_, message); }

  void post_send(std::uint64_t message) {
    Slot& slot = to_[message % to_.size()];
    std::memcpy(&slot.data, outbox(message).data(), sizeof slot.data);
    std::atomic_ref(slot.number).store(message + 1, std::memory_order_release);
  }

  void await_receive(std::uint64_t message) {
    Slot& slot = from_[message % from_.size()];
    // Pairs with the store in `post_send`.
    const std::atomic_ref number(slot.number);
    for (Patience patience; number.load(std::memory_order_acquire) != message + 1;) {
      patience.spend();
    }
    std::memcpy(inbox(message).data(), &slot.data, sizeof slot.data);
  }

  void await_send(std::uint64_t /*message*/) {}
  void post_receive(std::uint64_t /*message*/) {}

 private:
  [[nodiscard]] std::span<std::byte> slot_of(const Pages& box, std::uint64_t message) const {
    return box.bytes().subspan(layout_.offset(message), sizeof(Slot::data));
  }

  Layout layout_;
  Pages outbox_;
  Pages inbox_;
  Ring& to_;
  Ring& from_;
};

void run_ring(const Request& request, Report& report) {
  rings();
  run_locally<SendLatency<RingLink>, RingLink::Library>(request, report);
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  const std::array subcommands{bench_subcommand({{"send-lat", run_ring, {8}, true}})};
  return verbena::cli::run_program("ring", "A bare shared-memory ring", subcommands, argc, argv);
}
