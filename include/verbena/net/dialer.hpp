#pragma once

#include <memory>
#include <optional>

#include <verbena/deadline.hpp>
#include <verbena/error.hpp>
#include <verbena/net/link.hpp>

namespace verbena::net {

/// What to do while nobody listens at the address.
enum class IfAbsent {
  fail,
  /// Tries again, at first every millisecond and later every 100 ms, so that programs may start in
  /// any order.
  retry,
};

/// One outgoing `Link` in the making. Only `finish` blocks.
///
/// Thread safety: one thread at a time.
class Dialer {
 public:
  explicit Dialer(const Address& address, const LinkOptions& options = {},
                  IfAbsent if_absent = IfAbsent::fail);
  Dialer(Dialer&&) noexcept;
  Dialer& operator=(Dialer&&) noexcept;
  ~Dialer();

  /// Does what can be done now, and returns the link once, when it is ready. Throws on failure.
  std::optional<Link> try_finish();
  Link finish(Deadline deadline = {});

  /// Readable when `try_finish` has work. It stays the same across retries.
  int descriptor() const noexcept;

  /// What to throw when giving up: it says how far the attempt came.
  Error timeout_error() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

inline Link dial(const Address& address, const LinkOptions& options = {}, Deadline deadline = {},
                 IfAbsent if_absent = IfAbsent::fail) {
  return Dialer(address, options, if_absent).finish(deadline);
}

}  // namespace verbena::net
