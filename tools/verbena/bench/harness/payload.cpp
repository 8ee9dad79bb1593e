#include "payload.hpp"

#include <algorithm>
#include <format>
#include <stdexcept>
#include <vector>

#include "os/widest_vectors.hpp"

namespace verbena::bench {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);

VERBENA_WIDEST_VECTORS void fill_words(std::byte* to, std::size_t words, std::uint64_t word) {
  for (std::size_t i = 0; i < words; ++i, word += Pattern::step) {
    std::memcpy(to + i * word_bytes, &word, word_bytes);
  }
}

VERBENA_WIDEST_VECTORS bool words_match(const std::byte* from, std::size_t words,
                                        std::uint64_t word) {
  std::uint64_t difference = 0;
  for (std::size_t i = 0; i < words; ++i, word += Pattern::step) {
    std::uint64_t found = 0;
    std::memcpy(&found, from + i * word_bytes, word_bytes);
    difference |= found ^ word;
  }
  return difference == 0;
}

}  // namespace

void Pattern::fill_any(std::span<std::byte> bytes, std::uint64_t word) {
  const std::size_t words = bytes.size() / word_bytes;
  fill_words(bytes.data(), words, word);
  word += words * step;
  for (std::byte& byte : bytes.subspan(words * word_bytes)) {
    byte = static_cast<std::byte>(word);
    word >>= 8;
  }
}

bool Pattern::matches_any(std::span<const std::byte> bytes, std::uint64_t word) {
  const std::size_t words = bytes.size() / word_bytes;
  if (!words_match(bytes.data(), words, word)) return false;
  word += words * step;
  for (const std::byte byte : bytes.subspan(words * word_bytes)) {
    if (byte != static_cast<std::byte>(word)) return false;
    word >>= 8;
  }
  return true;
}

void throw_wrong_payload(std::span<const std::byte> bytes, std::uint64_t message) {
  std::vector<std::byte> expected(bytes.size());
  Pattern(message).fill(expected);
  const auto offset = std::ranges::mismatch(expected, bytes).in1 - expected.begin();
  if (offset == std::ssize(bytes)) {
    throw std::runtime_error(
        std::format("message {} was reported complete before all its bytes had landed", message));
  }
  throw std::runtime_error(std::format("message {} arrived with wrong data at byte {} of {}",
                                       message, offset, bytes.size()));
}

}  // namespace verbena::bench
