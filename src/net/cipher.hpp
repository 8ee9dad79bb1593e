#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <verbena/error.hpp>
#include <verbena/net/secret.hpp>
#include <verbena/verbs/serialize.hpp>

namespace verbena::net {

enum class Role : char { client = 'C', server = 'S' };

/// The cryptography of one connection, apart from any transport. Each side sends its `hello`; both
/// hellos and the secret give one key for each direction. docs/security.md has the format.
class Cipher {
 public:
  static constexpr std::size_t hello_bytes = 30;
  static constexpr std::size_t tag_bytes = 16;

  Cipher(Role role, const Secret& secret, std::string purpose);
  Cipher(const Cipher&) = delete;
  Cipher& operator=(const Cipher&) = delete;
  ~Cipher();

  std::span<const std::byte> hello() const noexcept { return hello_; }

  /// Throws `Errc::protocol_violation` unless these bytes are, or begin, the other side's hello.
  void check_hello(std::span<const std::byte> start, const std::string& peer) const;
  /// Takes the other side's hello. `seal` and `open` work from then on.
  void agree(std::span<const std::byte> theirs, const std::string& peer);

  /// Appends the next message, which grows by `tag_bytes`.
  void seal(std::span<const std::byte> message, Bytes& out);
  /// Empty unless `sealed` is the next message of the other side.
  std::optional<Bytes> open(std::span<const std::byte> sealed);

  /// What to throw when the other side's first message does not open.
  Error wrong_secret(const std::string& peer) const;

 private:
  struct Direction {
    Secret::Key key{};
    std::array<unsigned char, 12> counter{};
  };

  Role role_;
  Secret secret_;
  std::string purpose_;
  std::array<std::byte, hello_bytes> hello_{};
  Direction out_;
  Direction in_;
};

}  // namespace verbena::net
