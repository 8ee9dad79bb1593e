#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace verbena {

enum class LinkLayer : std::uint8_t {
  infiniband = IBV_LINK_LAYER_INFINIBAND,
  ethernet = IBV_LINK_LAYER_ETHERNET,
};

enum class PortState : std::uint8_t {
  down = IBV_PORT_DOWN,
  initializing = IBV_PORT_INIT,
  armed = IBV_PORT_ARMED,
  active = IBV_PORT_ACTIVE,
  active_deferred = IBV_PORT_ACTIVE_DEFER,
};

enum class Mtu : std::uint8_t {
  bytes_256 = IBV_MTU_256,
  bytes_512 = IBV_MTU_512,
  bytes_1024 = IBV_MTU_1024,
  bytes_2048 = IBV_MTU_2048,
  bytes_4096 = IBV_MTU_4096,
};

constexpr std::uint32_t to_bytes(Mtu mtu) noexcept { return 128U << static_cast<unsigned>(mtu); }

enum class GidType : std::uint8_t {
  infiniband = IBV_GID_TYPE_IB,
  roce_v1 = IBV_GID_TYPE_ROCE_V1,
  roce_v2 = IBV_GID_TYPE_ROCE_V2,
};

/// A port's 128-bit address. On RoCE v2 it is an IP address.
struct Gid {
  std::array<std::uint8_t, 16> bytes{};

  /// From IPv6 or dotted IPv4 notation.
  static std::optional<Gid> parse(std::string_view text);
  static Gid from_native(const ibv_gid& gid) noexcept;
  ibv_gid native() const noexcept;

  bool is_zero() const noexcept { return *this == Gid{}; }
  bool is_ipv4() const noexcept;
  /// In fe80::/10 or 169.254/16.
  bool is_link_local() const noexcept;

  friend bool operator==(const Gid&, const Gid&) = default;
};

struct GidEntry {
  Gid gid;
  std::uint32_t index = 0;
  GidType type = GidType::infiniband;
  /// The network interface that it belongs to, as for if_indextoname(3), or 0.
  std::uint32_t interface_index = 0;
};

/// The entry most likely to reach other hosts: RoCE v2 with an IPv4 address, then with a routable
/// IPv6 one, then with a link-local one, then the rest. Among equals, the first.
std::optional<GidEntry> best_gid(std::span<const GidEntry> table);

/// A port's attributes at the time they were asked for.
struct Port {
  std::uint8_t number = 1;
  PortState state = PortState::down;
  LinkLayer link_layer = LinkLayer::infiniband;
  Mtu mtu = Mtu::bytes_1024;  ///< The active one.
  std::uint16_t lid = 0;
  std::uint32_t max_message_bytes = 0;
  double gigabits_per_second = 0;  ///< Lanes times their nominal rate; 0 if unknown.
  ibv_port_attr native{};

  bool is_active() const noexcept { return state == PortState::active; }
};

std::string to_string(const Gid& gid);
std::string_view to_string(GidType type) noexcept;
std::string_view to_string(LinkLayer layer) noexcept;
std::string_view to_string(PortState state) noexcept;

}  // namespace verbena
