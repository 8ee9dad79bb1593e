// An RC peer that knows nothing of Verbena, and whose queue pair allows no writes.
//
//   plain_peer DEVICE GID_INDEX
//
// It swaps a `struct plain_endpoint` over standard input and output, and sends one byte when it is
// ready. Then it answers each of three messages: the text in capitals, and the immediate plus one.

#include "channel/plain_peer.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void require(int holds, const char* what) {
  if (holds) return;
  (void)fprintf(stderr, "plain_peer: %s failed\n", what);
  exit(1);
}

static struct ibv_context* open_named(const char* name) {
  struct ibv_device** list = ibv_get_device_list(nullptr);
  require(list != nullptr, "listing devices");
  struct ibv_context* context = nullptr;
  for (struct ibv_device** device = list; *device != nullptr; ++device) {
    if (strcmp(ibv_get_device_name(*device), name) == 0) context = ibv_open_device(*device);
  }
  ibv_free_device_list(list);
  require(context != nullptr, "opening the device");
  return context;
}

static void connect_to(struct ibv_qp* qp, const struct plain_endpoint* peer, uint8_t gid_index) {
  struct ibv_qp_attr attr = {
      .qp_state = IBV_QPS_INIT,
      .port_num = 1,
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = peer->qp_number,
      .rq_psn = peer->psn,
      .max_rd_atomic = 1,
      .max_dest_rd_atomic = 1,
      .min_rnr_timer = 12,
      .timeout = 14,
      .retry_cnt = 7,
      .rnr_retry = 7,
      .ah_attr = {.is_global = 1,
                  .dlid = peer->lid,
                  .port_num = 1,
                  .grh = {.dgid = peer->gid, .sgid_index = gid_index, .hop_limit = 1}}};
  require(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          "INIT");
  attr.qp_state = IBV_QPS_RTR;
  require(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                             IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
          "RTR");
  attr.qp_state = IBV_QPS_RTS;
  require(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
          "RTS");
}

static struct ibv_wc next_completion(struct ibv_cq* cq) {
  struct ibv_wc wc;
  int found = 0;
  while ((found = ibv_poll_cq(cq, 1, &wc)) == 0) usleep(100);
  require(found == 1 && wc.status == IBV_WC_SUCCESS, "a request");
  return wc;
}

int main(int argc, char** argv) {
  require(argc == 3, "reading the arguments");
  const uint8_t gid_index = (uint8_t)strtol(argv[2], nullptr, 10);
  static char text[64];

  struct ibv_context* context = open_named(argv[1]);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 4, nullptr, nullptr, 0);
  require(pd != nullptr && cq != nullptr, "creating the domain and the queue");
  struct ibv_mr* mr = ibv_reg_mr(pd, text, sizeof text, (unsigned)IBV_ACCESS_LOCAL_WRITE);
  struct ibv_qp_init_attr init = {
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  struct ibv_qp* qp = ibv_create_qp(pd, &init);
  require(mr != nullptr && qp != nullptr, "creating the region and the queue pair");

  struct ibv_port_attr port;
  require(!ibv_query_port(context, 1, &port), "querying the port");
  struct plain_endpoint endpoint = {.qp_number = qp->qp_num, .lid = port.lid};
  require(!ibv_query_gid(context, 1, gid_index, &endpoint.gid), "querying the GID");
  require(write(STDOUT_FILENO, &endpoint, sizeof endpoint) == sizeof endpoint, "writing");
  require(read(STDIN_FILENO, &endpoint, sizeof endpoint) == sizeof endpoint, "reading");
  connect_to(qp, &endpoint, gid_index);
  require(write(STDOUT_FILENO, "", 1) == 1, "writing");

  for (uint32_t round = 0; round < 3; ++round) {
    struct ibv_sge sge = {(uintptr_t)text, sizeof text, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr* bad_receive = nullptr;
    require(!ibv_post_recv(qp, &receive, &bad_receive), "posting a receive");
    const struct ibv_wc wc = next_completion(cq);
    require(ntohl(wc.imm_data) == 0x01020304 + round, "reading the immediate");

    for (uint32_t i = 0; i < wc.byte_len; ++i) text[i] = (char)toupper(text[i]);
    sge.length = wc.byte_len;
    struct ibv_send_wr send = {.sg_list = &sge,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND_WITH_IMM,
                               .imm_data = htonl(ntohl(wc.imm_data) + 1)};
    struct ibv_send_wr* bad_send = nullptr;
    require(!ibv_post_send(qp, &send, &bad_send), "posting a send");
    next_completion(cq);
  }
  return ibv_destroy_qp(qp) || ibv_dereg_mr(mr) || ibv_destroy_cq(cq) || ibv_dealloc_pd(pd) ||
         ibv_close_device(context);
}
