#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace verbena {

/// A process's position in a job, from zero.
using Rank = std::size_t;

/// The library's own conditions. An `Error` may instead carry an `errno` value, or a completion
/// status (see verbs/completion.hpp). Where `std::errc` has the same meaning, they compare equal.
enum class Errc {
  timeout = 1,            ///< The deadline passed.
  cancelled,              ///< This side withdrew the operation.
  peer_closed,            ///< The peer ended the connection in good order.
  peer_lost,              ///< The peer crashed, or the path to it failed.
  channel_ended,          ///< An earlier failure or `close` ended this connection.
  unreachable,            ///< No path can join the two endpoints.
  authentication_failed,  ///< The peer did not prove the shared secret.
  protocol_violation,     ///< The peer sent what the protocol does not allow.
  malformed,              ///< Stored or received bytes are not what they should be.
  invalid_argument,       ///< An option or argument makes no sense.
  out_of_range,           ///< An index or a length reaches outside its memory.
  foreign_region,         ///< The memory is registered in another protection domain.
  message_too_large,      ///< Longer than the port, the receiver or a stated limit allows.
  no_device,              ///< No device, port, GID or partition matches.
  port_down,              ///< The matching ports are not active.
  unsupported,            ///< The device lacks the feature.
};

const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(Errc condition) noexcept {
  return {static_cast<int>(condition), error_category()};
}

/// An `errno` value as an error code.
inline std::error_code errno_code(int value) noexcept { return {value, std::generic_category()}; }

/// What set-up and blocking calls throw. `what()` reads:
///
///     verbena: OPERATION to|from|with PEER failed: CAUSE.
///     REMEDY
class Error : public std::system_error {
 public:
  struct Details {
    std::string operation;     ///< "write", "open a device".
    std::string peer;          ///< Empty if none is involved.
    std::string cause;         ///< A clause with no full stop. Empty means the code's own message.
    std::string remedy;        ///< Whole sentences, or empty.
    std::optional<Rank> rank;  ///< The peer's rank, in a job.
  };

  Error(std::error_code code, Details details);

  const char* what() const noexcept override;

  const Details& details() const noexcept;
  const std::string& operation() const noexcept { return details().operation; }
  const std::string& peer() const noexcept { return details().peer; }
  const std::string& cause() const noexcept { return details().cause; }
  const std::string& remedy() const noexcept { return details().remedy; }
  std::optional<Rank> rank() const noexcept { return details().rank; }

 private:
  struct Text;
  std::shared_ptr<const Text> text_;  // Shared, so that copying an exception cannot throw.
};

/// `text` with its control characters escaped, for showing a user's or a peer's words in a
/// terminal. `Error::what()` has been through it already.
std::string printable(std::string_view text);

}  // namespace verbena

template <>
struct std::is_error_code_enum<verbena::Errc> : std::true_type {};
