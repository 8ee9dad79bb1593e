#include "net/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

namespace verbena::net {
namespace {

std::string remedy_for(int error) {
  switch (error) {
    case ECONNREFUSED:
      return "Nothing listens there. Start the other side first, and check the address that it "
             "binds.";
    case EADDRINUSE:
      return "Another program holds the port. Choose another, or port 0 for any free one.";
    case EADDRNOTAVAIL:
      return "Give an address of this host.";
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case ENETUNREACH:
      return "Check that the host is up, and that no firewall drops the port.";
    default:
      return {};
  }
}

// Both families keep the port in the same place.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
constexpr std::size_t port_offset = offsetof(sockaddr_in, sin_port);

}  // namespace

SocketAddress SocketAddress::local_end(int socket) {
  SocketAddress address;
  if (::getsockname(socket, address.get(), &address.length) != 0) {
    throw socket_error(errno, "read a socket's address");
  }
  return address;
}

SocketAddress SocketAddress::copy_of(const sockaddr* address) {
  SocketAddress copy;
  copy.length = address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  std::memcpy(&copy.storage, address, copy.length);
  return copy;
}

void SocketAddress::set_port(std::uint16_t port) noexcept {
  const std::uint16_t wire = htons(port);
  std::memcpy(reinterpret_cast<char*>(&storage) + port_offset, &wire, sizeof wire);
}

Address SocketAddress::numeric() const {
  std::array<char, NI_MAXHOST> host{};
  ::getnameinfo(get(), length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  std::uint16_t wire = 0;
  std::memcpy(&wire, reinterpret_cast<const char*>(&storage) + port_offset, sizeof wire);
  return {host.data(), ntohs(wire)};
}

std::vector<SocketAddress> resolve(const Address& address) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const std::string operation = "look up " + address.host;
  if (const int status = ::getaddrinfo(address.host.c_str(), nullptr, &hints, &list); status != 0) {
    if (status == EAI_SYSTEM) throw socket_error(errno, operation);
    throw Error(Errc::unreachable, {.operation = operation,
                                    .cause = ::gai_strerror(status),
                                    .remedy = "Check the host name, or give an IP address."});
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(list, &::freeaddrinfo);

  std::vector<SocketAddress> found;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    auto candidate = SocketAddress::copy_of(entry->ai_addr);
    candidate.set_port(address.port);
    if (!std::ranges::contains(found, candidate.numeric(), &SocketAddress::numeric)) {
      found.push_back(candidate);
    }
  }
  return found;
}

void set_option(int socket, int level, int option, int value) noexcept {
  ::setsockopt(socket, level, option, &value, sizeof value);
}

os::UniqueFd open_socket(const SocketAddress& family_of) noexcept {
  os::UniqueFd socket(
      ::socket(family_of.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return socket;
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, 4);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPCNT, 5);
  return socket;
}

Error socket_error(int error, std::string operation, std::string peer) {
  return {
      errno_code(error),
      {.operation = std::move(operation), .peer = std::move(peer), .remedy = remedy_for(error)}};
}

}  // namespace verbena::net
