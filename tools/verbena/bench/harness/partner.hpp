#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace verbena::bench {

/// The other process of a two-sided test, and a line to it for all that is not being timed.
class Partner {
 public:
  static constexpr std::size_t max_message_bytes = 4096;

  virtual ~Partner() = default;

  /// Whether this process holds the stopwatch.
  [[nodiscard]] virtual bool i_lead() const = 0;
  /// Whether this process was started by the user, and so should show results.
  [[nodiscard]] virtual bool i_print() const { return true; }

  virtual void send(std::string_view message) = 0;
  virtual std::string receive() = 0;

  /// How long a cache line takes from one side's core to the other's. Both sides call it.
  virtual double cache_line_ns() {
    throw std::runtime_error("the cache-line time needs both sides started by one command");
  }

  /// Both sides call it, and each gets what the other gave.
  std::string exchange(std::string_view mine) {
    if (i_lead()) send(mine);
    std::string theirs = receive();
    if (!i_lead()) send(mine);
    return theirs;
  }

  /// Returns once both sides have called it.
  void meet() { exchange("."); }

  /// Both sides call it, and both get the leader's value.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  T from_leader(T value) {
    if (i_lead()) {
      send({reinterpret_cast<const char*>(&value), sizeof value});
      return value;
    }
    const std::string bytes = receive();
    if (bytes.size() != sizeof value) throw std::runtime_error("the two sides are out of step");
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }
};

/// Forks, pins the two processes to two cores and runs `side` in each. Returns in the parent alone,
/// which leads, and throws there what either side threw. Call it before any thread is started.
void run_local_pair(const std::function<void(Partner&)>& side);

}  // namespace verbena::bench
