// `ibv_start_poll` and its kin, over the plain poll.

#include <chrono>

#include "shm/queues/completion_queue.hpp"

namespace verbena::shm {
namespace {

CompletionQueue& queue_of(ibv_cq_ex* native) noexcept {
  return *static_cast<CompletionQueue*>(native);
}

int next_poll(ibv_cq_ex* native) noexcept {
  CompletionQueue& queue = queue_of(native);
  const int polled = queue.node().inherited() ? -EPERM : queue.poll_into_cursor();
  if (polled <= 0) return polled == 0 ? ENOENT : -polled;
  queue.status = queue.cursor.current.status;
  queue.wr_id = queue.cursor.current.wr_id;
  return 0;
}

int start_poll(ibv_cq_ex* native, ibv_poll_cq_attr* attributes) noexcept {
  if (attributes->comp_mask != 0) return EINVAL;
  std::unique_lock lock(queue_of(native).cursor.mutex);
  const int error = next_poll(native);
  if (error == 0) lock.release();
  return error;
}

template <auto field, class Result>
void offer_field(Result (*&reader)(ibv_cq_ex*)) noexcept {
  reader = [](ibv_cq_ex* native) -> Result { return queue_of(native).cursor.current.*field; };
}

std::uint64_t in_nanoseconds(std::chrono::nanoseconds time) noexcept {
  return static_cast<std::uint64_t>(time.count());
}

}  // namespace

void offer_extended_poll(ibv_cq_ex& queue) noexcept {
  queue.start_poll = start_poll;
  queue.next_poll = next_poll;
  queue.end_poll = [](ibv_cq_ex* native) { queue_of(native).cursor.mutex.unlock(); };
  offer_field<&ibv_wc::opcode>(queue.read_opcode);
  offer_field<&ibv_wc::vendor_err>(queue.read_vendor_err);
  offer_field<&ibv_wc::byte_len>(queue.read_byte_len);
  offer_field<&ibv_wc::imm_data>(queue.read_imm_data);
  offer_field<&ibv_wc::qp_num>(queue.read_qp_num);
  offer_field<&ibv_wc::src_qp>(queue.read_src_qp);
  offer_field<&ibv_wc::wc_flags>(queue.read_wc_flags);
  offer_field<&ibv_wc::slid>(queue.read_slid);
  offer_field<&ibv_wc::sl>(queue.read_sl);
  offer_field<&ibv_wc::dlid_path_bits>(queue.read_dlid_path_bits);
  queue.read_completion_ts = [](ibv_cq_ex* native) {
    return in_nanoseconds(queue_of(native).cursor.made_at.time_since_epoch());
  };
  queue.read_completion_wallclock_ns = [](ibv_cq_ex* native) {
    const auto age = Clock::now() - queue_of(native).cursor.made_at;
    return in_nanoseconds(std::chrono::system_clock::now().time_since_epoch() - age);
  };
}

}  // namespace verbena::shm
