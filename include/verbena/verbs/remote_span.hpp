#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include <verbena/verbs/serialize.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

template <Transferable T>
class RemoteRef;

/// A run of `T` in a peer's memory, with the key that opens it. It is a plain, serializable value.
/// `slice` and `[]` count elements and throw `Errc::out_of_range`; `sub_region` counts bytes.
template <Transferable T>
class RemoteSpan {
 public:
  using element_type = T;
  static constexpr std::size_t serialized_bytes = 36;

  constexpr RemoteSpan() noexcept = default;

  /// From the numbers that a program not written with Verbena would hand over.
  constexpr RemoteSpan(std::uint64_t address, std::size_t count, std::uint32_t rkey) noexcept
      : address_(address), size_(count), rkey_(rkey) {}

  /// Any remote span stands for its bytes.
  template <class U>
    requires std::same_as<T, std::byte>
  constexpr RemoteSpan(const RemoteSpan<U>& other) noexcept
      : RemoteSpan(other.address(), other.size_bytes(), other.rkey()) {}

  constexpr std::uint64_t address() const noexcept { return address_; }
  constexpr std::uint32_t rkey() const noexcept { return rkey_; }
  constexpr std::size_t size() const noexcept { return size_; }
  constexpr std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  constexpr bool empty() const noexcept { return size_ == 0; }

  RemoteRef<T> operator[](std::size_t index) const { return {slice(index, 1).address(), rkey_}; }

  RemoteSpan slice(std::size_t offset, std::size_t count) const {
    if (!detail::fits(offset, count, size_)) [[unlikely]] {
      detail::throw_out_of_range("remote span", offset, count, size_);
    }
    return {address_ + offset * sizeof(T), count, rkey_};
  }
  /// From `offset` to the end.
  RemoteSpan slice(std::size_t offset) const {
    return slice(offset, offset < size_ ? size_ - offset : 0);
  }

  constexpr std::optional<RemoteSpan<std::byte>> sub_region(std::size_t offset_bytes,
                                                            std::size_t bytes) const noexcept {
    if (!detail::fits(offset_bytes, bytes, size_bytes())) return std::nullopt;
    return sub_region_unchecked(offset_bytes, bytes);
  }
  /// To the end. An offset equal to the length gives an empty span.
  constexpr std::optional<RemoteSpan<std::byte>> sub_region(
      std::size_t offset_bytes) const noexcept {
    return sub_region(offset_bytes, size_bytes() - offset_bytes);
  }
  constexpr RemoteSpan<std::byte> sub_region_unchecked(std::size_t offset_bytes,
                                                       std::size_t bytes) const noexcept {
    return {address_ + offset_bytes, bytes, rkey_};
  }

  constexpr RemoteSpan<std::byte> bytes() const noexcept { return *this; }

  /// The same memory as `U`s. Throws unless it is aligned for them and holds a whole number.
  template <Transferable U>
  RemoteSpan<U> as() const {
    if (address_ % alignof(U) != 0 || size_bytes() % sizeof(U) != 0) {
      detail::throw_misaligned(address_, size_bytes(), sizeof(U), alignof(U));
    }
    return {address_, size_bytes() / sizeof(U), rkey_};
  }

  friend constexpr bool operator==(const RemoteSpan&, const RemoteSpan&) = default;

 private:
  std::uint64_t address_ = 0;
  std::size_t size_ = 0;
  std::uint32_t rkey_ = 0;
};

using RemoteBytes = RemoteSpan<std::byte>;

/// A remote span of exactly one `T`.
template <Transferable T>
class RemoteRef : public RemoteSpan<T> {
 public:
  constexpr RemoteRef(std::uint64_t address, std::uint32_t rkey) noexcept
      : RemoteSpan<T>(address, 1, rkey) {}

  /// One member of it: `rows[7].field(&Row::value)`. An array member gives a span of its elements.
  template <class Member, class Class>
    requires std::derived_from<T, Class>
  auto field(Member Class::* member) const noexcept {
    const std::uint64_t address = this->address() + offset_of(member);
    if constexpr (std::is_array_v<Member>) {
      return RemoteSpan<std::remove_extent_t<Member>>(address, std::extent_v<Member>, this->rkey());
    } else {
      return RemoteRef<Member>(address, this->rkey());
    }
  }

 private:
  /// Measures on static storage that is never read, since `T` may be too large for the stack.
  static std::size_t offset_of(auto member) noexcept {
    alignas(T) static std::byte storage[sizeof(T)];
    const auto* object = reinterpret_cast<const T*>(storage);
    return static_cast<std::size_t>(reinterpret_cast<const std::byte*>(&(object->*member)) -
                                    storage);
  }
};

namespace detail {

void encode_remote_span(ByteWriter& out, RemoteBytes span, std::size_t element_bytes);
RemoteBytes decode_remote_span(ByteReader& in, std::size_t element_bytes);

[[noreturn]] void throw_remote_too_short(const char* operation, std::size_t local_bytes,
                                         std::size_t remote_bytes);

}  // namespace detail

/// The element size travels too: reading a span as another type is refused, unless either is bytes.
template <class T>
struct Codec<RemoteSpan<T>> {
  static void encode(ByteWriter& out, const RemoteSpan<T>& span) {
    detail::encode_remote_span(out, span, sizeof(T));
  }
  static RemoteSpan<T> decode(ByteReader& in) {
    const RemoteBytes span = detail::decode_remote_span(in, sizeof(T));
    return {span.address(), span.size() / sizeof(T), span.rkey()};
  }
};

template <class T>
struct Codec<RemoteRef<T>> : Codec<RemoteSpan<T>> {
  static RemoteRef<T> decode(ByteReader& in) { return Codec<RemoteSpan<T>>::decode(in)[0]; }
};

}  // namespace verbena
