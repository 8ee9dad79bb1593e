#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <utility>

#include <verbena/channel/options.hpp>

/// The bookkeeping of a channel's requests. RC completes each queue in order, so a request is no
/// more than its number.
namespace verbena::detail {

/// Counts the requests of one queue from 1. At a billion a second it lasts five centuries.
using Sequence = std::uint64_t;

enum class Operation : std::uint8_t {
  receive,
  send,
  write,
  read,
  atomic,
  probe,
  /// Several requests, of any kind.
  transfer,
};

/// A `wr_id`: the channel's seat in its reactor, the low bits of the sequence, and the operation.
struct RequestId {
  static constexpr unsigned operation_bits = 3;
  static constexpr Sequence sequence_mask = (Sequence{1} << (32 - operation_bits)) - 1;

  static constexpr std::uint64_t base(std::uint32_t seat) noexcept {
    return std::uint64_t{seat} << 32;
  }
  static constexpr std::uint64_t make(std::uint64_t base, Sequence sequence,
                                      Operation operation) noexcept {
    return base | static_cast<std::uint32_t>((sequence << operation_bits) +
                                             static_cast<unsigned>(operation));
  }

  constexpr std::uint32_t seat() const noexcept { return static_cast<std::uint32_t>(value >> 32); }
  constexpr Operation operation() const noexcept {
    return static_cast<Operation>(value & ((1U << operation_bits) - 1));
  }
  /// The whole sequence, given one that is at most a queue's depth before it.
  constexpr Sequence sequence(Sequence earlier) const noexcept {
    return earlier + (((value >> operation_bits) - earlier) & sequence_mask);
  }

  std::uint64_t value;
};

struct WorkQueue {
  Sequence posted = 0;
  /// All up to here have succeeded. It stops for good at the first that fails.
  Sequence completed = 0;
  /// `completed + depth`, or zero once the channel has ended: one test covers both.
  Sequence limit = 0;
  /// The last whose end the user has asked for and seen.
  Sequence awaited = 0;
  /// The last that has failed or been flushed.
  Sequence flushed = 0;
  std::uint32_t depth = 0;

  std::size_t room() const noexcept { return limit > posted ? limit - posted : 0; }
};

/// A receive's completion as the device gave it, to be decoded only if somebody looks.
struct Arrival {
  std::uint32_t bytes;
  std::uint32_t immediate;
  std::uint8_t flags;  ///< The low bits, which are all that is asked about.
  std::uint8_t opcode;

  static Arrival of(const ibv_wc& completion) noexcept {
    return {completion.byte_len, completion.imm_data,
            static_cast<std::uint8_t>(completion.wc_flags),
            static_cast<std::uint8_t>(completion.opcode)};
  }

  explicit operator Received() const noexcept {
    return {bytes,
            (flags & IBV_WC_WITH_IMM) != 0 ? std::optional(be32toh(immediate)) : std::nullopt,
            opcode == IBV_WC_RECV_RDMA_WITH_IMM};
  }
};

template <class Value>
class Claim;

/// One entry of a ring of results. Its size is a power of two, so that indexing is a shift.
template <class Value>
struct alignas(16) ResultSlot {
  Value value;
  Claim<Value>* claim;

  /// Hands the value to whoever still wants it, before the ring comes round to this slot again.
  void vacate() noexcept {
    if (claim != nullptr) [[unlikely]] {
      claim->take_over();
    }
  }
};

/// A `Pending`'s hold on its result. It lets the ring stay small however long handles are kept.
template <class Value>
class Claim {
 public:
  Claim() noexcept = default;
  explicit Claim(ResultSlot<Value>& slot) noexcept : slot_(&slot) { attach(); }
  Claim(Claim&& other) noexcept { *this = std::move(other); }
  Claim& operator=(Claim&& other) noexcept {
    if (this == &other) return *this;
    release();
    slot_ = std::exchange(other.slot_, nullptr);
    if (slot_ != nullptr) {
      attach();
    } else {
      kept_ = other.kept_;
    }
    return *this;
  }
  ~Claim() { release(); }

  const Value& value() const noexcept { return slot_ != nullptr ? slot_->value : kept_; }

  void take_over() noexcept {
    kept_ = slot_->value;
    release();
  }

 private:
  void attach() noexcept { slot_->claim = this; }

  void release() noexcept {
    if (slot_ != nullptr) std::exchange(slot_, nullptr)->claim = nullptr;
  }

  ResultSlot<Value>* slot_ = nullptr;
  Value kept_{};
};

}  // namespace verbena::detail
