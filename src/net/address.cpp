#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include <verbena/error.hpp>
#include <verbena/net/address.hpp>

namespace verbena {

Address::Address(std::string_view text) {
  const auto refuse = [text](std::string cause) {
    throw Error(Errc::invalid_argument,
                {.operation = fmt::format("read the address \"{}\"", text.substr(0, 300)),
                 .cause = std::move(cause),
                 .remedy = "Write HOST:PORT, as in node2:7471, 0.0.0.0:7471 or [::1]:7471."});
  };

  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  text = text.substr(0, text.find_last_not_of(blanks) + 1);

  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) refuse("it has no port");
  std::string_view name = text.substr(0, colon);
  if (name.starts_with('[') && name.ends_with(']')) {
    name = name.substr(1, name.size() - 2);
  } else if (name.find(':') != std::string_view::npos && name.find('/') == std::string_view::npos) {
    refuse("an IPv6 address needs brackets");
  }
  if (name.empty()) refuse("it has no host");
  const auto is_foreign = [](unsigned char c) {
    return c <= ' ' || c == '[' || c == ']' || c == '/';
  };
  if (name.size() > 255 || std::ranges::any_of(name, is_foreign)) {
    refuse("the host is neither a name nor an IP address");
  }

  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, port);
  if (error != std::errc{} || stop != end) refuse("the port is not a number from 0 to 65535");
  host = name;
}

std::string to_string(const Address& address) {
  if (address.host.find(':') == std::string::npos) {
    return fmt::format("{}:{}", address.host, address.port);
  }
  return fmt::format("[{}]:{}", address.host, address.port);
}

}  // namespace verbena
