#include "shm/queues/extended_post.hpp"

#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

/// The table in ibv_wr_post(3).
std::uint64_t extended_operations_of(ibv_qp_type type) noexcept {
  constexpr std::uint64_t datagram = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr std::uint64_t connected =
      datagram | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
      IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
  if (type == IBV_QPT_UD) return datagram;
  if (type == IBV_QPT_UC) return connected;
  return connected | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
         IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
}

}  // namespace

ExtendedPost& ExtendedPost::of(ibv_qp_ex* native) noexcept {
  return *static_cast<QueuePair*>(native)->extended_post;
}

ibv_send_wr& ExtendedPost::begin(ibv_qp_ex* native, ibv_wr_opcode opcode) {
  ExtendedPost& post = of(native);
  if (post.used_ == post.drafts_.size()) post.drafts_.emplace_back();
  Draft& draft = post.drafts_[post.used_++];
  draft.sges.clear();
  // Whether it is inline depends on how its data is set.
  const unsigned flags = native->wr_flags & ~unsigned{IBV_SEND_INLINE};
  return draft.request = {.wr_id = native->wr_id, .opcode = opcode, .send_flags = flags};
}

ibv_send_wr& ExtendedPost::begin_remote(ibv_qp_ex* native, ibv_wr_opcode opcode, std::uint32_t rkey,
                                        std::uint64_t address) {
  ibv_send_wr& request = begin(native, opcode);
  request.wr.rdma = {address, rkey};
  return request;
}

ExtendedPost::Draft& ExtendedPost::current(ibv_qp_ex* native) {
  ExtendedPost& post = of(native);
  if (post.used_ == 0) {
    post.malformed_ = true;
    begin(native, IBV_WR_SEND);
  }
  return post.drafts_[post.used_ - 1];
}

void ExtendedPost::set_inline(ibv_qp_ex* native, std::span<const ibv_data_buf> buffers) {
  Draft& draft = current(native);
  auto& data = draft.inline_data;
  const std::size_t limit = static_cast<QueuePair*>(native)->attributes().cap.max_inline_data;
  data.clear();
  for (const ibv_data_buf& buffer : buffers) {
    if (buffer.length > limit - data.size()) {
      of(native).malformed_ = true;
      return;
    }
    const auto* bytes = static_cast<const std::byte*>(buffer.addr);
    data.append_range(std::span(bytes, buffer.length));
  }
  draft.request.send_flags |= IBV_SEND_INLINE;
  draft.sges.assign(
      1, {reinterpret_cast<std::uintptr_t>(data.data()), static_cast<std::uint32_t>(data.size())});
}

int ExtendedPost::complete(ibv_qp_ex* native) {
  ExtendedPost& post = of(native);
  auto& queue_pair = *static_cast<QueuePair*>(native);
  const std::lock_guard lock(post.from_start_to_complete_, std::adopt_lock);
  if (queue_pair.node().inherited()) return EPERM;
  if (post.malformed_) {
    queue_pair.owner().explain(
        "ibv_wr_complete: data was set before a request, or too much inline");
    return EINVAL;
  }
  ibv_send_wr* chain = nullptr;
  for (std::size_t index = post.used_; index-- != 0;) {
    Draft& draft = post.drafts_[index];
    draft.request.sg_list = draft.sges.data();
    draft.request.num_sge = static_cast<int>(draft.sges.size());
    draft.request.next = std::exchange(chain, &draft.request);
  }
  return queue_pair.post_whole(chain);
}

ExtendedPost::ExtendedPost(QueuePair& queue_pair, std::uint64_t operations) {
  if ((operations & ~extended_operations_of(queue_pair.qp_base.qp_type)) != 0) {
    refuse(EOPNOTSUPP, "this kind of queue pair lacks some of the operations {:#x}", operations);
  }
  using Key = std::uint32_t;
  using Word = std::uint64_t;
  ibv_qp_ex& calls = queue_pair;

  calls.wr_start = [](ibv_qp_ex* qp) {
    ExtendedPost& post = of(qp);
    post.from_start_to_complete_.lock();
    post.used_ = 0;
    post.malformed_ = false;
  };
  calls.wr_complete = complete;
  calls.wr_abort = [](ibv_qp_ex* qp) { of(qp).from_start_to_complete_.unlock(); };

  calls.wr_send = [](ibv_qp_ex* qp) { begin(qp, IBV_WR_SEND); };
  calls.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    begin(qp, IBV_WR_SEND_WITH_IMM).imm_data = immediate;
  };
  calls.wr_send_inv = [](ibv_qp_ex* qp, Key key) {
    begin(qp, IBV_WR_SEND_WITH_INV).invalidate_rkey = key;
  };
  calls.wr_local_inv = [](ibv_qp_ex* qp, Key key) {
    begin(qp, IBV_WR_LOCAL_INV).invalidate_rkey = key;
  };
  calls.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, Key key, const ibv_mw_bind_info* range) {
    begin(qp, IBV_WR_BIND_MW).bind_mw = {window, key, *range};
  };
  calls.wr_rdma_read = [](ibv_qp_ex* qp, Key key, Word address) {
    begin_remote(qp, IBV_WR_RDMA_READ, key, address);
  };
  calls.wr_rdma_write = [](ibv_qp_ex* qp, Key key, Word address) {
    begin_remote(qp, IBV_WR_RDMA_WRITE, key, address);
  };
  calls.wr_rdma_write_imm = [](ibv_qp_ex* qp, Key key, Word address, __be32 immediate) {
    begin_remote(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, address).imm_data = immediate;
  };
  calls.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, Key key, Word address, Word compare, Word swap) {
    begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, key};
  };
  calls.wr_atomic_fetch_add = [](ibv_qp_ex* qp, Key key, Word address, Word add) {
    begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, add, 0, key};
  };

  calls.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* address, std::uint32_t number, Key qkey) {
    current(qp).request.wr.ud = {address, number, qkey};
  };
  calls.wr_set_xrc_srqn = [](ibv_qp_ex* qp, std::uint32_t number) {
    current(qp).request.qp_type.xrc.remote_srqn = number;
  };
  calls.wr_set_sge = [](ibv_qp_ex* qp, Key key, Word address, std::uint32_t length) {
    current(qp).sges.assign(1, {address, length, key});
  };
  calls.wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* sges) {
    current(qp).sges.assign(sges, sges + count);
  };
  calls.wr_set_inline_data = [](ibv_qp_ex* qp, void* data, std::size_t length) {
    const ibv_data_buf buffer{data, length};
    set_inline(qp, {&buffer, 1});
  };
  calls.wr_set_inline_data_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* list) {
    set_inline(qp, {list, count});
  };
}

}  // namespace verbena::shm
