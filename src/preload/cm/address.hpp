#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace verbena::preload {

/// An IPv4 or IPv6 address with a port. Trivially copyable.
class IpAddress {
 public:
  IpAddress() noexcept = default;
  /// `address` must satisfy `is_ip`.
  explicit IpAddress(const sockaddr& address) noexcept;
  static bool is_ip(const sockaddr* address) noexcept;

  [[nodiscard]] bool is_v4() const noexcept;  ///< Also if it is mapped into IPv6.
  [[nodiscard]] bool is_wildcard() const noexcept;
  [[nodiscard]] bool is_loopback() const noexcept;
  /// Whether an interface of this network namespace has it.
  [[nodiscard]] bool is_on_an_interface() const;

  [[nodiscard]] std::uint16_t port() const noexcept { return ntohs(storage_.v4.sin_port); }
  [[nodiscard]] IpAddress with_port(std::uint16_t port) const noexcept;
  /// The loopback address in place of a wildcard, as a destination means it.
  [[nodiscard]] IpAddress as_destination() const noexcept;

  /// The host alone, spelt in one way only.
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] sockaddr_storage native() const noexcept;

 private:
  [[nodiscard]] in6_addr mapped() const noexcept;

  /// The family and the port are in the same place in both.
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
  } storage_{};
};

}  // namespace verbena::preload
