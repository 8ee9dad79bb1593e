#include "side.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <format>

namespace verbena::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t line_bytes = 64;
/// Longer than any wait of the library spins.
constexpr auto idle_time = 3ms;

std::size_t stride_of(const Input& input) {
  return (input.size + 2 * input.misalignment + line_bytes - 1) / line_bytes * line_bytes;
}

/// A line for the flag, and then two bursts.
std::size_t bare_inbox_bytes(const Input& input) {
  return line_bytes + 2 * input.burst() * stride_of(input);
}

void stay_busy(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) {
  }
}

}  // namespace

std::string Input::title() const {
  return std::format("{} {}{}{}", size == huge ? "256 MiB" : std::format("{} B", size),
                     owned_memory ? "owned" : "caller", misalignment != 0 ? ", unaligned" : "",
                     slices > 1 ? std::format(", {} slices", slices) : "");
}

struct Side::Pattern {
  std::string_view name;
  std::size_t burst = 1;
  bool both_ways = false;
  bool after_idling = false;
};

/// Copies into memory that both sides map, and raises a counter.
class Side::Bare final : public Way {
 public:
  Bare(Side& side, bool sleeps)
      : side_(side),
        sleeps_(sleeps),
        mine_(box(side.partner.i_lead())),
        theirs_(box(!side.partner.i_lead())) {
    counter(mine_).store(0);
  }

  void send(Burst burst) override {
    for (auto message = burst.first; message < burst.end; ++message) {
      std::memcpy(slot(theirs_, message), side_.outbox(message).data(), side_.input.size);
      counter(theirs_).store(static_cast<std::uint32_t>(message + 1), std::memory_order_release);
    }
    if (sleeps_) ::syscall(SYS_futex, theirs_, FUTEX_WAKE, 1);
  }

  std::span<const std::byte> receive(std::uint64_t message) override {
    for (Patience patience; seen_ <= message; patience.spend()) {
      if (sleeps_ && !side_.partner.i_lead()) {
        ::syscall(SYS_futex, mine_, FUTEX_WAIT, seen_, nullptr);
      }
      seen_ = counter(mine_).load(std::memory_order_acquire);  // Pairs with the store in `send`.
    }
    return {slot(mine_, message), side_.input.size};
  }

 private:
  static std::atomic_ref<std::uint32_t> counter(std::byte* box) {
    return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(box));
  }
  [[nodiscard]] std::byte* box(bool leaders) const {
    return side_.shared_.bytes().data() + (leaders ? bare_inbox_bytes(side_.input) : 0);
  }
  std::byte* slot(std::byte* box, std::uint64_t message) const {
    return box + line_bytes + side_.inbox_.offset(message);
  }

  Side& side_;
  bool sleeps_;
  std::byte* mine_;
  std::byte* theirs_;
  std::uint32_t seen_ = 0;
};

Side::Box::Box(const ProtectionDomain& pd, const Input& input, std::size_t slots, std::size_t shift)
    : size_(input.size), shift_(shift), stride_(stride_of(input)), mask_(slots - 1), lists_(slots) {
  if (input.owned_memory) {
    region_ = pd.allocate(slots * stride_, Remote::all);
  } else {
    region_ = pd.register_memory(pages_.emplace(slots * stride_).bytes(), Remote::all);
  }
  for (std::size_t message = 0; message < slots; ++message) {
    for (std::size_t piece = 0; piece < input.slices; ++piece) {
      const std::size_t start = size_ * piece / input.slices;
      lists_[message].push_back(
          slot(message).slice(start, size_ * (piece + 1) / input.slices - start));
    }
  }
}

Side::Side(const ProtectionDomain& pd, Partner& partner, const Input& input, const Pages& shared)
    : pd(pd),
      partner(partner),
      input(input),
      shared_(shared),
      outbox_(pd, input, input.burst(), input.misalignment),
      inbox_(pd, input, 2 * input.burst(), 2 * input.misalignment),
      their_inbox_(exchange_value(partner, inbox_.remote())) {}

