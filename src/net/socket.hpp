#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include <verbena/error.hpp>
#include <verbena/net/address.hpp>

#include "os/unique_fd.hpp"

namespace verbena::net {

/// An IPv4 or IPv6 address with its port, as the socket calls take it.
struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  static SocketAddress local_end(int socket);
  static SocketAddress copy_of(const sockaddr* address);

  sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&storage); }
  void set_port(std::uint16_t port) noexcept;
  Address numeric() const;
};

/// At least one address, and none twice. Throws `Errc::unreachable` for an unknown host.
std::vector<SocketAddress> resolve(const Address& address);

/// A non-blocking TCP socket that sends at once and notices a dead host within ten seconds.
/// Sockets accepted from it inherit that. On failure it is empty, with `errno` set.
os::UniqueFd open_socket(const SocketAddress& family_of) noexcept;

void set_option(int socket, int level, int option, int value) noexcept;

/// An `errno` value with the remedy that goes with it.
Error socket_error(int error, std::string operation, std::string peer = {});

}  // namespace verbena::net
