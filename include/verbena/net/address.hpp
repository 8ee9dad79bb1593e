#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace verbena {

/// A host name or IP address, and a port.
struct Address {
  std::string host;        ///< Without brackets.
  std::uint16_t port = 0;  ///< Zero lets a listener take any free port.

  Address() = default;
  Address(std::string host, std::uint16_t port) : host(std::move(host)), port(port) {}

  /// From "node2:7471", "192.0.2.1:7471" or "[2001:db8::1]:7471". Throws `Errc::invalid_argument`.
  Address(std::string_view text);
  Address(const std::string& text) : Address(std::string_view(text)) {}
  Address(const char* text) : Address(std::string_view(text)) {}

  friend bool operator==(const Address&, const Address&) = default;
};

/// The form that the constructor reads.
std::string to_string(const Address& address);

}  // namespace verbena
