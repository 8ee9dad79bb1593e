#pragma once

#include <concepts>
#include <cstddef>
#include <optional>

#include <verbena/error.hpp>
#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/serialize.hpp>

namespace verbena {

/// A `RemoteSpan` or `RemoteRef` together with the peer whose memory it is. It has their calls,
/// and each result keeps the peer. It is a plain, serializable value.
template <class Span>
class AtPeer {
 public:
  static constexpr std::size_t serialized_bytes = 20 + Span::serialized_bytes;

  constexpr AtPeer() noexcept = default;
  constexpr AtPeer(Rank peer, Span span) noexcept : peer_(peer), span_(span) {}
  template <std::convertible_to<Span> Other>
  constexpr AtPeer(const AtPeer<Other>& other) noexcept : AtPeer(other.peer(), other.span()) {}

  constexpr Rank peer() const noexcept { return peer_; }
  constexpr const Span& span() const noexcept { return span_; }

  constexpr std::size_t size() const noexcept { return span_.size(); }
  constexpr std::size_t size_bytes() const noexcept { return span_.size_bytes(); }
  constexpr bool empty() const noexcept { return span_.empty(); }

  auto operator[](std::size_t index) const { return here(span_[index]); }
  auto slice(std::size_t offset, std::size_t count) const {
    return here(span_.slice(offset, count));
  }
  auto slice(std::size_t offset) const { return here(span_.slice(offset)); }
  template <class Member>
  auto field(Member member) const noexcept {
    return here(span_.field(member));
  }

  constexpr auto sub_region(std::size_t offset_bytes, std::size_t bytes) const noexcept {
    const auto part = span_.sub_region(offset_bytes, bytes);
    return part ? std::optional(here(*part)) : std::nullopt;
  }
  constexpr auto sub_region(std::size_t offset_bytes) const noexcept {
    return sub_region(offset_bytes, size_bytes() - offset_bytes);
  }
  constexpr auto sub_region_unchecked(std::size_t offset_bytes, std::size_t bytes) const noexcept {
    return here(span_.sub_region_unchecked(offset_bytes, bytes));
  }
  constexpr auto bytes() const noexcept { return here(span_.bytes()); }
  template <Transferable U>
  auto as() const {
    return here(span_.template as<U>());
  }

  friend constexpr bool operator==(const AtPeer&, const AtPeer&) = default;

 private:
  template <class Part>
  constexpr AtPeer<Part> here(Part part) const noexcept {
    return {peer_, part};
  }

  Rank peer_ = 0;
  Span span_;
};

template <Transferable T>
using PeerSpan = AtPeer<RemoteSpan<T>>;
template <Transferable T>
using PeerRef = AtPeer<RemoteRef<T>>;
using PeerBytes = PeerSpan<std::byte>;

namespace detail {
void encode_peer(ByteWriter& out, Rank peer);
Rank decode_peer(ByteReader& in);
}  // namespace detail

/// The peer and then the span, each with its own version and checksum.
template <class Span>
struct Codec<AtPeer<Span>> {
  static void encode(ByteWriter& out, const AtPeer<Span>& value) {
    detail::encode_peer(out, value.peer());
    out.put(value.span());
  }
  static AtPeer<Span> decode(ByteReader& in) { return {detail::decode_peer(in), in.get<Span>()}; }
};

}  // namespace verbena
