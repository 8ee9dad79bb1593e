#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include <verbena/verbs/address_handle.hpp>
#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/request.hpp>

namespace verbena {

namespace detail {

/// Throws unless the queue pair was created with `extended`.
ibv_qp_ex* extended_qp(const QueuePairBase& qp);

void set_dc_address(ibv_qp_ex* qp, const AddressHandle& to) noexcept;

}  // namespace detail

/// Builds requests straight in the send queue, through `ibv_wr_start`, and hands them to the
/// device together. It is the only way to post on a DC initiator.
///
///     ExtendedPost post(qp);
///     post.flags(SendFlags::none).write(first, theirs[0]);
///     post.flags(SendFlags::signaled).id(7).write(second, theirs[1]);
///     post.commit().check();
///
/// The id, flags and destination apply to the operations that follow them; the operations are
/// those of `SendRequest`. Without a commit nothing is posted. The queue pair must outlive this
/// object, and is locked from the first operation to the commit, after which more may follow.
template <QpType Type>
  requires(is_initiator(Type) && Type != QpType::driver)
class ExtendedPost {
 public:
  static constexpr std::size_t max_slices = 32;
  static constexpr std::size_t max_inline_bytes = 1024;

  explicit ExtendedPost(const QueuePair<Type>& qp) : qp_(detail::extended_qp(qp)) {}
  ExtendedPost(const ExtendedPost&) = delete;
  ExtendedPost& operator=(const ExtendedPost&) = delete;
  ~ExtendedPost() {
    if (started_) ibv_wr_abort(qp_);
  }

  ExtendedPost& id(std::uint64_t id) noexcept {
    id_ = id;
    return *this;
  }
  ExtendedPost& flags(SendFlags flags) noexcept {
    flags_ = detail::native_flags(flags);
    return *this;
  }
  ExtendedPost& to(const AddressHandle& destination) noexcept
    requires(needs_address(Type))
  {
    destination_ = &destination;
    return *this;
  }
  void to(const AddressHandle&&) = delete;
  ExtendedPost& to_srq(std::uint32_t number) noexcept
    requires(Type == QpType::xrc_initiator)
  {
    srq_number_ = number;
    return *this;
  }

  ExtendedPost& send(Slices from) { return add(from, true, ibv_wr_send); }

  ExtendedPost& send(Slices from, std::uint32_t immediate)
    requires(can_send_immediate(Type))
  {
    return add(from, true, ibv_wr_send_imm, htobe32(immediate));
  }

  ExtendedPost& send_and_invalidate(Slices from, std::uint32_t rkey)
    requires(can_bind_window(Type))
  {
    if (qp_->wr_send_inv == nullptr) [[unlikely]]
      detail::throw_post_failure(EOPNOTSUPP);
    return add(from, true, ibv_wr_send_inv, rkey);
  }

  ExtendedPost& write(Slices from, RemoteBytes to)
    requires(can_write(Type))
  {
    detail::check_fits("write", from, to);
    return add(from, true, ibv_wr_rdma_write, to.rkey(), to.address());
  }

  ExtendedPost& write(Slices from, RemoteBytes to, std::uint32_t immediate)
    requires(can_write(Type))
  {
    detail::check_fits("write", from, to);
    return add(from, true, ibv_wr_rdma_write_imm, to.rkey(), to.address(), htobe32(immediate));
  }

  ExtendedPost& read(MutableSlices into, RemoteBytes from)
    requires(can_read(Type))
  {
    detail::check_fits("read", into, from);
    return add(into, false, ibv_wr_rdma_read, from.rkey(), from.address());
  }

  ExtendedPost& compare_swap(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                             std::uint64_t expected, std::uint64_t desired)
    requires(can_read(Type))
  {
    if (qp_->wr_atomic_cmp_swp == nullptr) [[unlikely]]
      detail::throw_post_failure(EOPNOTSUPP);
    return add(old.slice(0, 1), false, ibv_wr_atomic_cmp_swp, target.rkey(), target[0].address(),
               expected, desired);
  }

