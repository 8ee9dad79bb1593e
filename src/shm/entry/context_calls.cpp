#include <algorithm>
#include <chrono>
#include <cstring>

#include "shm/entry/calls.hpp"
#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

/// The caller's struct may be from an older or a newer header.
template <class Struct>
void copy_out(const Struct& value, void* to, std::size_t room) noexcept {
  std::memset(to, 0, room);
  std::memcpy(to, &value, std::min(room, sizeof value));
}

void offer_data_path(ibv_context_ops& calls) noexcept {
  calls.post_send = QueuePair::post_send;
  calls.post_recv = QueuePair::post_receive;
  calls.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** refused) {
    return static_cast<SharedReceiveQueue*>(srq)->post(request, refused);
  };
  calls.poll_cq = CompletionQueue::poll;
  calls.req_notify_cq = [](ibv_cq* cq, int solicited_only) {
    CompletionQueue::of(cq)->arm(solicited_only != 0);
    return 0;
  };
}

void offer_windows(ibv_context_ops& calls) noexcept {
  calls.alloc_mw = [](ibv_pd* pd, ibv_mw_type type) -> ibv_mw* {
    return create<Window>(pd->context, "ibv_alloc_mw", Domain::of(pd), type);
  };
  calls.bind_mw = [](ibv_qp* qp, ibv_mw* window, ibv_mw_bind* request) {
    return QueuePair::of(qp).bind(*window, *request);
  };
  calls.dealloc_mw = [](ibv_mw* window) {
    return destroy(static_cast<Window*>(window), "ibv_dealloc_mw");
  };
}

void offer_device_memory(verbs_context& calls) noexcept {
  calls.alloc_dm = [](ibv_context* context, ibv_alloc_dm_attr* attributes) -> ibv_dm* {
    return create_from<DeviceMemory>(context, "ibv_alloc_dm", *attributes);
  };
  calls.free_dm = [](ibv_dm* dm) { return destroy(static_cast<DeviceMemory*>(dm), "ibv_free_dm"); };
  calls.reg_dm_mr = [](ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t bytes,
                       unsigned access) -> ibv_mr* {
    auto& memory = *static_cast<DeviceMemory*>(dm);
    Region* region = nullptr;
    control_call(pd->context, "ibv_reg_dm_mr", [&] {
      if ((access & IBV_ACCESS_ZERO_BASED) == 0) refuse(EINVAL, "it needs IBV_ACCESS_ZERO_BASED");
      if (memory.at(offset, bytes) == nullptr) refuse(EINVAL, "the range is outside the memory");
      region = std::make_unique<Region>(Domain::of(pd), memory, offset, bytes, access).release();
    });
    return region;
  };
}

void offer_parent_domains(verbs_context& calls) noexcept {
  calls.alloc_td = [](ibv_context* context, ibv_td_init_attr* attributes) -> ibv_td* {
    return create_from<ThreadDomain>(context, "ibv_alloc_td", *attributes);
  };
  calls.dealloc_td = [](ibv_td* td) {
    return destroy(static_cast<ThreadDomain*>(td), "ibv_dealloc_td");
  };
  calls.alloc_parent_domain = [](ibv_context* context,
                                 ibv_parent_domain_init_attr* attributes) -> ibv_pd* {
    return create_from<Domain>(context, "ibv_alloc_parent_domain", *attributes);
  };
}

void offer_xrc(verbs_context& calls) noexcept {
  calls.open_xrcd = [](ibv_context* context, ibv_xrcd_init_attr* attributes) -> ibv_xrcd* {
    return create_from<XrcDomainHandle>(context, "ibv_open_xrcd", *attributes);
  };
  calls.close_xrcd = [](ibv_xrcd* xrcd) {
    return destroy(static_cast<XrcDomainHandle*>(xrcd), "ibv_close_xrcd");
  };
  calls.create_srq_ex = [](ibv_context* context, ibv_srq_init_attr_ex* attributes) -> ibv_srq* {
    return create_from<SharedReceiveQueue>(context, "ibv_create_srq_ex", *attributes);
  };
  calls.get_srq_num = [](ibv_srq* srq, std::uint32_t* number) {
    *number = static_cast<SharedReceiveQueue*>(srq)->number();
    return *number != 0 ? 0 : EINVAL;
  };
}

void offer_extended_queues(verbs_context& calls) noexcept {
  calls.create_cq_ex = [](ibv_context* context, ibv_cq_init_attr_ex* attributes) -> ibv_cq_ex* {
    return create_from<CompletionQueue>(context, "ibv_create_cq_ex", *attributes);
  };
  calls.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* attributes) {
    QueuePair* created = create_from<QueuePair>(context, "ibv_create_qp_ex", *attributes);
    return created != nullptr ? &created->qp_base : nullptr;
  };
  calls.query_rt_values = [](ibv_context*, ibv_values_ex* values) {
    using namespace std::chrono_literals;
    // As on other devices, the raw clock is a count of ticks in `tv_nsec`.
    values->comp_mask &= IBV_VALUES_MASK_RAW_CLOCK;
    values->raw_clock = {0, Clock::now().time_since_epoch() / 1ns};
    return 0;
  };
}

}  // namespace

void offer_context_calls(Context& context) noexcept {
  offer_data_path(context.context.ops);
  context.query_port = [](ibv_context* native, std::uint8_t port, ibv_port_attr* attributes,
                          std::size_t room) {
    if (port != only_port) return errno = EINVAL;
    copy_out(Context::of(native).device.port_attributes(), attributes, room);
    return 0;
  };
  context.query_device_ex = [](ibv_context* native, const ibv_query_device_ex_input*,
                               ibv_device_attr_ex* attributes, std::size_t room) {
    copy_out(Context::of(native).device.attributes(), attributes, room);
    return 0;
  };
  if (!context.settings.optional_features) return;
  offer_windows(context.context.ops);
  offer_device_memory(context);
  offer_parent_domains(context);
  offer_xrc(context);
  offer_extended_queues(context);
}

void disable_data_path(Context& context) noexcept {
  constexpr auto refuse_post = [](auto*, auto* request, auto** refused) {
    *refused = request;
    return EPERM;
  };
  ibv_context_ops& calls = context.context.ops;
  calls.post_send = refuse_post;
  calls.post_recv = refuse_post;
  calls.post_srq_recv = refuse_post;
  calls.poll_cq = [](ibv_cq*, int, ibv_wc*) { return -EPERM; };
  calls.req_notify_cq = [](ibv_cq*, int) { return EPERM; };
  calls.bind_mw = [](ibv_qp*, ibv_mw*, ibv_mw_bind*) { return EPERM; };
}

}  // namespace verbena::shm
