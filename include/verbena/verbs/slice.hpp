#pragma once

#include <infiniband/verbs.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <optional>
#include <span>
#include <type_traits>

#include <verbena/verbs/checked.hpp>

namespace verbena {

/// What a device may copy byte for byte.
template <class T>
concept Transferable = std::is_trivially_copyable_v<T>;

/// What the data path needs to know of a registration. It keeps its address while its region
/// lives, however the handle moves, and `revoke` updates the key in place.
struct RegionRecord {
  const ibv_pd* domain = nullptr;
  std::uint32_t lkey = 0;
  /// False for dma-buf and device memory: never inline it, and never follow the slice's pointer.
  bool cpu_readable = true;
  /// A buffer of a `BufferPool`, which must be held (see `PoolLeases`) while a request uses it.
  bool pooled = false;
  /// A checked program keeps the record of a region that it has destroyed, with this mark.
  bool is_gone = false;
};

struct RawSlice;

namespace detail {

inline constexpr RegionRecord no_region{};

[[noreturn]] void throw_out_of_range(const char* what, std::size_t offset, std::size_t count,
                                     std::size_t size);
[[noreturn]] void throw_misaligned(std::uint64_t address, std::size_t bytes,
                                   std::size_t element_bytes, std::size_t alignment);

[[noreturn]] void report_dangling(const RawSlice& slice) noexcept;

constexpr bool fits(std::size_t offset, std::size_t count, std::size_t size) noexcept {
  return offset <= size && count <= size - offset;
}

/// `Byte`, const if `T` is.
template <class T>
using ByteOf = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;

/// Whether a slice of `From` may stand for a slice of `To`: the same type or bytes, no less const.
template <class From, class To>
concept ViewableAs =
    (std::is_const_v<To> || !std::is_const_v<From>) &&
    (std::same_as<const From, const To> || std::same_as<const To, const std::byte>);

/// A region or buffer.
template <class Owner>
concept SliceOwner = requires(Owner& owner) { owner.all().raw(); };

}  // namespace detail

/// A slice without its element type.
struct RawSlice {
  std::uint64_t address = 0;
  std::size_t bytes = 0;
  const RegionRecord* region = &detail::no_region;

  /// In checked mode, reports a slice that has outlived its region.
  [[gnu::always_inline]] void expect_alive() const noexcept {
    if constexpr (is_checked) {
      if (bytes != 0 && region->is_gone) detail::report_dangling(*this);
    }
  }

  /// Reads the key now. A length beyond 32 bits becomes one that every device refuses.
  ibv_sge sge() const noexcept {
    expect_alive();
    constexpr std::size_t most = std::numeric_limits<std::uint32_t>::max();
    return {address, static_cast<std::uint32_t>(bytes < most ? bytes : most), region->lkey};
  }
};

/// A borrowed run of `T` in registered memory. It is valid while its region lives.
/// `slice` and `[]` count elements and throw `Errc::out_of_range`; `sub_region` counts bytes.
template <Transferable T>
class Slice {
 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;
  using iterator = T*;

  Slice() noexcept = default;

  /// Unchecked: the caller vouches for the bounds, the type and the right to write.
  explicit Slice(RawSlice raw) noexcept : raw_(raw) {}

  template <detail::ViewableAs<T> U>
  Slice(Slice<U> other) noexcept : raw_(other.raw()) {}

  /// All of a region or buffer, which must not be a temporary.
  template <detail::SliceOwner Owner>
    requires detail::ViewableAs<typename decltype(std::declval<Owner&>().all())::element_type, T>
  Slice(Owner& owner) noexcept : raw_(owner.all().raw()) {}
  template <detail::SliceOwner Owner>
  Slice(const Owner&& temporary) = delete;

  T* data() const noexcept {
    raw_.expect_alive();
    return reinterpret_cast<T*>(raw_.address);
  }
  std::size_t size() const noexcept { return raw_.bytes / sizeof(T); }
  std::size_t size_bytes() const noexcept { return raw_.bytes; }
  bool empty() const noexcept { return raw_.bytes == 0; }
  T* begin() const noexcept { return data(); }
  T* end() const noexcept { return data() + size(); }

  T& operator[](std::size_t index) const { return *slice(index, 1).data(); }

  Slice slice(std::size_t offset, std::size_t count) const {
    if (!detail::fits(offset, count, size())) [[unlikely]] {
      detail::throw_out_of_range("slice", offset, count, size());
    }
    return Slice(sub_region_unchecked(offset * sizeof(T), count * sizeof(T)).raw());
  }
  /// From `offset` to the end.
  Slice slice(std::size_t offset) const {
    return slice(offset, offset < size() ? size() - offset : 0);
  }

