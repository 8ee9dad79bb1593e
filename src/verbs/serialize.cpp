#include <sodium.h>

#include <algorithm>
#include <format>

#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/serialize.hpp>

#include "verbs/failure.hpp"

namespace verbena {
namespace {

using Checksum = std::array<unsigned char, crypto_shorthash_siphash24_BYTES>;
using Header = std::array<char, 4>;
static_assert(sizeof(Header) + sizeof(Checksum) == detail::RecordFormat::overhead_bytes);

constexpr detail::RecordFormat remote_span_format{"remote span", 'S', 1,
                                                  RemoteBytes::serialized_bytes};

/// It detects damage, not forgery, so the key is all zeros.
Checksum checksum(std::span<const std::byte> bytes) {
  constexpr std::array<unsigned char, crypto_shorthash_siphash24_KEYBYTES> key{};
  Checksum sum;
  crypto_shorthash_siphash24(sum.data(), reinterpret_cast<const unsigned char*>(bytes.data()),
                             bytes.size(), key.data());
  return sum;
}

[[noreturn]] void refuse_value(std::string cause) {
  detail::fail(Errc::malformed, "reading serialized bytes", std::move(cause),
               "Check that both sides use the same type, and that all the bytes arrived.");
}

}  // namespace

ByteWriter& ByteWriter::put_bytes(std::span<const std::byte> bytes) {
  bytes_.append_range(bytes);
  return *this;
}

std::span<const std::byte> ByteReader::get_bytes(std::size_t count) {
  if (count > rest_.size()) {
    refuse_value(std::format("the value needs {} more bytes, and {} remain", count, rest_.size()));
  }
  return std::exchange(rest_, rest_.subspan(count)).first(count);
}

std::size_t ByteReader::get_length() {
  const auto length = get<std::uint64_t>();
  if (length > rest_.size()) {
    refuse_value(std::format("it claims {} elements, and {} bytes remain", length, rest_.size()));
  }
  return length;
}

void ByteReader::expect_end() const {
  if (!rest_.empty()) refuse_value(std::format("{} bytes follow the value", rest_.size()));
}

void Codec<std::string>::encode(ByteWriter& out, const std::string& text) {
  out.put<std::uint64_t>(text.size()).put_bytes(std::as_bytes(std::span(text)));
}

std::string Codec<std::string>::decode(ByteReader& in) {
  const auto bytes = in.get_bytes(in.get_length());
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

namespace detail {

void RecordFormat::seal(ByteWriter& out, const ByteWriter& fields) const {
  const std::size_t start = out.bytes().size();
  out.put(Header{'V', 'B', kind, static_cast<char>(version)}).put_bytes(fields.bytes());
  out.put(checksum(std::span(out.bytes()).subspan(start)));
}

ByteReader RecordFormat::unseal(ByteReader& in) const {
  if (in.rest().size() >= sizeof(Header)) {
    const auto header = ByteReader(in.rest()).get<Header>();
    if (header[0] != 'V' || header[1] != 'B' || header[2] != kind) {
      refuse(std::format("these bytes are no Verbena {}", name));
    }
    if (const auto found = static_cast<std::uint8_t>(header[3]); found != version) {
      refuse(std::format("it has format version {}, and this release reads {}", found, version));
    }
  }
  if (in.rest().size() < total_bytes) {
    refuse(std::format("it is cut short, at {} of {} bytes", in.rest().size(), total_bytes));
  }
  const auto sealed = in.get_bytes(total_bytes - sizeof(Checksum));
  if (in.get<Checksum>() != checksum(sealed)) refuse("its checksum is wrong, so it is garbled");
  return ByteReader(sealed.subspan(sizeof(Header)));
}

void RecordFormat::refuse(std::string cause) const {
  fail(Errc::malformed, std::format("reading a serialized {}", name), std::move(cause),
       "Pass on the bytes of verbena::serialize whole, and as binary.");
}

void encode_remote_span(ByteWriter& out, RemoteBytes span, std::size_t element_bytes) {
  ByteWriter fields;
  fields.put(span.address()).put<std::uint64_t>(span.size()).put(span.rkey());
  remote_span_format.seal(out, fields.put(static_cast<std::uint32_t>(element_bytes)));
}

RemoteBytes decode_remote_span(ByteReader& in, std::size_t element_bytes) {
  ByteReader fields = remote_span_format.unseal(in);
  const auto address = fields.get<std::uint64_t>();
  const auto bytes = fields.get<std::uint64_t>();
  const auto rkey = fields.get<std::uint32_t>();
  const auto stored_element = fields.get<std::uint32_t>();
  if (address + bytes < address) remote_span_format.refuse("it wraps around the address space");
  const bool typed = stored_element != 1 && element_bytes != 1;
  if ((typed && stored_element != static_cast<std::uint32_t>(element_bytes)) ||
      bytes % element_bytes != 0) {
    fail(Errc::malformed, "reading a serialized remote span",
         std::format("it is {} bytes in elements of {}, and this side expects elements of {}",
                     bytes, stored_element, element_bytes),
         "Use the same element type on both sides, or read it as RemoteBytes.");
  }
  return {address, bytes, rkey};
}

}  // namespace detail
}  // namespace verbena