  ExtendedPost& fetch_add(Slice<std::uint64_t> old, RemoteSpan<std::uint64_t> target,
                          std::uint64_t addend)
    requires(can_read(Type))
  {
    if (qp_->wr_atomic_fetch_add == nullptr) [[unlikely]]
      detail::throw_post_failure(EOPNOTSUPP);
    return add(old.slice(0, 1), false, ibv_wr_atomic_fetch_add, target.rkey(), target[0].address(),
               addend);
  }

  /// Posts all that was added, or on failure none of it.
  PostResult<ibv_send_wr> commit() noexcept {
    return {std::exchange(started_, false) ? ibv_wr_complete(qp_) : 0, nullptr};
  }

  ibv_qp_ex* native() const noexcept { return qp_; }

 private:
  /// Checks first, so that a throw leaves no request half built.
  ExtendedPost& add(const Slices& memory, bool may_inline, auto build, auto... operands) {
    if (memory.size() > max_slices) [[unlikely]] {
      detail::throw_too_many_slices(memory.size(), max_slices);
    }
    if (needs_address(Type) && (destination_ == nullptr || !*destination_)) [[unlikely]] {
      detail::throw_post_failure(EDESTADDRREQ);
    }
    std::array<ibv_sge, max_slices> sges;
    const auto [count, cpu_readable] = detail::fill_sges(sges.data(), memory);
    const bool inlined = may_inline && cpu_readable && (flags_ & IBV_SEND_INLINE) != 0;
    if (inlined && memory.size_bytes() > max_inline_bytes) [[unlikely]] {
      detail::throw_post_failure(EINVAL);
    }

    if (!std::exchange(started_, true)) ibv_wr_start(qp_);
    qp_->wr_id = id_;
    // The setter should be enough to say that data is inline, but Soft-RoCE reads the flag.
    qp_->wr_flags = inlined ? flags_ : flags_ & ~unsigned{IBV_SEND_INLINE};
    build(qp_, operands...);
    set_destination();
    if (inlined) {
      set_inline({sges.data(), count});
    } else if (count == 1) {
      ibv_wr_set_sge(qp_, sges[0].lkey, sges[0].addr, sges[0].length);
    } else {
      ibv_wr_set_sge_list(qp_, count, sges.data());
    }
    return *this;
  }

  void set_destination() noexcept {
    if constexpr (Type == QpType::ud) {
      ibv_wr_set_ud_addr(qp_, destination_->native(), destination_->qp_number(),
                         destination_->key());
    } else if constexpr (Type == QpType::dc_initiator) {
      detail::set_dc_address(qp_, *destination_);
    } else if constexpr (Type == QpType::xrc_initiator) {
      ibv_wr_set_xrc_srqn(qp_, srq_number_);
    }
  }

  void set_inline(std::span<const ibv_sge> sges) noexcept {
    if (sges.size() == 1) {
      ibv_wr_set_inline_data(qp_, reinterpret_cast<void*>(sges[0].addr), sges[0].length);
      return;
    }
    // Soft-RoCE's ibv_wr_set_inline_data_list sends no bytes, so gather them here.
    std::array<std::byte, max_inline_bytes> gathered;
    std::size_t bytes = 0;
    for (const ibv_sge& sge : sges) {
      std::memcpy(gathered.data() + bytes, reinterpret_cast<const void*>(sge.addr), sge.length);
      bytes += sge.length;
    }
    ibv_wr_set_inline_data(qp_, gathered.data(), bytes);
  }

  ibv_qp_ex* qp_;
  const AddressHandle* destination_ = nullptr;
  std::uint64_t id_ = 0;
  unsigned flags_ = IBV_SEND_SIGNALED;
  std::uint32_t srq_number_ = 0;
  bool started_ = false;
};

}  // namespace verbena
