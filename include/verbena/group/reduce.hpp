#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace verbena {

/// An integer sum wraps. For floating point, a NaN anywhere makes the minimum and maximum NaN, and
/// -0 is less than 0.
enum class Reduce : std::uint8_t { sum, min, max };

template <class T>
concept Reducible = !std::is_const_v<T> && sizeof(T) <= 8 &&
                    (std::floating_point<T> || (std::integral<T> && !std::same_as<T, bool>));

namespace detail {

/// A reduction without its element type.
struct Reduction {
  enum class Number : std::uint8_t { unsigned_integer, signed_integer, floating_point };

  template <Reducible T>
  static constexpr Reduction of(Reduce operation) noexcept {
    const Number integer = std::is_signed_v<T> ? Number::signed_integer : Number::unsigned_integer;
    return {operation, std::floating_point<T> ? Number::floating_point : integer, sizeof(T)};
  }

  Reduce operation;
  Number number;
  std::uint8_t element_bytes;
};

}  // namespace detail

}  // namespace verbena
