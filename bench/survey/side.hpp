#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bench/channel_link.hpp"
#include "survey.hpp"

namespace verbena::bench {

struct Input {
  static constexpr std::size_t huge = 256 << 20;

  std::size_t size;
  bool owned_memory;
  /// From the start of a cache line: of the source, and twice that of the destination.
  std::size_t misalignment = 0;
  std::size_t slices = 1;

  [[nodiscard]] std::size_t burst() const { return size < huge ? 32 : 1; }
  [[nodiscard]] std::string title() const;
};

/// The numbers of the messages in one burst.
struct Burst {
  std::uint64_t first;
  std::uint64_t end;
};

/// One way to move messages between the two sides, both of which make one. Neither side is ever
/// more than two bursts ahead of the other, and the inbox has room for two.
class Way {
 public:
  virtual ~Way() = default;

  /// The inbox slot for this message is free.
  virtual void expect(std::uint64_t /*message*/) {}
  /// Must not wait for the other side to receive a huge message.
  virtual void send(Burst burst) = 0;
  /// Returns once the outbox may be written again.
  virtual void finish_sends() {}
  virtual std::span<const std::byte> receive(std::uint64_t message) = 0;
};

/// One of two processes, with its registered buffers for one input.
class Side {
 public:
  using List = std::span<const Slice<std::byte>>;

  Side(const ProtectionDomain& pd, Partner& partner, const Input& input, const Pages& shared);

  Slice<std::byte> outbox(std::uint64_t message) { return outbox_.slot(message); }
  Slice<std::byte> inbox(std::uint64_t message) { return inbox_.slot(message); }
  /// The same memory in as many slices as the input says.
  [[nodiscard]] List gather(std::uint64_t message) const { return outbox_.list(message); }
  [[nodiscard]] List scatter(std::uint64_t message) const { return inbox_.list(message); }
  [[nodiscard]] RemoteBytes their_inbox(std::uint64_t message) const {
    return their_inbox_.slice(inbox_.offset(message), input.size);
  }
  [[nodiscard]] RemoteSpan<std::uint64_t> their_word() const {
    return their_inbox_.slice(0, sizeof(std::uint64_t)).as<std::uint64_t>();
  }

  Channel connect() {
    return connect_sides(pd, partner, {.max_slices = std::max<std::uint32_t>(4, slice_count())});
  }
  [[nodiscard]] std::uint32_t slice_count() const {
    return static_cast<std::uint32_t>(input.slices);
  }

  /// Times round trips, bursts, bursts in both directions at once, and waking, with a live payload.
  /// The limit is one copy through shared memory and a flag, or a futex.
  template <std::derived_from<Way> W, class... Arguments>
  void time_messages(std::string_view interface, std::string_view operation,
                     const Arguments&... arguments) {
    time_patterns(interface, operation, [&] { return std::make_unique<W>(*this, arguments...); });
  }

  /// Times a step of `count` one-sided operations, while the other side runs `serve`, which
  /// `dismiss` ends. The limit is a copy and a locked instruction, and for the caller's memory,
  /// which only its owner can touch, a round trip between the cores too.
  void time_alone(std::string_view interface, std::string_view operation, std::size_t count,
                  const Step& step, const Step& serve, const Step& dismiss);

  const ProtectionDomain& pd;
  Partner& partner;
  const Input input;
  /// What an event loop needs for each operation, which adds to the limits.
  double loop_us = 0;

 private:
  class Box {
   public:
    Box(const ProtectionDomain& pd, const Input& input, std::size_t slots, std::size_t shift);

    [[nodiscard]] std::size_t offset(std::uint64_t message) const {
      return (message & mask_) * stride_ + shift_;
    }
    Slice<std::byte> slot(std::uint64_t message) { return region_.slice(offset(message), size_); }
    [[nodiscard]] List list(std::uint64_t message) const { return lists_[message & mask_]; }
    [[nodiscard]] RemoteBytes remote() const { return region_.remote(); }

   private:
    std::size_t size_;
    std::size_t shift_;
    std::size_t stride_;
    std::size_t mask_;
    std::optional<Pages> pages_;
    Region<std::byte> region_;
    std::vector<std::vector<Slice<std::byte>>> lists_;
  };

  struct Pattern;
  class Bare;

  void time_patterns(std::string_view interface, std::string_view operation,
                     const std::function<std::unique_ptr<Way>()>& make);
  double message_us(Way& way, const Pattern& pattern);
  double bare_us(const Pattern& pattern);

  const Pages& shared_;
  Box outbox_;
  Box inbox_;
  RemoteBytes their_inbox_;
  std::optional<double> huge_limits_us_[2];
};

/// Runs `body` on both sides for each input, in new processes.
void for_each_input(std::span<const Input> inputs, const std::function<void(Side&)>& body);

/// Odd sizes, unaligned buffers and lists of 16 slices, in both kinds of memory.
std::vector<Input> odd_inputs();

// Each interface's operations on one input.

void time_verbs(Side& side);
void time_channel(Side& side);
void time_messenger(Side& side);
void time_asio(Side& side);

}  // namespace verbena::bench
