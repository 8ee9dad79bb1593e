#include "preload/cm/port.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <utility>

#include "os/unix_socket.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {
namespace {

/// Raise it with any change to `Message`, so that different layouts never meet.
constexpr int protocol_version = 1;

constexpr const char* both_families = "any";

std::string name_prefix(rdma_port_space space, std::uint16_t port) {
  return std::format("verbena-cm{}/{}/{:x}/{}/", protocol_version, ::geteuid(),
                     static_cast<unsigned>(space), port);
}

/// The hosts whose listeners take callers of `host`, the closest first.
std::array<std::string, 3> hosts_covering(const std::string& host) {
  if (host == both_families) return {host, host, host};
  return {host, host.contains(':') ? "::" : "0.0.0.0", both_families};
}

bool covers(const std::string& wide, const std::string& narrow) {
  return std::ranges::contains(hosts_covering(narrow), wide);
}

/// Whether the port is bound on an address that includes `host`, or that `host` includes.
bool overlaps_another(const std::string& prefix, const std::string& host) {
  constexpr int state_column = 6;
  constexpr std::string_view unconnected = "01";
  const std::string marker = " @" + prefix;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t name = line.find(marker);
    if (name == std::string::npos) continue;
    std::istringstream columns(line);
    std::string state;
    for (int column = 0; column < state_column; ++column) columns >> state;
    const std::string other = line.substr(name + marker.size());
    if (state == unconnected && other != host && (covers(other, host) || covers(host, other))) {
      return true;
    }
  }
  return false;
}

}  // namespace

std::uint8_t Message::private_room() const noexcept {
  switch (kind) {
    case Kind::request:
      return 56;
    case Kind::reply:
      return 196;
    case Kind::rejection:
      return 148;
    default:
      return 0;
  }
}

void Message::set_private_data(const void* data, std::uint8_t bytes) {
  if (data == nullptr) return;
  if (bytes > private_room()) {
    refuse(EINVAL, "there is room for {} bytes of private data, not {}", private_room(), bytes);
  }
  std::memcpy(private_data.data(), data, bytes);
}

Port::Port(rdma_port_space space, const IpAddress& address, os::UniqueFd socket)
    : space_(space), address_(address), socket_(std::make_unique<PortSocket>(std::move(socket))) {}

Port Port::open(rdma_port_space space, const IpAddress& address) {
  const int socket = ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  return {space, address, os::UniqueFd(checked(socket, "socket"))};
}

bool Port::take_name(const std::string& host, std::uint16_t port) {
  const os::AbstractName name(name_prefix(space_, port) + host);
  const int bound = ::bind(fd(), name.get(), name.size());
  if (bound != 0 && errno == EADDRINUSE) return false;
  checked(bound, "bind");
  address_ = address_.with_port(port);
  return true;
}

void Port::take_any_name(const std::string& host) {
  constexpr unsigned first = 32768;  // Linux's ephemeral ports.
  constexpr unsigned count = 61000 - first;
  const unsigned start = std::random_device{}() % count;
  for (unsigned step = 0; step < count; ++step) {
    if (take_name(host, static_cast<std::uint16_t>(first + (start + step) % count))) return;
  }
  refuse(EADDRNOTAVAIL, "every port of {} is taken", host);
}

Port Port::bind_any_port(rdma_port_space space, const IpAddress& address) {
  Port port = open(space, address);
  port.take_any_name(address.host());
  return port;
}

Port Port::bind(rdma_port_space space, const IpAddress& address, bool only_its_family) {
  const bool takes_both = address.is_wildcard() && !address.is_v4() && !only_its_family;
  const std::string host = takes_both ? both_families : address.host();
  for (;;) {
    Port port = open(space, address);
    if (address.port() == 0) {
      port.take_any_name(host);
    } else if (!port.take_name(host, address.port())) {
      refuse(EADDRINUSE, "another id is bound to {}", address.text());
    }
    if (!overlaps_another(name_prefix(space, port.address().port()), host)) return port;
    if (address.port() != 0) {  // The kernel's connection manager has another error for this.
      refuse(EADDRNOTAVAIL, "port {} cannot be bound on both a wildcard and another address",
             address.port());
    }
  }
}

void Port::listen() const { checked(::listen(fd(), SOMAXCONN), "listen"); }

std::optional<Port> Port::accept() const {
  for (;;) {
    os::UniqueFd caller(::accept4(fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!caller && errno == EAGAIN) return std::nullopt;
    if (os::is_this_user(checked(caller.get(), "accept"))) {
      return Port(space_, address_, std::move(caller));
    }
  }
}

bool Port::connect(const IpAddress& listener) const {
  for (const std::string& host : hosts_covering(listener.host())) {
    const os::AbstractName name(name_prefix(space_, listener.port()) + host);
    const int connected = ::connect(fd(), name.get(), name.size());
    if (connected != 0 && errno == ECONNREFUSED) continue;
    checked(connected, "connect");
    return os::is_this_user(fd());
  }
  return false;
}

void Port::send(const Message& message) const noexcept {
  ::send(fd(), &message, sizeof message, MSG_NOSIGNAL);
}

Port::Received Port::receive(Message& message) const noexcept {
  const ssize_t bytes = ::recv(fd(), &message, sizeof message, 0);
  if (bytes < 0 && errno == EAGAIN) return Received::nothing_yet;
  return bytes == sizeof message ? Received::message : Received::end;
}

}  // namespace verbena::preload
