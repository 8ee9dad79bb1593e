#pragma once

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>

#include <verbena/net/address.hpp>
#include <verbena/verbs/endpoint.hpp>

/// The TCP connection over which rdma-core's ping-pong programs swap addresses, as
/// "LID:QPN:PSN:GID" in hexadecimal. It is not authenticated; between two Verbena programs, use
/// `connect` and `Listener`, or pass on `serialize(endpoint)`.
class Exchange {
 public:
  Exchange(const verbena::Address& address, bool listens) : listens_(listens) {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(),
                                      &hints, &found)) {
      throw std::runtime_error(std::string("looking up the host: ") + gai_strerror(error));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
    socket_.fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (!listens) {
      check(connect(socket_.fd, found->ai_addr, found->ai_addrlen) == 0, "connect");
      return;
    }
    const int yes = 1;
    setsockopt(socket_.fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    check(bind(socket_.fd, found->ai_addr, found->ai_addrlen) == 0 && listen(socket_.fd, 1) == 0,
          "listen");
    const Socket listener{socket_.fd};
    socket_.fd = accept(listener.fd, nullptr, nullptr);
    check(socket_.fd >= 0, "accept");
  }

  void tell(const verbena::Endpoint& endpoint) const {
    Text text{};
    std::snprintf(text.data(), text.size(), "%04x:%06x:%06x:", endpoint.lid, endpoint.qp_number,
                  endpoint.psn);
    for (std::size_t i = 0; i < endpoint.gid.bytes.size(); ++i) {
      std::snprintf(&text[gid_column + 2 * i], 3, "%02x", endpoint.gid.bytes[i]);
    }
    put(text);
  }

  verbena::Endpoint hear(verbena::QpType type) const {
    Text text{};
    get(text);
    text.back() = '\0';
    verbena::Endpoint endpoint{.type = type, .key = 0x11111111};
    // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): the widths fit.
    int fields = std::sscanf(text.data(), "%4hx:%6x:%6x:", &endpoint.lid, &endpoint.qp_number,
                             &endpoint.psn);
    for (std::size_t i = 0; i < endpoint.gid.bytes.size(); ++i) {
      fields += std::sscanf(&text[gid_column + 2 * i], "%2hhx", &endpoint.gid.bytes[i]);
    }
    // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
    if (fields != 19) throw std::runtime_error("the peer is no ping-pong program");
    return endpoint;
  }

  /// The connecting side confirms that it is ready.
  void finish() const {
    auto done = std::to_array("done");
    listens_ ? get(done) : put(done);
  }

 private:
  static constexpr std::size_t gid_column = 19;
  using Text = std::array<char, gid_column + 33>;

  struct Socket {
    int fd = -1;
    ~Socket() { close(fd); }
  };

  static void check(bool success, const char* operation) {
    if (!success) throw std::system_error(errno, std::generic_category(), operation);
  }
  void put(std::span<const char> text) const {
    check(send(socket_.fd, text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text), "send");
  }
  void get(std::span<char> text) const {
    if (recv(socket_.fd, text.data(), text.size(), MSG_WAITALL) != std::ssize(text)) {
      throw std::runtime_error("the peer hung up");
    }
  }

  bool listens_;
  Socket socket_;
};
