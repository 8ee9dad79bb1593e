#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

namespace verbena::shm {

class QueuePair;

/// `ibv_wr_start` and its kin. It builds a chain of plain requests, which `ibv_wr_complete` posts.
class ExtendedPost {
 public:
  /// Fills in the queue pair's calls. Refuses operations that its type does not have.
  ExtendedPost(QueuePair& queue_pair, std::uint64_t operations);

 private:
  struct Draft {
    ibv_send_wr request;
    std::vector<ibv_sge> sges;
    std::vector<std::byte> inline_data;
  };

  static ExtendedPost& of(ibv_qp_ex* native) noexcept;
  static ibv_send_wr& begin(ibv_qp_ex* native, ibv_wr_opcode opcode);
  static ibv_send_wr& begin_remote(ibv_qp_ex* native, ibv_wr_opcode opcode, std::uint32_t rkey,
                                   std::uint64_t address);
  static Draft& current(ibv_qp_ex* native);
  static void set_inline(ibv_qp_ex* native, std::span<const ibv_data_buf> buffers);
  static int complete(ibv_qp_ex* native);

  std::mutex from_start_to_complete_;
  std::deque<Draft> drafts_;  ///< They keep their capacity from one chain to the next.
  std::size_t used_ = 0;
  bool malformed_ = false;
};

}  // namespace verbena::shm
