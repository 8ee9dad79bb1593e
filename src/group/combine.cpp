// Every operation is commutative to the last bit, so ranks that combine in different orders agree.

#include <bit>
#include <cmath>
#include <limits>

#include "group/collectives.hpp"
#include "os/widest_vectors.hpp"

namespace verbena::group {
namespace {

template <Reduce Operation, std::integral T>
T combined(T a, T b) {
  using Unsigned = std::make_unsigned_t<T>;
  if (Operation == Reduce::min) return std::min(a, b);
  if (Operation == Reduce::max) return std::max(a, b);
  return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
}

template <Reduce Operation, std::floating_point T>
T combined(T a, T b) {
  if (Operation == Reduce::sum) return a + b;
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  // Asking both ways round differs only for zeros of two signs, which the sign bit then settles.
  const auto one = std::bit_cast<Bits>(Operation == Reduce::min ? std::min(a, b) : std::max(a, b));
  const auto other =
      std::bit_cast<Bits>(Operation == Reduce::min ? std::min(b, a) : std::max(b, a));
  const T extreme = std::bit_cast<T>(Operation == Reduce::min ? one | other : one & other);
  return std::isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN() : extreme;
}

template <Reduce Operation, class T>
VERBENA_WIDEST_VECTORS void combine(std::byte* __restrict into, const std::byte* __restrict from,
                                    std::size_t bytes) {
  for (std::size_t index = 0; index < bytes / sizeof(T); ++index) {
    T mine;
    T theirs;
    std::memcpy(&mine, into + index * sizeof(T), sizeof(T));
    std::memcpy(&theirs, from + index * sizeof(T), sizeof(T));
    mine = combined<Operation>(mine, theirs);
    std::memcpy(into + index * sizeof(T), &mine, sizeof(T));
  }
}

template <class T>
Combine combiner(Reduce operation) {
  if (operation == Reduce::sum) return combine<Reduce::sum, T>;
  return operation == Reduce::min ? combine<Reduce::min, T> : combine<Reduce::max, T>;
}

template <class Unsigned>
Combine integer_combiner(detail::Reduction reduction) {
  return reduction.number == detail::Reduction::Number::signed_integer
             ? combiner<std::make_signed_t<Unsigned>>(reduction.operation)
             : combiner<Unsigned>(reduction.operation);
}

}  // namespace

Combine combiner_for(detail::Reduction reduction) noexcept {
  if (reduction.number == detail::Reduction::Number::floating_point) {
    return reduction.element_bytes == sizeof(float) ? combiner<float>(reduction.operation)
                                                    : combiner<double>(reduction.operation);
  }
  switch (reduction.element_bytes) {
    case 1:
      return integer_combiner<std::uint8_t>(reduction);
    case 2:
      return integer_combiner<std::uint16_t>(reduction);
    case 4:
      return integer_combiner<std::uint32_t>(reduction);
    default:
      return integer_combiner<std::uint64_t>(reduction);
  }
}

}  // namespace verbena::group
