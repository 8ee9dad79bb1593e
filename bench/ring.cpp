// The least that a message between two cores can cost. A word is one store, seen by one polling
// load. A longer message is one copy, straight to the receiver's buffer, and then such a word.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "bench/harness/pages.hpp"
#include "bench/harness/two_sided.hpp"
#include "local_test.hpp"
#include "shm/system/copy.hpp"
#include "shm/system/prefetch.hpp"

namespace verbena::bench {
namespace {

constexpr std::size_t word_bytes = 8;
constexpr std::size_t longest_window = 256;

struct alignas(64) Slot {
  std::uint64_t data;
  std::uint64_t number;  ///< One more than the message's.
};

/// What one side receives by. Its inbox follows it.
struct alignas(4096) Ring {
  std::array<Slot, longest_window> slots;
  std::uint64_t receives_posted;
};

/// One for each side, mapped before the fork.
std::array<std::optional<Pages>, 2> shared;

std::span<std::byte> memory_of(bool leader) {
  return shared[leader ? 0 : 1].value().bytes();  // NOLINT(bugprone-unchecked-optional-access)
}

struct NoLibrary {
  static std::string device_name() { return "ring"; }
};

/// A word has no flow control, so it serves for ping-pong alone.
template <bool is_word>
class RingLink {
 public:
  using Library = NoLibrary;

  RingLink(Library& /*library*/, Partner& partner, const Layout& layout)
      : layout_(layout),
        outbox_(layout.outbox_bytes()),
        inbox_(memory_of(partner.i_lead()).subspan(sizeof(Ring))),
        their_inbox_(memory_of(!partner.i_lead()).subspan(sizeof(Ring))),
        from_(*reinterpret_cast<Ring*>(memory_of(partner.i_lead()).data())),
        to_(*reinterpret_cast<Ring*>(memory_of(!partner.i_lead()).data())) {
    from_ = {};
    partner.meet();
  }

  std::span<std::byte> outbox(std::uint64_t message) { return slot_of(outbox_.bytes(), message); }
  std::span<std::byte> inbox(std::uint64_t message) { return slot_of(inbox_, message); }

  void post_send(std::uint64_t message) {
    Slot& slot = to_.slots[message % longest_window];
    if (is_word) {
      std::memcpy(&slot.data, outbox(message).data(), sizeof slot.data);
    } else {
      place(message);
    }
    std::atomic_ref(slot.number).store(message + 1, std::memory_order_release);
  }

  void await_receive(std::uint64_t message) {
    Slot& slot = from_.slots[message % longest_window];
    // Pairs with the store in `post_send`.
    const std::atomic_ref number(slot.number);
    for (Patience patience; number.load(std::memory_order_acquire) != message + 1;) {
      patience.spend();
    }
    if (is_word) std::memcpy(inbox(message).data(), &slot.data, sizeof slot.data);
  }

  void await_send(std::uint64_t /*message*/) {}
  void post_receive(std::uint64_t message) {
    if (is_word) return;
    std::atomic_ref(from_.receives_posted).store(message + 1, std::memory_order_release);
  }

 private:
  [[nodiscard]] std::span<std::byte> slot_of(std::span<std::byte> box,
                                             std::uint64_t message) const {
    return box.subspan(layout_.offset(message), is_word ? word_bytes : layout_.size);
  }

  void place(std::uint64_t message) {
    for (Patience patience; credit_ <= message; patience.spend()) {
      credit_ = std::atomic_ref(to_.receives_posted).load(std::memory_order_acquire);
    }
    std::byte* const to = slot_of(their_inbox_, message).data();
    if (uses_memcpy_) {
      std::memcpy(to, outbox(message).data(), layout_.size);
    } else {
      copier_(to, outbox(message).data(), layout_.size);
    }
    shm::prefetch_for_store(&to_.slots[(message + 4) % longest_window]);
  }

  Layout layout_;
  Pages outbox_;
  std::span<std::byte> inbox_;
  std::span<std::byte> their_inbox_;
  Ring& from_;
  Ring& to_;
  std::uint64_t credit_ = 0;
  /// shm0's own copy, which chooses between ordinary and streaming stores.
  shm::Copier copier_;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  bool uses_memcpy_ = std::getenv("BENCH_MEMCPY") != nullptr;
};

void map_rings(const Request& request) {
  if (request.window > longest_window) throw std::invalid_argument("the longest window is 256");
  const Layout largest{std::ranges::max(request.sizes), longest_window, true};
  for (auto& pages : shared) {
    pages.emplace(sizeof(Ring) + largest.inbox_bytes(), Pages::Sharing::with_children);
  }
}

void run_latency(const Request& request, Report& report) {
  map_rings(request);
  if (request.sizes == std::vector{word_bytes}) {
    return run_locally<SendLatency<RingLink<true>>, NoLibrary>(request, report);
  }
  run_locally<SendLatency<RingLink<false>>, NoLibrary>(request, report);
}

void run_rate(const Request& request, Report& report) {
  map_rings(request);
  run_locally<SendRate<RingLink<false>>, NoLibrary>(request, report);
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  const std::array subcommands{
      bench_subcommand({{"send-lat", run_latency, {word_bytes}}, {"send-bw", run_rate, {4096}}})};
  return verbena::cli::run_program("ring", "A bare shared-memory ring", subcommands, argc, argv);
}
