#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "shm/fabric/layout.hpp"
#include "shm/system/copy.hpp"
#include "shm/system/prefetch.hpp"

namespace verbena::shm {

/// Guesses what a requester will write next, and takes those cache lines from the reader meanwhile.
/// It changes no memory, so a wrong guess only costs time.
class Lookahead {
 public:
  /// The longest payload whose lines are worth taking ahead of a reply.
  static constexpr std::uint32_t brief_bytes = 1024;

  // One of these three follows each push.

  [[gnu::always_inline]] void after_small(const Slot& slot) noexcept {
    note_push(slot, Sent::in_slot);
  }
  /// For a payload that `copier` has put in the staging area. That of a read is empty.
  [[gnu::always_inline]] void after_staged(Inbox& inbox, const Slot& slot, std::uint32_t length,
                                           Range payload, const Copier& copier) noexcept {
    if (payload.bytes != 0) prepare_staging(inbox, payload.address, payload.bytes, copier);
    note_push(slot, by_length(length));
  }
  /// For the notice of the last write, or of none if `length` is zero.
  [[gnu::always_inline]] void after_notice(Inbox& inbox, const Slot& slot,
                                           std::uint32_t length) noexcept {
    if (length != 0) {
      payloads_.note({last_written_, length}, brief_bytes);
      const Range deferred = std::exchange(deferred_, {});
      if (is_paced(inbox, length)) [[unlikely]] {
        prepare_writes(length, in_whole_lines(length));
        prepare_slot_again(inbox);
      } else {
        prefetch_for_store(deferred);
      }
    }
    note_push(slot, by_length(length));
  }

  /// Who learns of a write next, and would be kept waiting by the fetching of many lines.
  enum class Told : std::uint8_t { nobody, requester, owner };

  /// Follows a write to the owner's memory. A core looks only a little way ahead, so writes at a
  /// steady stride would each wait for their lines.
  void after_write(Range written, Told told, const Copier& copier) noexcept {
    const auto [address, bytes] = written;
    const std::uintptr_t step = address - std::exchange(last_written_, address);
    // One jump, as at the end of a ring, does not break the pattern.
    const bool was_steady = std::exchange(steady_, step == stride_);
    if (!steady_ && !was_steady) [[unlikely]] {
      stride_ = step;
      return;
    }
    if (bytes > os::small_copy_bytes && bytes <= most_bytes_far_ahead && told == Told::nobody) {
      return prepare_writes(bytes, stride_);
    }
    if (!copier.gains_by_prefetch(bytes)) return;
    const Range ahead{address + (bytes <= line_bytes ? small_writes_ahead : 2) * stride_, bytes};
    if (told == Told::owner) {
      deferred_ = ahead;
    } else {
      prefetch_for_store(ahead);
    }
  }

  /// Whether something has been pushed since the last `after_arrival`.
  [[nodiscard]] bool awaits_reply() const noexcept { return last_sent_ != Sent::nothing; }

  /// For when something arrives from the owner. If it answers a brief message, or has crossed one
  /// as in a barrier, another such message is likely, and its lines can travel while the program
  /// handles the arrival. Returns whether it is such an answer.
  bool after_arrival(Inbox& inbox, Header arrival) noexcept {
    const Sent sent = std::exchange(last_sent_, Sent::nothing);
    if (sent < Sent::briefly) return false;
    const std::uint32_t next = inbox.writer.published;
    const unsigned heard = arrival.flags & Header::heard;
    if (heard != Header::heard_flags(next) && heard != Header::heard_flags(next - 1)) return false;
    // The owner's polls would have the slot back before a payload beside it is written.
    sent == Sent::in_slot ? prefetch_for_store(&inbox.slot(next))
                          : prefetch_for_store(payloads_.next());
    return true;
  }

 private:
  static constexpr std::uint32_t slots_ahead = 12;
  static constexpr std::uint32_t small_writes_ahead = 12;
  /// Between far cores a line takes as long to come as many short payloads take to write. A stream
  /// takes each at several distances, since the reader's own prefetcher takes some back meanwhile.
  static constexpr std::array<std::uint32_t, 3> payloads_ahead{1, 4, 16};
  static constexpr std::uint32_t most_bytes_far_ahead = 3072;

  enum class Sent : std::uint8_t { nothing, at_length, briefly, in_slot };

  static Sent by_length(std::uint32_t length) noexcept {
    return length <= brief_bytes ? Sent::briefly : Sent::at_length;
  }
  [[gnu::always_inline]] void note_push(const Slot& slot, Sent sent) noexcept {
    last_sent_ = sent;
    // Twice, since the reader's own prefetcher may take a line back before it is written.
    // Past the ring's end this takes lines of the staging area, which costs less than wrapping.
    prefetch_for_store(reinterpret_cast<const std::byte*>(&slot) + slots_ahead * sizeof slot);
    prefetch_for_store(reinterpret_cast<const std::byte*>(&slot) + slots_ahead / 2 * sizeof slot);
  }
  /// The owner's hint may outlast a stream, but a reply shows that there is none.
  [[nodiscard]] bool is_paced(const Inbox& inbox, std::uint32_t bytes) const noexcept {
    return inbox.terms.paced.load(std::memory_order_relaxed) && bytes <= most_bytes_far_ahead &&
           awaits_reply();
  }
  static void prepare_slot_again(Inbox& inbox) noexcept {
    prefetch_for_store(&inbox.slot(inbox.writer.published + 2));
  }
  void prepare_staging(Inbox& inbox, std::uintptr_t last, std::uint32_t bytes,
                       const Copier& copier) noexcept;
  void prepare_writes(std::uint32_t bytes, std::uintptr_t stride) const noexcept;

  Succession payloads_;
  Range deferred_;  ///< To be fetched once the notice has left.
  std::uintptr_t last_written_ = 0;
  std::uintptr_t stride_ = 0;
  bool steady_ = false;
  Sent last_sent_ = Sent::nothing;
};

}  // namespace verbena::shm
