#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace verbena {

/// A queue pair's transport. The numbers are stored in serialized endpoints.
enum class QpType : std::uint8_t {
  rc = 1,
  uc = 2,
  ud = 3,
  xrc_initiator = 4,
  xrc_target = 5,
  raw_packet = 6,
  dc_initiator = 7,
  dc_target = 8,
  /// A vendor's own type, of which nothing more is known.
  driver = 9,
};

/// Every message is acknowledged, and arrives once and in order.
constexpr bool is_reliable(QpType type) noexcept {
  using enum QpType;
  return type == rc || type == xrc_initiator || type == xrc_target || type == dc_initiator ||
         type == dc_target;
}

constexpr bool is_connected(QpType type) noexcept {
  return type != QpType::ud && type != QpType::raw_packet;
}

/// It has a send queue.
constexpr bool is_initiator(QpType type) noexcept {
  return type != QpType::xrc_target && type != QpType::dc_target;
}

/// Others can send to it.
constexpr bool is_target(QpType type) noexcept {
  return type != QpType::xrc_initiator && type != QpType::dc_initiator;
}

/// Its requests all go to the peer of its handshake.
constexpr bool has_fixed_peer(QpType type) noexcept {
  return type == QpType::rc || type == QpType::uc || type == QpType::xrc_initiator;
}

/// Which operations a type has, from the table in ibv_post_send(3). All that send have `send`.
constexpr bool can_send_immediate(QpType type) noexcept {
  return is_initiator(type) && type != QpType::raw_packet;
}
constexpr bool can_write(QpType type) noexcept { return is_initiator(type) && is_connected(type); }
/// Reads and atomics.
constexpr bool can_read(QpType type) noexcept { return is_initiator(type) && is_reliable(type); }
/// Binding and invalidating windows, here or with a send.
constexpr bool can_bind_window(QpType type) noexcept { return has_fixed_peer(type); }
/// Each request names its destination by an `AddressHandle`.
constexpr bool needs_address(QpType type) noexcept {
  return type == QpType::ud || type == QpType::dc_initiator;
}

/// DC is `IBV_QPT_DRIVER` to libibverbs.
constexpr ibv_qp_type to_native(QpType type) noexcept {
  switch (type) {
    case QpType::rc:
      return IBV_QPT_RC;
    case QpType::uc:
      return IBV_QPT_UC;
    case QpType::ud:
      return IBV_QPT_UD;
    case QpType::xrc_initiator:
      return IBV_QPT_XRC_SEND;
    case QpType::xrc_target:
      return IBV_QPT_XRC_RECV;
    case QpType::raw_packet:
      return IBV_QPT_RAW_PACKET;
    default:
      return IBV_QPT_DRIVER;
  }
}

/// From an `ibv_qp_type`; empty for a value that this release does not know.
constexpr std::optional<QpType> qp_type_from_native(int native) noexcept {
  using enum QpType;
  for (const QpType type : {rc, uc, ud, xrc_initiator, xrc_target, raw_packet, driver}) {
    if (static_cast<int>(to_native(type)) == native) return type;
  }
  return std::nullopt;
}

std::string_view to_string(QpType type) noexcept;

}  // namespace verbena
