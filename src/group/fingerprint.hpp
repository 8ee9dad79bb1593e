#pragma once

#include <cstdint>
#include <string_view>

namespace verbena::group {

/// A quick hash by which ranks reach the same number without talking. Unlike `std::hash`, it is the
/// same in every build. It is not for secrets.
class Fingerprint {
 public:
  constexpr Fingerprint& add(std::uint64_t word) noexcept {
    value_ = (value_ ^ word) * 0x9e3779b97f4a7c15;
    value_ = (value_ ^ value_ >> 32) * 0xd1342543de82ef95;
    value_ ^= value_ >> 32;
    return *this;
  }
  constexpr Fingerprint& add(std::string_view text) noexcept {
    for (const char letter : text) add(static_cast<unsigned char>(letter));
    return *this;
  }

  constexpr std::uint64_t value() const noexcept { return value_; }

 private:
  std::uint64_t value_ = 0x243f6a8885a308d3;
};

}  // namespace verbena::group
