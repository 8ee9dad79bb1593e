#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <verbena/channel/channel.hpp>
#include <verbena/net/address.hpp>
#include <verbena/net/secret.hpp>
#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/serialize.hpp>

#include "faults/board.hpp"
#include "faults/plan.hpp"

namespace verbena::faults {

/// Bytes that anybody who has the same dice can tell from all others.
std::span<const std::byte> pattern(Dice dice, std::size_t bytes);

/// Registered memory, of the library's or of the caller's as the dice fall.
struct Memory {
  Memory() = default;
  Memory(const ProtectionDomain& pd, Dice& dice, std::size_t bytes, RegionOptions options = {});

  std::vector<std::byte> storage;
  Region<std::byte> region;
};

struct Round {
  std::uint64_t number;
  Dice dice;  ///< The same at every rank.
  Deadline deadline;
  std::size_t bytes;
};

/// One round's traffic with one peer. `out` is filled, and the spans have the round's length.
struct Exchange {
  Slice<std::byte> out;
  Slice<std::byte> in;
  /// The peer's `here`. A write may fill it until the peer's message of the next round has come.
  RemoteBytes there;
  Slice<std::byte> here;
  RemoteSpan<std::uint64_t> counter;
  std::span<const std::byte> theirs;  ///< What the peer has in its `out`.
};

/// One rank. It checks bytes, errors and memory, and ends its process at the first that is wrong.
class Player {
 public:
  /// Runs the plan's workload, and checks that it leaks nothing.
  static void run(const Plan& plan, Board& board, Rank rank);

  const Plan& plan;
  Board& board;
  const Rank rank;
  Dice dice;  ///< This rank's own.
  ProtectionDomain pd;

  // Setting up.

  [[nodiscard]] Rank partner() const noexcept { return 1 - rank; }
  [[nodiscard]] Deadline deadline() const noexcept;
  [[nodiscard]] Address address_of(Rank owner) const;
  [[nodiscard]] static Secret secret();
  [[nodiscard]] static Error::Details naming(Rank peer, const char* operation = "");
  [[nodiscard]] ChannelOptions channel_options(Rank peer);

  /// Every rank's value, by way of the board.
  template <Serializable T>
  std::vector<T> gather(const T& mine) {
    std::vector<T> all;
    for (const Bytes& bytes : gather_bytes(serialize(mine))) all.push_back(deserialize<T>(bytes));
    return all;
  }
  void meet() { gather(true); }
  /// The channels between rank 0 and each other rank, made by `Listener` and `connect`.
  std::vector<Channel> connect_star(const PollerRef& poller = {});

  // Playing.

  /// Calls `turn` until the referee ends the run, and then `finale`; or until one of them throws.
  /// Then it takes its memory back, waits for the victim to go, and checks that memory.
  void play(const std::function<void(Round&)>& turn, const std::function<void()>& finale = {});
  Exchange exchange(Rank peer, const Round& round);
  [[nodiscard]] std::span<const std::byte> payload(Rank from, Rank to, const Round& round) const;
  [[nodiscard]] Round round(std::uint64_t number) const;
  /// A place with requests in flight, where the victim may fork.
  void midway();

  // Checking.

  void require(bool holds, std::string_view otherwise) const;
  void require_equal(std::span<const std::byte> found, std::span<const std::byte> expected,
                     std::string_view what);
  /// `old` is what an atomic found, which added one to the peer's counter.
  void require_count(Rank peer, std::uint64_t old);
  [[nodiscard]] std::uint64_t count(Rank peer) const { return lanes_[peer].count; }
  /// Accepts only an error that the fault explains, and that says who failed.
  void judge(const Error& error);
  /// Fills memory that has been given back with a pattern, which it must have to the end.
  void guard(std::span<std::byte> memory);

 private:
  struct Lane {
    Memory out;
    Memory in;
    Memory exposed;  ///< A counter, and a place for the even rounds and one for the odd.
    RemoteBytes remote;
    std::uint64_t count = 0;
  };

  Player(const Plan& planned, Board& shared, Rank own);
  void open_lanes();
  std::vector<Bytes> gather_bytes(const Bytes& mine);
  void rest();
  Board::Seat& seat() const noexcept { return board.seats[rank]; }

  Phase phase_ = Phase::set_up;
  std::size_t gatherings_ = 0;
  std::vector<Lane> lanes_;
  std::vector<std::span<std::byte>> guarded_;
};

/// Part `index` of `count` nearly equal parts.
template <class Span>
Span part(const Span& whole, std::size_t index, std::size_t count) {
  const std::size_t first = whole.size() * index / count;
  return whole.slice(first, whole.size() * (index + 1) / count - first);
}

}  // namespace verbena::faults
