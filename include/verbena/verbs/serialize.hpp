#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace verbena {

using Bytes = std::vector<std::byte>;

/// Says how a `T` becomes bytes. Specialize it for a type of your own:
///
///     template <> struct verbena::Codec<Table> {
///       static void encode(ByteWriter& out, const Table& t) { out.put(t.name).put(t.rows); }
///       static Table decode(ByteReader& in) {
///         return {in.get<std::string>(), in.get<RemoteSpan<Row>>()};
///       }
///     };
template <class T>
struct Codec;

class ByteWriter;
class ByteReader;

template <class T>
concept Serializable = requires(ByteWriter& out, ByteReader& in, const T& value) {
  Codec<T>::encode(out, value);
  { Codec<T>::decode(in) } -> std::same_as<T>;
};

/// Appends values to a growing string of bytes.
class ByteWriter {
 public:
  template <Serializable T>
  ByteWriter& put(const T& value) {
    Codec<T>::encode(*this, value);
    return *this;
  }
  ByteWriter& put_bytes(std::span<const std::byte> bytes);

  const Bytes& bytes() const& noexcept { return bytes_; }
  Bytes bytes() && noexcept { return std::move(bytes_); }

 private:
  Bytes bytes_;
};

/// Takes values from the front of borrowed bytes. Throws `Errc::malformed` where they run out.
class ByteReader {
 public:
  explicit ByteReader(std::span<const std::byte> bytes) noexcept : rest_(bytes) {}

  template <Serializable T>
  T get() {
    return Codec<T>::decode(*this);
  }
  std::span<const std::byte> get_bytes(std::size_t count);

  /// The length of a sequence. It is refused if fewer bytes remain, so it is safe to allocate by.
  std::size_t get_length();

  std::span<const std::byte> rest() const noexcept { return rest_; }

  /// Throws if bytes remain.
  void expect_end() const;

 private:
  std::span<const std::byte> rest_;
};

template <Serializable T>
Bytes serialize(const T& value) {
  ByteWriter out;
  out.put(value);
  return std::move(out).bytes();
}

/// Throws `Errc::malformed` unless `bytes` are exactly one `T`.
template <Serializable T>
T deserialize(std::span<const std::byte> bytes) {
  ByteReader in(bytes);
  T value = in.get<T>();
  in.expect_end();
  return value;
}

namespace detail {

/// Views are trivially copyable too, but their bytes mean nothing in another process.
template <class T>
concept PlainValue =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_member_pointer_v<T> &&
    !std::is_array_v<T> && !std::ranges::enable_borrowed_range<T>;

/// A stored format: a fixed number of bytes between a header and a checksum.
struct RecordFormat {
  static constexpr std::size_t overhead_bytes = 12;

  std::string_view name;
  char kind;
  std::uint8_t version;
  std::size_t total_bytes;

  void seal(ByteWriter& out, const ByteWriter& fields) const;
  /// Checks the header and the checksum, and returns a reader of the fields.
  ByteReader unseal(ByteReader& in) const;
  [[noreturn]] void refuse(std::string cause) const;
};

}  // namespace detail

/// Integers and enumerations are big-endian. Other trivially copyable values keep the host's
/// layout.
template <detail::PlainValue T>
struct Codec<T> {
  static void encode(ByteWriter& out, const T& value) {
    out.put_bytes(reorder(std::bit_cast<Image>(value)));
  }
  static T decode(ByteReader& in) {
    Image image;
    std::memcpy(image.data(), in.get_bytes(sizeof(T)).data(), sizeof(T));
    if constexpr (std::same_as<T, bool>) {
      return image[0] != std::byte{0};
    } else {
      return std::bit_cast<T>(reorder(image));
    }
  }

 private:
  using Image = std::array<std::byte, sizeof(T)>;

  static Image reorder(Image image) noexcept {
    if constexpr ((std::is_integral_v<T> || std::is_enum_v<T>) &&
                  std::endian::native == std::endian::little) {
      for (std::size_t i = 0; i < sizeof(T) / 2; ++i) std::swap(image[i], image[sizeof(T) - 1 - i]);
    }
    return image;
  }
};

template <>
struct Codec<std::string> {
  static void encode(ByteWriter& out, const std::string& text);
  static std::string decode(ByteReader& in);
};

template <Serializable T>
struct Codec<std::vector<T>> {
  static void encode(ByteWriter& out, const std::vector<T>& values) {
    out.put<std::uint64_t>(values.size());
    if constexpr (std::same_as<T, std::byte>) {
      out.put_bytes(values);
    } else {
      for (const auto& value : values) out.put<T>(value);
    }
  }
  static std::vector<T> decode(ByteReader& in) {
    const std::size_t count = in.get_length();
    if constexpr (std::same_as<T, std::byte>) {
      const auto bytes = in.get_bytes(count);
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values;
      // It grows as elements arrive, since a peer's count times sizeof(T) could be huge.
      while (values.size() < count) values.push_back(in.get<T>());
      return values;
    }
  }
};

template <Serializable A, Serializable B>
struct Codec<std::pair<A, B>> {
  static void encode(ByteWriter& out, const std::pair<A, B>& pair) {
    out.put(pair.first).put(pair.second);
  }
  static std::pair<A, B> decode(ByteReader& in) { return {in.get<A>(), in.get<B>()}; }
};

}  // namespace verbena
