#include "shm/queues/atomics.hpp"

#include <cstring>

namespace verbena::shm {
namespace {

using Words = abi::WideAtomic::Words;

Words masked_add(const Words& old, const abi::WideAtomic& operands) noexcept {
  // With each field's top bit cleared, no carry crosses a boundary; the top bits add without one.
  Words sum{};
  std::uint64_t carry = 0;
  for (std::size_t i = 0; i < sum.size(); ++i) {
    const std::uint64_t tops = operands.mask[i];
    std::uint64_t low = 0;
    const bool first = __builtin_add_overflow(old[i] & ~tops, operands.value[i] & ~tops, &low);
    const bool second = __builtin_add_overflow(low, carry, &low);
    carry = first || second ? 1 : 0;
    sum[i] = low ^ ((old[i] ^ operands.value[i]) & tops);
  }
  return sum;
}

Words masked_swap(const Words& old, const abi::WideAtomic& operands, std::size_t words) noexcept {
  Words swapped{};
  for (std::size_t i = 0; i < words; ++i) {
    if (((old[i] ^ operands.compare[i]) & operands.compare_mask[i]) != 0) return old;
    swapped[i] = (old[i] & ~operands.mask[i]) | (operands.value[i] & operands.mask[i]);
  }
  return swapped;
}

}  // namespace

Words apply(const abi::WideAtomic& operands, std::byte* target, std::uint32_t bytes) noexcept {
  Words old{};
  std::memcpy(old.data(), target, bytes);
  const Words result = operands.kind == abi::WideAtomic::Kind::fetch_add
                           ? masked_add(old, operands)
                           : masked_swap(old, operands, bytes / sizeof(std::uint64_t));
  if (result != old) std::memcpy(target, result.data(), bytes);
  return old;
}

}  // namespace verbena::shm
