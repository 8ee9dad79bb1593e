#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "os/unique_fd.hpp"
#include "preload/cm/address.hpp"
#include "preload/cm/registry.hpp"

namespace verbena::preload {

/// What connection managers tell each other, after InfiniBand's REQ, REP, RTU and REJ. The end of
/// a socket stands for a disconnection. Both ends are on one host, so the struct goes as it is.
struct Message {
  enum class Kind : std::uint8_t { request, reply, ready, rejection };

  /// The bytes that InfiniBand leaves to the program, which receivers always get in full.
  [[nodiscard]] std::uint8_t private_room() const noexcept;
  /// Refuses what does not fit.
  void set_private_data(const void* data, std::uint8_t bytes);

  Kind kind{};
  rdma_conn_param terms{};  ///< As the sender sees them, less the private data.
  std::uint32_t first_psn = 0;
  std::uint16_t lid = 0;
  ibv_gid gid{};
  ibv_mtu mtu{};
  int rejection_reason = 0;
  IpAddress source;
  IpAddress destination;
  std::array<std::byte, 196> private_data{};
};

/// Listed, so that a forked child can close its copies.
struct PortSocket : Registered<PortSocket, os::UniqueFd> {
  explicit PortSocket(os::UniqueFd socket) {
    static_cast<os::UniqueFd&>(*this) = std::move(socket);
  }
};

/// A port of rdma_cm on the embedded device: a Unix socket, whose abstract name holds the user, the
/// port space, the port and the address. Only this user's processes are talked to. Never blocks.
class Port {
 public:
  /// Port zero picks a free one. The IPv6 wildcard takes IPv4 callers too, unless
  /// `only_its_family`.
  static Port bind(rdma_port_space space, const IpAddress& address, bool only_its_family);
  /// For a caller, whose port need not be free on other addresses.
  static Port bind_any_port(rdma_port_space space, const IpAddress& address);

  [[nodiscard]] int fd() const noexcept { return socket_ ? socket_->get() : -1; }
  [[nodiscard]] const IpAddress& address() const noexcept { return address_; }

  void listen() const;
  /// The next caller, if one waits.
  [[nodiscard]] std::optional<Port> accept() const;
  /// False if nobody listens there.
  [[nodiscard]] bool connect(const IpAddress& listener) const;

  /// A peer that has gone is no error here, since `receive` will tell.
  void send(const Message& message) const noexcept;
  enum class Received : std::uint8_t { message, nothing_yet, end };
  Received receive(Message& message) const noexcept;

  void close() noexcept { socket_ = {}; }

 private:
  Port(rdma_port_space space, const IpAddress& address, os::UniqueFd socket);
  static Port open(rdma_port_space space, const IpAddress& address);
  bool take_name(const std::string& host, std::uint16_t port);
  void take_any_name(const std::string& host);

  rdma_port_space space_;
  IpAddress address_;
  std::unique_ptr<PortSocket> socket_;
};

}  // namespace verbena::preload