double Side::message_us(Way& way, const Pattern& pattern) {
  const Payload payload;
  const std::size_t slots = 2 * input.burst();
  Burst burst{0, pattern.burst};
  const auto give = [&] {
    for (auto n = burst.first; n < burst.end; ++n) payload.produce(outbox(n), n);
    way.send(burst);
  };
  const auto take = [&] {
    for (auto n = burst.first; n < burst.end; ++n) {
      payload.consume(way.receive(n), n);
      way.expect(n + slots);
    }
  };
  const auto turn = [&] {
    if (pattern.both_ways) {
      give(), take(), way.finish_sends();
    } else if (partner.i_lead()) {
      give(), way.finish_sends(), take();
    } else {
      take(), give(), way.finish_sends();
    }
    burst = {burst.end, burst.end + pattern.burst};
  };
  const auto turn_after_idling = [&] {
    if (partner.i_lead()) stay_busy(idle_time);
    return microseconds_of(turn);
  };

  for (std::size_t message = 0; message < slots; ++message) way.expect(message);
  partner.meet();
  double us = 0;
  if (pattern.after_idling) {
    us = median_of(15, turn_after_idling);
  } else {
    for (std::size_t touched = 2 * pattern.burst; touched < slots; touched += pattern.burst) turn();
    us = typical_us(turn, partner);
    us /= static_cast<double>(pattern.burst * (pattern.both_ways ? 1 : 2));
  }
  partner.meet();
  return us;
}

double Side::bare_us(const Pattern& pattern) {
  // A huge copy takes long, and depends little on where the cores are.
  std::optional<double>& known = huge_limits_us_[pattern.both_ways ? 1 : 0];
  if (known) return *known;
  Bare bare(*this, pattern.after_idling);
  const double us = message_us(bare, pattern);
  if (input.size == Input::huge) known = us;
  return us;
}

void Side::time_patterns(std::string_view interface, std::string_view operation,
                         const std::function<std::unique_ptr<Way>()>& make) {
  std::vector<Pattern> patterns{{"ping-pong"}, {"both ways", input.burst(), true}};
  if (input.burst() > 1) patterns.push_back({"bursts", input.burst()});
  if (input.size == 63) patterns.push_back({.name = "waking", .after_idling = true});
  for (const Pattern& pattern : patterns) {
    // Should the cores move apart meanwhile, the slower limit is the one that holds.
    const double before = bare_us(pattern);
    const double us = message_us(*make(), pattern);
    const Limit limit{pattern.after_idling ? "futex" : "shared copy",
                      std::max(before, bare_us(pattern)) + loop_us};
    if (!partner.i_lead()) continue;
    print({interface, std::format("{}, {}", operation, pattern.name), input.title(), us, limit});
  }
}

void Side::time_alone(std::string_view interface, std::string_view operation, std::size_t count,
                      const Step& step, const Step& serve, const Step& dismiss) {
  const double round_trip_us = input.owned_memory ? 0 : 2 * partner.cache_line_ns() / 1000;
  if (!partner.i_lead()) return serve();

  const double us = typical_us(step);
  dismiss();
  std::atomic<int> locked;
  const double copy_us = typical_us([&] {
    for (std::size_t n = 0; n < count; ++n) {
      std::memcpy(inbox(n).data(), outbox(n).data(), input.size);
    }
    ++locked;
  });
  const auto each = static_cast<double>(count);
  print({interface,
         std::string(operation),
         input.title(),
         us / each,
         {input.owned_memory ? "memcpy" : "round trip and memcpy",
          (round_trip_us + copy_us) / each + loop_us}});
}

void for_each_input(std::span<const Input> inputs, const std::function<void(Side&)>& body) {
  for (const Input& input : inputs) {
    const Pages shared(2 * bare_inbox_bytes(input), Pages::Sharing::with_children);
    in_pair([&](const ProtectionDomain& pd, Partner& partner) {
      Side side(pd, partner, input, shared);
      body(side);
      partner.meet();
    });
  }
}

std::vector<Input> odd_inputs() {
  std::vector<Input> inputs;
  for (const bool owned : {true, false}) {
    for (const std::size_t size : {1U, 63U, 1000U, 70'001U}) {
      inputs.push_back({size, owned});
      if (size < 1000) continue;
      inputs.push_back({.size = size, .owned_memory = owned, .misalignment = 3});
      inputs.push_back({.size = size, .owned_memory = owned, .slices = 16});
    }
  }
  return inputs;
}

void survey_verbs() { for_each_input(odd_inputs(), time_verbs); }
void survey_channel() { for_each_input(odd_inputs(), time_channel); }
void survey_messenger() { for_each_input(odd_inputs(), time_messenger); }
void survey_asio() { for_each_input(odd_inputs(), time_asio); }

void survey_huge() {
  for_each_input(std::array{Input{Input::huge, true}, Input{Input::huge, false}}, [](Side& side) {
    for (const auto time : {time_verbs, time_channel, time_messenger, time_asio}) time(side);
  });
}

}  // namespace verbena::bench
