#include <algorithm>
#include <format>

#include <verbena/error.hpp>
#include <verbena/net/address.hpp>

#include "os/text.hpp"

namespace verbena {

Address::Address(std::string_view text) {
  const auto refusal = [text](std::string cause) {
    return Error(Errc::invalid_argument,
                 {.operation = std::format("read the address \"{}\"", text.substr(0, 300)),
                  .cause = std::move(cause),
                  .remedy = "Write HOST:PORT, as in node2:7471, 0.0.0.0:7471 or [::1]:7471."});
  };

  text = os::trim(text);

  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) throw refusal("it has no port");
  std::string_view name = text.substr(0, colon);
  if (name.starts_with('[') && name.ends_with(']')) {
    name = name.substr(1, name.size() - 2);
  } else if (name.contains(':') && !name.contains('/')) {
    throw refusal("an IPv6 address needs brackets");
  }
  if (name.empty()) throw refusal("it has no host");
  const auto is_foreign = [](unsigned char c) {
    return c <= ' ' || c == '[' || c == ']' || c == '/';
  };
  if (name.size() > 255 || std::ranges::any_of(name, is_foreign)) {
    throw refusal("the host is neither a name nor an IP address");
  }

  const auto number = os::parse_digits<std::uint16_t>(text.substr(colon + 1));
  if (!number) throw refusal("the port is not a number from 0 to 65535");
  host = name;
  port = *number;
}

std::string to_string(const Address& address) {
  if (!address.host.contains(':')) {
    return std::format("{}:{}", address.host, address.port);
  }
  return std::format("[{}]:{}", address.host, address.port);
}

}  // namespace verbena
