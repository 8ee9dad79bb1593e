#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include <verbena/deadline.hpp>
#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/request.hpp>

namespace verbena {

/// If the target equals `compare` in the bits of `compare_mask`, its bits of `swap_mask` become
/// those of `swap`.
template <class Value = std::uint64_t>
struct MaskedCompareSwap {
  Value compare{};
  Value compare_mask{};
  Value swap{};
  Value swap_mask{};
};

/// Adds field by field. `boundaries` has the top bit of each field set; nothing carries out of it.
template <class Value = std::uint64_t>
struct MaskedFetchAdd {
  Value addend{};
  Value boundaries{};
};

/// What the operation leaves in a word that held `old`.
constexpr std::uint64_t applied(const MaskedCompareSwap<>& op, std::uint64_t old) noexcept {
  if (((old ^ op.compare) & op.compare_mask) != 0) return old;
  return (old & ~op.swap_mask) | (op.swap & op.swap_mask);
}
constexpr std::uint64_t applied(const MaskedFetchAdd<>& op, std::uint64_t old) noexcept {
  const std::uint64_t low = ~op.boundaries;
  return ((old & low) + (op.addend & low)) ^ ((old ^ op.addend) & op.boundaries);
}

template <class Operation>
concept MaskedOperation =
    std::same_as<Operation, MaskedCompareSwap<>> || std::same_as<Operation, MaskedFetchAdd<>>;

/// An 8-byte masked atomic on any device, made of plain ones. Returns the word's previous value.
/// `compare_swap(expected, desired)` does one and returns what it found, over a `Channel` or
/// anything else. That takes two rounds at most, unless others keep changing the word.
template <MaskedOperation Operation, std::invocable<std::uint64_t, std::uint64_t> CompareSwap>
std::uint64_t masked_atomic(const Operation& op, CompareSwap&& compare_swap) {
  std::uint64_t guess = 0;
  if constexpr (requires { op.compare; }) guess = op.compare & op.compare_mask;
  while (true) {
    const std::uint64_t found = compare_swap(guess, applied(op, guess));
    // Where the operation would change nothing, reading the word was as good as doing it.
    if (found == guess || applied(op, found) == found) return found;
    guess = found;
  }
}

namespace detail {

std::uint64_t blocking_compare_swap(const RcQueuePair& qp, Slice<std::uint64_t> scratch,
                                    RemoteSpan<std::uint64_t> target, std::uint64_t expected,
                                    std::uint64_t desired, Deadline deadline);

}  // namespace detail

/// The same on a queue pair whose send completion queue has nothing else to report meanwhile.
/// It blocks. A missed deadline moves the queue pair to error, and leaves the outcome unknown.
template <MaskedOperation Operation>
std::uint64_t masked_atomic(const RcQueuePair& qp, Slice<std::uint64_t> scratch,
                            RemoteSpan<std::uint64_t> target, const Operation& op,
                            Deadline deadline = {}) {
  return masked_atomic(op, [&](std::uint64_t expected, std::uint64_t desired) {
    return detail::blocking_compare_swap(qp, scratch, target, expected, desired, deadline);
  });
}

/// An operand of 16 or 32 bytes, aligned as its target must be. The first word is the lowest.
template <std::size_t Bytes>
  requires(Bytes == 16 || Bytes == 32)
struct alignas(Bytes) WideWord {
  std::array<std::uint64_t, Bytes / 8> words{};

  friend bool operator==(const WideWord&, const WideWord&) = default;
};

/// A reusable masked atomic of 16 or 32 bytes, which only `shm0` has. It is atomic among wide
/// atomics, but not against 8-byte ones. The queue pair must outlive it.
class WideAtomicRequest : public detail::Request<WideAtomicRequest, ibv_send_wr, 1> {
 public:
  /// Throws `Errc::unsupported` on other devices, where its opcode would mean something else.
  explicit WideAtomicRequest(const RcQueuePair& qp);

  /// On the first element of `target`. Its previous value lands in the first element of `old`.
  template <std::size_t Bytes>
  WideAtomicRequest& compare_swap(std::type_identity_t<Slice<WideWord<Bytes>>> old,
                                  RemoteSpan<WideWord<Bytes>> target,
                                  const MaskedCompareSwap<WideWord<Bytes>>& op) {
    return set(old.slice(0, 1), target[0], op.swap.words, op.swap_mask.words, op.compare.words,
               op.compare_mask.words);
  }

  template <std::size_t Bytes>
  WideAtomicRequest& fetch_add(std::type_identity_t<Slice<WideWord<Bytes>>> old,
                               RemoteSpan<WideWord<Bytes>> target,
                               const MaskedFetchAdd<WideWord<Bytes>>& op) {
    return set(old.slice(0, 1), target[0], op.addend.words, op.boundaries.words, {}, {});
  }

  WideAtomicRequest& flags(SendFlags flags) noexcept {
    wr_.send_flags = detail::native_flags(flags) & ~unsigned{IBV_SEND_INLINE};
    return *this;
  }

  PostResult<ibv_send_wr> post() noexcept { return qp_->post(wr_); }

 private:
  using Words = std::span<const std::uint64_t>;

  /// A fetch-and-add has no `compare`.
  WideAtomicRequest& set(MutableSlices old, RemoteBytes target, Words value, Words mask,
                         Words compare, Words compare_mask);

  const RcQueuePair* qp_;
  alignas(std::uint64_t) std::array<std::byte, 136> operands_{};  // In the device's layout.
};

}  // namespace verbena
