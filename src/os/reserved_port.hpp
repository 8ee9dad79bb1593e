#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "os/unique_fd.hpp"

namespace verbena::os {

/// Holds a port of 127.0.0.1 without listening on it. The kernel then picks it for nobody else,
/// while a listener that asks for it by number, and with `SO_REUSEADDR`, can have it.
class ReservedPort {
 public:
  /// Zero takes any free port. Throws `std::system_error`.
  explicit ReservedPort(std::uint16_t port = 0)
      : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)),
        address_{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}} {
    auto* generic = reinterpret_cast<sockaddr*>(&address_);
    socklen_t length = sizeof address_;
    const int yes = 1;
    if (!socket_ || ::bind(socket_.get(), generic, length) != 0 ||
        ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
        ::getsockname(socket_.get(), generic, &length) != 0) {
      throw std::system_error(errno, std::generic_category(), "reserving a port");
    }
  }

  [[nodiscard]] std::uint16_t number() const noexcept { return ntohs(address_.sin_port); }
  [[nodiscard]] int socket() const noexcept { return socket_.get(); }

 private:
  UniqueFd socket_;
  sockaddr_in address_;
};

}  // namespace verbena::os
