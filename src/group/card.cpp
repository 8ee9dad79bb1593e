#include "group/card.hpp"

#include <format>

#include "group/bootstrap/bootstrap.hpp"

namespace verbena::group {
namespace {

Card take_card(ByteReader in, std::size_t endpoints) {
  const auto refuse = [](std::string cause) {
    throw Error(Errc::malformed, {.cause = std::move(cause)});
  };
  if (ByteReader(in).get_length() > Card::most_hostname_bytes) {
    refuse(std::format("its host name is over {} bytes long", Card::most_hostname_bytes));
  }
  Card card{in.get<std::string>(), in.get<cpu_set_t>()};
  card.board = in.get<RemoteSpan<std::uint64_t>>();
  if (const std::size_t count = ByteReader(in).get_length(); count != endpoints) {
    refuse(std::format("it has {} endpoints, not {}", count, endpoints));
  }
  card.star = deserialize<std::vector<Endpoint>>(in.rest());
  return card;
}

}  // namespace

Bytes Card::encode() const {
  return ByteWriter().put(hostname).put(cpus).put(board).put(star).bytes();
}

Card Card::decode(std::span<const std::byte> bytes, Rank sender, std::size_t size) {
  try {
    return take_card(ByteReader(bytes), sender == 0 ? size - 1 : 1);
  } catch (const Error& error) {
    throw Error(Errc::protocol_violation,
                {.operation = join_operation,
                 .cause = std::format("what rank {} says of itself makes no sense: {}", sender,
                                      error.cause()),
                 .remedy = same_release,
                 .rank = sender});
  }
}

}  // namespace verbena::group