  std::optional<Slice<detail::ByteOf<T>>> sub_region(std::size_t offset_bytes,
                                                     std::size_t bytes) const noexcept {
    if (!detail::fits(offset_bytes, bytes, raw_.bytes)) return std::nullopt;
    return sub_region_unchecked(offset_bytes, bytes);
  }
  /// To the end. An offset equal to the length gives an empty slice.
  std::optional<Slice<detail::ByteOf<T>>> sub_region(std::size_t offset_bytes) const noexcept {
    return sub_region(offset_bytes, raw_.bytes - offset_bytes);
  }
  Slice<detail::ByteOf<T>> sub_region_unchecked(std::size_t offset_bytes,
                                                std::size_t bytes) const noexcept {
    return Slice<detail::ByteOf<T>>(RawSlice{raw_.address + offset_bytes, bytes, raw_.region});
  }

  Slice<detail::ByteOf<T>> bytes() const noexcept { return *this; }

  /// The same memory as `U`s. Throws unless it is aligned for them and holds a whole number.
  template <Transferable U>
    requires(std::is_const_v<U> || !std::is_const_v<T>)
  Slice<U> as() const {
    if (raw_.address % alignof(U) != 0 || raw_.bytes % sizeof(U) != 0) {
      detail::throw_misaligned(raw_.address, raw_.bytes, sizeof(U), alignof(U));
    }
    return Slice<U>(raw_);
  }

  const RawSlice& raw() const noexcept { return raw_; }

 private:
  RawSlice raw_;
};

/// A gather or scatter list, as a parameter: one slice, a region or buffer, a braced list of
/// those, or a contiguous range of slices. Like `std::string_view`, it borrows a list that it is
/// made from, so do not keep one. With a single slice, inlined, it compiles to that slice.
template <class Byte>
class BasicSlices {
 public:
  /// No memory: a message of zero bytes.
  BasicSlices() noexcept = default;

  template <class Memory>
    requires std::convertible_to<Memory, Slice<Byte>>
  BasicSlices(Memory&& memory) noexcept
      : first_(Slice<Byte>(std::forward<Memory>(memory)).raw()), size_(1) {}

  BasicSlices(std::initializer_list<Slice<Byte>> list) noexcept
      : BasicSlices(list.begin(), list.size()) {}

  template <class Range,
            class Element = std::iter_value_t<decltype(std::data(std::declval<const Range&>()))>>
    requires std::same_as<Element, Slice<typename Element::element_type>> &&
             detail::ViewableAs<typename Element::element_type, Byte> &&
             (!std::convertible_to<const Range&, Slice<const std::byte>>)
  BasicSlices(const Range& list) noexcept : BasicSlices(std::data(list), std::size(list)) {}

  /// What may be written may be read.
  template <std::same_as<std::byte> Mutable>
    requires std::is_const_v<Byte>
  BasicSlices(const BasicSlices<Mutable>& other) noexcept
      : first_(other.first_), list_(other.list_), size_(other.size_) {}

  /// The number of slices.
  std::size_t size() const noexcept { return size_; }

  /// The first slice, or an empty one. Where `size() == 1`, this is the cheapest way to it.
  const RawSlice& front() const noexcept { return first_; }
  const RawSlice* begin() const noexcept { return size_ > 1 ? list_ : &first_; }
  const RawSlice* end() const noexcept { return begin() + size_; }
  RawSlice operator[](std::size_t index) const noexcept { return index ? list_[index] : first_; }

  std::size_t size_bytes() const noexcept {
    std::size_t total = first_.bytes;
    for (std::size_t i = 1; i < size_; ++i) total += list_[i].bytes;
    return total;
  }

 private:
  template <class>
  friend class BasicSlices;

  template <class T>
  BasicSlices(const Slice<T>* list, std::size_t size) noexcept : size_(size) {
    static_assert(sizeof(Slice<T>) == sizeof(RawSlice) && std::is_standard_layout_v<Slice<T>>);
    if (size == 0) return;
    first_ = list->raw();
    list_ = &list->raw();
  }

  RawSlice first_;
  const RawSlice* list_ = nullptr;
  std::size_t size_ = 0;
};

/// Memory that a request reads.
using Slices = BasicSlices<const std::byte>;
/// Memory that a request writes. Const memory does not convert to it.
using MutableSlices = BasicSlices<std::byte>;

}  // namespace verbena

template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<verbena::Slice<T>> = true;
