// The loops of verbs_overhead.cpp, in C.

#include "c_loop.h"

static inline int await(struct ibv_cq* cq, uint64_t id) {
  struct ibv_wc completion;
  int found;
  do {
    found = ibv_poll_cq(cq, 1, &completion);
  } while (found == 0);
  return found < 0 || completion.status != IBV_WC_SUCCESS || completion.wr_id != id;
}

int c_loop_write(const struct c_loop* loop, uint64_t count) {
  struct ibv_qp* const qp = loop->near;
  struct ibv_cq* const cq = qp->send_cq;
  struct ibv_sge sge = loop->local;
  struct ibv_send_wr request = {.sg_list = &sge,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {loop->target.addr, loop->rkey}};
  struct ibv_send_wr* rejected;
  for (uint64_t i = 0; i < count; ++i) {
    request.wr_id = i;
    if (ibv_post_send(qp, &request, &rejected) || await(cq, i)) return 1;
  }
  return 0;
}

int c_loop_send(const struct c_loop* loop, uint64_t count) {
  struct ibv_qp* const near = loop->near;
  struct ibv_qp* const far = loop->far;
  struct ibv_cq* const sent = near->send_cq;
  struct ibv_cq* const arrived = far->recv_cq;
  struct ibv_sge from = loop->local;
  struct ibv_sge into = loop->target;
  struct ibv_send_wr send = {
      .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  struct ibv_recv_wr receive = {.sg_list = &into, .num_sge = 1};
  struct ibv_send_wr* rejected_send;
  struct ibv_recv_wr* rejected_receive;
  for (uint64_t i = 0; i < count; ++i) {
    receive.wr_id = send.wr_id = i;
    if (ibv_post_recv(far, &receive, &rejected_receive) ||
        ibv_post_send(near, &send, &rejected_send) || await(arrived, i) || await(sent, i)) {
      return 1;
    }
  }
  return 0;
}

int c_loop_write_fresh(const struct c_loop* loop, uint64_t count, uint64_t words) {
  struct ibv_qp* const qp = loop->near;
  struct ibv_cq* const cq = qp->send_cq;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t offset = 8 * (i % words);
    struct ibv_sge sge = {loop->local.addr + offset, 8, loop->local.lkey};
    struct ibv_send_wr request = {.wr_id = i,
                                  .sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {loop->target.addr + offset, loop->rkey}};
    struct ibv_send_wr* rejected;
    if (ibv_post_send(qp, &request, &rejected) || await(cq, i)) return 1;
  }
  return 0;
}
