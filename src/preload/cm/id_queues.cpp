// The queue pair, SRQ and completion queues that an id makes for its program.

#include <utility>

#include "preload/cm/id.hpp"
#include "preload/real.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {
namespace {

/// Puts the id's domain in attributes that name none. `flag` is the field's bit of `comp_mask`.
void settle_domain(const rdma_cm_id& id, auto& attributes, std::uint32_t flag) {
  if (id.verbs == nullptr) refuse(EINVAL, "the id has no device until it has an address");
  if ((attributes.comp_mask & flag) == 0 || attributes.pd == nullptr) attributes.pd = id.pd;
  attributes.comp_mask |= flag;
  if (attributes.pd->context != id.verbs) {
    refuse(EINVAL, "the protection domain must be made from the id's own context, `id->verbs`");
  }
}

}  // namespace

void Id::create_completion_queue(ibv_comp_channel*& events, ibv_cq*& queue, std::uint32_t entries) {
  if (queue != nullptr || entries == 0) return;
  events = ::ibv_create_comp_channel(verbs);
  if (events == nullptr) refuse(errno, "a completion channel cannot be made");
  queue =
      ::ibv_create_cq(verbs, static_cast<int>(entries), static_cast<rdma_cm_id*>(this), events, 0);
  if (queue == nullptr) refuse(errno, "a CQ of {} entries cannot be made", entries);
}

void Id::destroy_completion_queues() noexcept {
  if (send_cq == recv_cq) send_cq = nullptr;
  if (send_cq_channel == recv_cq_channel) send_cq_channel = nullptr;
  for (ibv_cq** queue : {&send_cq, &recv_cq}) {
    if (*queue != nullptr) ::ibv_destroy_cq(std::exchange(*queue, nullptr));
  }
  for (ibv_comp_channel** events : {&send_cq_channel, &recv_cq_channel}) {
    if (*events != nullptr) ::ibv_destroy_comp_channel(std::exchange(*events, nullptr));
  }
}

void Id::create_queue_pair(ibv_qp_init_attr_ex* attributes) {
  if (qp != nullptr) refuse(EINVAL, "the id has a queue pair already");
  settle_domain(*this, *attributes, IBV_QP_INIT_ATTR_PD);
  ibv_qp_init_attr_ex full = *attributes;
  ibv_qp* created = nullptr;
  try {
    if (full.send_cq == nullptr) {
      create_completion_queue(send_cq_channel, send_cq, full.cap.max_send_wr);
      full.send_cq = send_cq;
    }
    if (full.recv_cq == nullptr) {
      create_completion_queue(recv_cq_channel, recv_cq, full.cap.max_recv_wr);
      full.recv_cq = recv_cq;
    }
    if (full.srq == nullptr) full.srq = srq;
    if (local) {
      created = ::ibv_create_qp_ex(verbs, &full);
      if (created == nullptr) refuse(errno, "the queue pair cannot be made");
      local->move_queue_pair(*created, IBV_QPS_INIT);
    } else if (twin) {
      twin->call(VERBENA_REAL(rdma_create_qp_ex), &full);
      created = twin->real().qp;
    }
  } catch (...) {
    if (created != nullptr) ::ibv_destroy_qp(created);
    destroy_completion_queues();
    throw;
  }
  *attributes = full;
  qp = created;
  pd = full.pd;
}

void Id::create_shared_queue(ibv_srq_init_attr_ex* attributes) {
  if ((attributes->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0) refuse(EINVAL, "it needs a type");
  settle_domain(*this, *attributes, IBV_SRQ_INIT_ATTR_PD);
  ibv_srq* created = ::ibv_create_srq_ex(verbs, attributes);
  if (created == nullptr) refuse(errno, "the SRQ cannot be made");
  srq = created;
}

void Id::destroy_queue_pair() {
  ibv_qp* doomed = nullptr;
  {
    const Hub::Lock lock(hub);
    doomed = std::exchange(qp, nullptr);
    if (twin) twin->show_queues();
  }
  if (doomed != nullptr) ::ibv_destroy_qp(doomed);
  destroy_completion_queues();
}

void Id::destroy_shared_queue() {
  if (srq != nullptr) ::ibv_destroy_srq(std::exchange(srq, nullptr));
}

}  // namespace verbena::preload
