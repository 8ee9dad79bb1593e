#include <arpa/inet.h>

#include <algorithm>
#include <bit>

#include <verbena/verbs/port.hpp>

namespace verbena {
namespace {

constexpr std::array<std::uint8_t, 12> ipv4_prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

/// Lower is better.
int preference(const GidEntry& entry) {
  if (entry.type != GidType::roce_v2) return 3;
  if (entry.gid.is_link_local()) return 2;
  return entry.gid.is_ipv4() ? 0 : 1;
}

}  // namespace

std::optional<Gid> Gid::parse(std::string_view text) {
  const std::string address = (text.contains(':') ? "" : "::ffff:") + std::string(text);
  Gid gid;
  if (inet_pton(AF_INET6, address.c_str(), gid.bytes.data()) != 1) return std::nullopt;
  return gid;
}

Gid Gid::from_native(const ibv_gid& gid) noexcept { return std::bit_cast<Gid>(gid); }

ibv_gid Gid::native() const noexcept { return std::bit_cast<ibv_gid>(*this); }

bool Gid::is_ipv4() const noexcept {
  return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), bytes.begin());
}

bool Gid::is_link_local() const noexcept {
  if (is_ipv4()) return bytes[12] == 169 && bytes[13] == 254;
  return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

std::optional<GidEntry> best_gid(std::span<const GidEntry> table) {
  if (table.empty()) return std::nullopt;
  return *std::ranges::min_element(table, {}, preference);
}

std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool ipv4 = gid.is_ipv4();
  return inet_ntop(ipv4 ? AF_INET : AF_INET6, &gid.bytes[ipv4 ? ipv4_prefix.size() : 0],
                   text.data(), text.size());
}

std::string_view to_string(GidType type) noexcept {
  switch (type) {
    case GidType::infiniband:
      return "InfiniBand";
    case GidType::roce_v1:
      return "RoCE v1";
    case GidType::roce_v2:
      return "RoCE v2";
  }
  return "unknown";
}

std::string_view to_string(LinkLayer layer) noexcept {
  return layer == LinkLayer::ethernet ? "Ethernet" : "InfiniBand";
}

std::string_view to_string(PortState state) noexcept {
  switch (state) {
    case PortState::down:
      return "down";
    case PortState::initializing:
      return "initializing";
    case PortState::armed:
      return "armed";
    case PortState::active:
      return "active";
    case PortState::active_deferred:
      return "active (deferred)";
  }
  return "unknown";
}

}  // namespace verbena
