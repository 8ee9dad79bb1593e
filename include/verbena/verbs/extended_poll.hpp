#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <system_error>

#include <verbena/verbs/completion.hpp>
#include <verbena/verbs/completion_queue.hpp>
#include <verbena/verbs/context.hpp>

namespace verbena {

/// A reading of a device's own clock.
enum class DeviceTime : std::uint64_t {};

/// The clock that stamps a device's completions. Needs `Feature::timestamps`.
class DeviceClock {
 public:
  explicit DeviceClock(const Context& context);

  DeviceTime now() const;
  /// Right across one wrap of the counter.
  std::chrono::nanoseconds between(DeviceTime earlier, DeviceTime later) const noexcept;

 private:
  Context context_;
};

/// A completion that is read in place, field by field, so what is not asked for costs nothing.
/// Its calls are those of `Completion`. It is valid only during the visit.
class ExtendedCompletion {
 public:
  ExtendedCompletion(ibv_cq_ex* cq, bool stamped) noexcept : cq_(cq), stamped_(stamped) {}
  ExtendedCompletion(const ExtendedCompletion&) = delete;
  ExtendedCompletion& operator=(const ExtendedCompletion&) = delete;

  std::uint64_t id() const noexcept { return cq_->wr_id; }
  Status status() const noexcept { return static_cast<Status>(cq_->status); }
  bool ok() const noexcept { return cq_->status == IBV_WC_SUCCESS; }
  std::uint32_t vendor_error() const noexcept { return ibv_wc_read_vendor_err(cq_); }
  std::uint32_t qp_number() const noexcept { return ibv_wc_read_qp_num(cq_); }
  Opcode opcode() const noexcept { return static_cast<Opcode>(ibv_wc_read_opcode(cq_)); }
  std::uint32_t bytes() const noexcept { return ibv_wc_read_byte_len(cq_); }

  std::optional<std::uint32_t> immediate() const noexcept {
    if ((ibv_wc_read_wc_flags(cq_) & IBV_WC_WITH_IMM) == 0) return std::nullopt;
    return be32toh(ibv_wc_read_imm_data(cq_));
  }
  std::optional<std::uint32_t> invalidated_key() const noexcept {
    if ((ibv_wc_read_wc_flags(cq_) & IBV_WC_WITH_INV) == 0) return std::nullopt;
    return ibv_wc_read_invalidated_rkey(cq_);
  }

  /// Empty unless the queue was created with `timestamps`. `shm0` makes a receive's completion, and
  /// so its stamp, when this process takes the message up.
  std::optional<DeviceTime> timestamp() const noexcept {
    if (!stamped_) return std::nullopt;
    return DeviceTime{ibv_wc_read_completion_ts(cq_)};
  }

  ibv_cq_ex* native() const noexcept { return cq_; }

 private:
  ibv_cq_ex* cq_;
  bool stamped_;
};

/// Polls a completion queue through `ibv_start_poll`, and keeps the queue alive.
///
/// Thread safety: any call from any thread.
class ExtendedPoll {
 public:
  struct Result {
    std::size_t visited = 0;
    /// An `errno` value if the queue is broken, else 0.
    int error = 0;
  };

  /// Throws unless the queue was created with `extended` or `timestamps`.
  explicit ExtendedPoll(const CompletionQueue& cq);

  /// Calls `visit` for each completion that is ready, up to `limit`, and never blocks. The queue
  /// is locked meanwhile, so `visit` must not poll it.
  template <std::invocable<const ExtendedCompletion&> Visit>
  Result poll(std::size_t limit, Visit&& visit) const
      noexcept(std::is_nothrow_invocable_v<Visit, const ExtendedCompletion&>) {
    ibv_poll_cq_attr attributes{};
    std::size_t visited = 0;
    int outcome = limit == 0 ? ENOENT : ibv_start_poll(native(), &attributes);
    if (outcome == 0) {
      const EndPoll end{native()};
      const ExtendedCompletion completion(native(), stamped_);
      do {
        visit(completion);
      } while (++visited < limit && (outcome = ibv_next_poll(end.cq)) == 0);
    }
    return {visited, outcome == ENOENT ? 0 : outcome};
  }

  ibv_cq_ex* native() const noexcept { return reinterpret_cast<ibv_cq_ex*>(cq_.native()); }

 private:
  struct EndPoll {
    ibv_cq_ex* cq;
    ~EndPoll() { ibv_end_poll(cq); }
  };

  CompletionQueue cq_;
  bool stamped_;
};

}  // namespace verbena
