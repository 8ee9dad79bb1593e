#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "group/mesh/letter.hpp"
#include "verbs/extensions.hpp"

namespace verbena::group {

/// One of the two sides of a cache line through which two ranks swap a few bytes.
///
/// Letters that cross move two lines twice each: to the writer, and back to the reader. Here
/// whoever comes first leaves an offer, and the other answers it and can leave its next offer while
/// it still has the line. Every look is a compare-and-swap, which brings the line ready to write.
///
/// A swap happens for both sides or for neither, so one that gives up can send a letter instead.
class Hatch {
 public:
  using Payload = std::array<std::uint64_t, 3>;
  static constexpr std::size_t max_bytes = sizeof(Payload);

  Hatch() noexcept = default;
  /// The line starts as zeros. The sides give opposite values for `is_second`.
  Hatch(detail::CommonLine* line, bool is_second) noexcept
      : line_(line), next_serial_(is_second ? 1 : 0) {}

  explicit operator bool() const noexcept { return line_ != nullptr; }

  /// Replaces `payload`, of which `bytes` count, with the other side's. It gives up once
  /// `is_patient` returns false, or if the other side is there for another label or size.
  template <std::predicate Patience>
  [[nodiscard]] bool swap(Label label, std::size_t bytes, Payload& payload, Patience&& is_patient) {
    const std::uint64_t subject = offered | bytes << Label::round_bits | label.round();
    for (std::uint64_t found = vacant; !change_state(found, filling); found = vacant) {
      if (found != filling) return answer(found, subject, label, payload);
      if (!is_patient()) return false;
    }
    word(label_word).store(label.word, std::memory_order_relaxed);
    store(first_of_offer, payload);
    const std::uint64_t offer = next_serial_ << serial_shift | subject;
    next_serial_ += 2;
    word(state_word).store(offer, std::memory_order_release);

    for (bool stays = true; stays;) {
      try {
        stays = is_patient();
      } catch (...) {
        std::uint64_t found = offer;
        change_state(found, vacant);
        throw;
      }
      if (std::uint64_t found = offer; !change_state(found, stays ? offer : vacant)) {
        payload = load(first_of_answer);
        return true;
      }
    }
    return false;
  }

 private:
  enum Word : std::size_t { state_word, label_word, first_of_offer, first_of_answer = 5 };

  // The state is one of the first two, or an offer: a serial number that tells it from the offers
  // before it and from all of the other side's, then `offered`, the size and the round.
  static constexpr std::uint64_t vacant = 0;
  static constexpr std::uint64_t filling = 1;
  static constexpr std::uint64_t offered = std::uint64_t{32} << Label::round_bits;
  static constexpr unsigned serial_shift = Label::round_bits + 6;

  /// An offer may be withdrawn and overwritten meanwhile, and then the last step fails.
  bool answer(std::uint64_t offer, std::uint64_t subject, Label label, Payload& payload) noexcept {
    if (offer % (std::uint64_t{1} << serial_shift) != subject ||
        word(label_word).load(std::memory_order_relaxed) != label.word) {
      return false;
    }
    const Payload theirs = load(first_of_offer);
    store(first_of_answer, payload);
    if (!change_state(offer, vacant)) return false;
    payload = theirs;
    return true;
  }

  std::atomic<std::uint64_t>& word(std::size_t index) const noexcept { return line_->words[index]; }
  bool change_state(std::uint64_t& from, std::uint64_t to) noexcept {
    return word(state_word).compare_exchange_strong(from, to, std::memory_order_acq_rel);
  }
  Payload load(std::size_t first) const noexcept {
    constexpr auto relaxed = std::memory_order_relaxed;
    return {word(first).load(relaxed), word(first + 1).load(relaxed),
            word(first + 2).load(relaxed)};
  }
  void store(std::size_t first, const Payload& payload) noexcept {
    for (const std::uint64_t value : payload) word(first++).store(value, std::memory_order_relaxed);
  }

  detail::CommonLine* line_ = nullptr;
  std::uint64_t next_serial_ = 0;
};

}  // namespace verbena::group
