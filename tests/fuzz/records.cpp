// Serialized endpoints and remote spans.

#include <array>

#include <verbena/channel/endpoint.hpp>
#include <verbena/group/peer_span.hpp>

#include "fuzz/fuzz.hpp"

namespace verbena::fuzz {
namespace {

/// `input` as records of these lengths, with right checksums, which a fuzzer would never find.
Bytes resealed(View input, std::initializer_list<std::size_t> lengths) {
  ByteWriter out;
  for (const std::size_t length : lengths) {
    if (input.size() < length) break;
    const detail::RecordFormat format{"record", static_cast<char>(input[2]),
                                      static_cast<std::uint8_t>(input[3]), length};
    const View fields = input.subspan(4, length - detail::RecordFormat::overhead_bytes);
    format.seal(out, ByteWriter().put_bytes(fields));
    input = input.subspan(length);
  }
  return out.put_bytes(input).bytes();
}

/// What is accepted survives a round trip, and would not have been accepted with a bit changed.
template <class T>
std::optional<T> read_stored(View bytes) {
  const auto read = [](View from) {
    return unless_refused({Errc::malformed}, [&] { return deserialize<T>(from); });
  };
  const std::optional<T> value = read(bytes);
  if (!value) return value;
  Bytes again = serialize(*value);
  FUZZ_ASSERT(again.size() == bytes.size() && read(again) == value);
  const auto bit = static_cast<std::size_t>(bytes.back()) * 7;
  again[bit / 8 % again.size()] ^= std::byte{1} << bit % 8;
  FUZZ_ASSERT(!read(again));
  return value;
}

void check_ranges(const Endpoint& endpoint) {
  FUZZ_ASSERT(to_string(endpoint.type) != "unknown");
  FUZZ_ASSERT(endpoint.qp_number < 1U << 24 && endpoint.psn < 1U << 24);
  FUZZ_ASSERT(to_bytes(endpoint.mtu) >= 256 && to_bytes(endpoint.mtu) <= 4096);
  FUZZ_ASSERT(endpoint.max_message_bytes != 0);
  FUZZ_ASSERT(to_string(endpoint) == printable(to_string(endpoint)));
}

template <class T>
void check_ranges(const RemoteSpan<T>& span) {
  std::uint64_t end = 0;
  FUZZ_ASSERT(!__builtin_mul_overflow(span.size(), sizeof(T), &end));
  FUZZ_ASSERT(!__builtin_add_overflow(span.address(), span.size_bytes(), &end));

  // The key stands in for a user's offset and count.
  const std::size_t offset = span.rkey() % 2 == 0 ? span.rkey() >> 16 : ~std::size_t{span.rkey()};
  const std::size_t count = span.rkey() & 0xffff;
  const auto part = unless_refused({Errc::out_of_range}, [&] { return span.slice(offset, count); });
  FUZZ_ASSERT(part.has_value() == (offset <= span.size() && count <= span.size() - offset));
  if (!part) return;
  FUZZ_ASSERT(part->address() >= span.address() && part->address() + part->size_bytes() <= end);
  FUZZ_ASSERT(span.sub_region(offset * sizeof(T), count * sizeof(T)) == part->bytes());
}

bool run_endpoint(View input) {
  const Bytes sealed = resealed(input, {Endpoint::serialized_bytes, RemoteBytes::serialized_bytes});
  bool accepted = false;
  for (const View bytes : {input, View(sealed)}) {
    if (bytes.size() <= Endpoint::serialized_bytes) {
      const auto endpoint = read_stored<Endpoint>(bytes);
      if (endpoint) check_ranges(*endpoint);
      accepted |= endpoint.has_value();
    } else if (const auto endpoint = read_stored<ChannelEndpoint>(bytes)) {
      check_ranges(endpoint->queue_pair);
      check_ranges(endpoint->farewell);
      accepted = true;
    }
  }
  return accepted;
}

std::vector<Bytes> endpoint_seeds() {
  const Endpoint roce{.qp_number = 17,
                      .psn = 0xffffff,
                      .gid = Gid::parse("192.0.2.1").value_or(Gid{}),
                      .mtu = Mtu::bytes_4096,
                      .allows_writes = true,
                      .fabric = Fabric::network,
                      .link_layer = LinkLayer::ethernet,
                      .gid_type = GidType::roce_v2};
  return {serialize(roce), serialize(Endpoint{.type = QpType::ud, .lid = 3, .key = 0x1234}),
          serialize(ChannelEndpoint{roce, {0x1000, 2, 9}})};
}

template <class T>
bool read_span_of(View bytes) {
  const auto span = read_stored<RemoteSpan<T>>(bytes);
  if (!span) return false;
  check_ranges(*span);
  FUZZ_ASSERT(deserialize<RemoteBytes>(bytes) == span->bytes());
  return true;
}

using Odd = std::array<char, 24>;

bool run_remote_span(View input) {
  constexpr std::size_t span_bytes = RemoteBytes::serialized_bytes;
  if (input.size() > span_bytes) {
    const auto at_peer = read_stored<PeerSpan<std::uint32_t>>(
        resealed(input, {PeerBytes::serialized_bytes - span_bytes, span_bytes}));
    if (at_peer) check_ranges(at_peer->span());
    // A user's own directory of spans, whose lengths no checksum covers.
    using Directory = std::vector<std::pair<std::string, RemoteBytes>>;
    const auto read =
        unless_refused({Errc::malformed}, [&] { return deserialize<Directory>(input); });
    FUZZ_ASSERT(!read || serialize(*read).size() == input.size());
    return at_peer || read;
  }
  const Bytes sealed = resealed(input, {span_bytes});
  read_span_of<std::uint64_t>(sealed);
  read_span_of<Odd>(sealed);
  return read_span_of<std::byte>(sealed) && read_span_of<std::byte>(input);
}

std::vector<Bytes> remote_span_seeds() {
  const RemoteBytes bytes(0x7f00'0000'1000, 4800, 0x0002'0010);
  return {serialize(bytes), serialize(bytes.as<Odd>()),
          serialize(RemoteSpan<std::uint64_t>(~std::uint64_t{15}, 1, 1)),
          serialize(PeerSpan<std::uint32_t>(3, bytes.as<std::uint32_t>())),
          serialize(std::vector{std::pair(std::string("table"), bytes)})};
}

}  // namespace

Target endpoint_target() { return {"endpoint", run_endpoint, endpoint_seeds}; }
Target remote_span_target() { return {"remote-span", run_remote_span, remote_span_seeds}; }

}  // namespace verbena::fuzz
