#include "preload/cm/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <cstring>
#include <format>
#include <memory>

#include "preload/refusal.hpp"

namespace verbena::preload {

IpAddress::IpAddress(const sockaddr& address) noexcept {
  std::memcpy(&storage_, &address,
              address.sa_family == AF_INET ? sizeof storage_.v4 : sizeof storage_.v6);
}

bool IpAddress::is_ip(const sockaddr* address) noexcept {
  return address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

in6_addr IpAddress::mapped() const noexcept {
  if (storage_.v4.sin_family == AF_INET6) return storage_.v6.sin6_addr;
  in6_addr address{};
  address.s6_addr16[5] = 0xffff;
  address.s6_addr32[3] = storage_.v4.sin_addr.s_addr;
  return address;
}

bool IpAddress::is_v4() const noexcept {
  const in6_addr address = mapped();
  return IN6_IS_ADDR_V4MAPPED(&address);
}

bool IpAddress::is_wildcard() const noexcept {
  const in6_addr address = mapped();
  return is_v4() ? address.s6_addr32[3] == 0 : IN6_IS_ADDR_UNSPECIFIED(&address);
}

bool IpAddress::is_loopback() const noexcept {
  const in6_addr address = mapped();
  return is_v4() ? address.s6_addr[12] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&address);
}

bool IpAddress::is_on_an_interface() const {
  ifaddrs* first = nullptr;
  checked(::getifaddrs(&first), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  const std::string own = host();
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (is_ip(entry->ifa_addr) && IpAddress(*entry->ifa_addr).host() == own) return true;
  }
  return false;
}

IpAddress IpAddress::with_port(std::uint16_t port) const noexcept {
  IpAddress changed = *this;
  changed.storage_.v4.sin_port = htons(port);
  return changed;
}

IpAddress IpAddress::as_destination() const noexcept {
  IpAddress changed = *this;
  if (!is_wildcard()) return changed;
  if (storage_.v4.sin_family == AF_INET) {
    changed.storage_.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  } else {
    changed.storage_.v6.sin6_addr.s6_addr32[3] = htonl(is_v4() ? INADDR_LOOPBACK : 1);
  }
  return changed;
}

std::string IpAddress::host() const {
  const in6_addr address = mapped();
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_v4() ? ::inet_ntop(AF_INET, &address.s6_addr32[3], text.data(), text.size())
                 : ::inet_ntop(AF_INET6, &address, text.data(), text.size());
}

std::string IpAddress::text() const {
  return is_v4() ? std::format("{}:{}", host(), port()) : std::format("[{}]:{}", host(), port());
}

sockaddr_storage IpAddress::native() const noexcept {
  sockaddr_storage address{};
  std::memcpy(&address, &storage_, sizeof storage_);
  return address;
}

}  // namespace verbena::preload
