#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include <verbena/deadline.hpp>
#include <verbena/error.hpp>
#include <verbena/net/link.hpp>

namespace verbena::net {

/// Bounds on connections that have not proved the secret yet.
struct StrangerLimits {
  /// One more than this pushes out the oldest, silent ones first.
  std::size_t count = 256;
  std::chrono::milliseconds time = std::chrono::seconds(30);
};

/// The connections that were turned away.
struct Refusals {
  std::uint64_t count = 0;
  /// The last one that spoke this protocol, or else the last one.
  std::optional<Error> last;

  void add(const Error& why);
  /// The error of an accept that saw only these until its deadline.
  Error timeout_error(const Address& listening) const;
};

/// Listens on the given address alone, and runs all handshakes side by side, so that a stray,
/// silent or slow connection delays nobody. They advance only inside `try_accept` and `accept`.
///
/// Thread safety: one thread at a time.
class Acceptor {
 public:
  explicit Acceptor(const Address& address, const LinkOptions& options = {},
                    const StrangerLimits& limits = {});
  Acceptor(Acceptor&&) noexcept;
  Acceptor& operator=(Acceptor&&) noexcept;
  ~Acceptor();

  /// Never blocks. A stranger's failure is counted in `refusals`, and is not thrown.
  std::optional<Link> try_accept();
  /// Throws `Errc::timeout` at the deadline, and stays usable.
  Link accept(Deadline deadline = {});

  /// Readable while `try_accept` has work.
  int descriptor() const noexcept;

  /// As given, with the port that was taken.
  const Address& address() const noexcept;
  const Refusals& refusals() const noexcept;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace verbena::net
