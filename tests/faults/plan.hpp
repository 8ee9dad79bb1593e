#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <verbena/error.hpp>

/// The fault run: ranks exchange bytes that each can check, while one of them suffers a fault.
/// A seed fixes the traffic, the fault and its delay. The scheduler decides the rest.
namespace verbena::faults {

inline constexpr std::size_t most_ranks = 4;

/// SplitMix64. Unlike the standard distributions, it gives the same numbers everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) noexcept : state_(seed) {}

  /// Other dice, which depend on these and on `label`.
  [[nodiscard]] Dice branch(std::uint64_t label) const noexcept {
    return Dice(Dice(*this).roll() + label);
  }

  std::uint64_t roll() noexcept {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
  std::size_t below(std::size_t limit) noexcept { return roll() % limit; }
  bool one_in(std::size_t count) noexcept { return below(count) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) noexcept {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::uint64_t state_;
};

enum class Fault {
  kill,
  stop_then_kill,
  pause,   ///< Stopped and resumed, while the others wait with no deadline.
  freeze,  ///< Stopped until the others have given up and taken their memory back, and resumed.
  fork,    ///< Another thread calls `fork` or `system`.
  fork_and_unwind,  ///< It forks with requests in flight, and the child destroys every handle.
  fork_then_kill,   ///< Its child outlives it.
};
inline constexpr std::array<std::string_view, 7> fault_names{
    "kill", "stop, then kill", "pause", "freeze", "fork", "fork and unwind", "fork, then kill"};

enum class Phase { set_up, traffic, teardown };
inline constexpr std::array<std::string_view, 3> phase_names{"set-up", "traffic", "teardown"};

/// Who cannot finish without whom.
enum class Shape { mesh, star, loose };

class Player;

struct Workload {
  std::string_view name;
  void (*run)(Player&);
  Shape shape;
  std::size_t fewest_ranks = 2;
  std::size_t most_ranks = 2;
  /// Asio leaves its own state in a forked child to the program.
  bool child_may_unwind = true;
};

struct Plan {
  /// Consecutive seeds go through every pair of a workload and a fault.
  Plan(std::uint64_t seed, bool on_shm0);

  [[nodiscard]] bool is_lethal() const noexcept {
    return fault == Fault::kill || fault == Fault::stop_then_kill || fault == Fault::fork_then_kill;
  }
  /// Whether only a deadline can end the others' waits. If not, they have none.
  [[nodiscard]] bool needs_deadlines(Phase now) const noexcept {
    if (phase == Phase::set_up) return is_lethal() || fault == Fault::freeze;
    return phase == Phase::traffic && now == Phase::traffic && fault == Fault::freeze;
  }

  Dice dice;
  const Workload* workload;
  Fault fault;
  Phase phase;
  std::size_t ranks;
  Rank victim;
  std::size_t largest_bytes;
  /// A stop at just any moment mostly finds the victim waiting, and seldom in the middle of a copy.
  bool aims_at_a_post;
  std::chrono::microseconds delay;  ///< From the start of the phase to the fault.
  std::chrono::microseconds pause;
  std::chrono::milliseconds timeout;
  std::chrono::milliseconds probe_interval;
};

void rc_traffic(Player& me);
void uc_traffic(Player& me);
void ud_traffic(Player& me);
void lease_traffic(Player& me);
void channel_traffic(Player& me);
void poller_traffic(Player& me);
void messenger_traffic(Player& me);
void multi_channel_traffic(Player& me);
void node_traffic(Player& me);
void asio_channel_traffic(Player& me);
void asio_messenger_traffic(Player& me);

inline constexpr std::array workloads{
    Workload{"RC verbs", rc_traffic, Shape::mesh},
    Workload{"UC verbs", uc_traffic, Shape::loose},
    Workload{"UD verbs", ud_traffic, Shape::loose, 3, 3},
    Workload{"revocation", lease_traffic, Shape::star, 3, 3},
    Workload{"Channel", channel_traffic, Shape::mesh},
    Workload{"Poller", poller_traffic, Shape::star, 3, 3},
    Workload{"Messenger", messenger_traffic, Shape::mesh},
    Workload{"MultiChannel", multi_channel_traffic, Shape::mesh, 3, 3},
    Workload{"Node", node_traffic, Shape::mesh, 2, most_ranks},
    Workload{"AsyncChannel", asio_channel_traffic, Shape::mesh, 2, 2, false},
    Workload{"AsyncMessenger", asio_messenger_traffic, Shape::mesh, 2, 2, false},
};

}  // namespace verbena::faults
