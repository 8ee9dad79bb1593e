#include <endian.h>

#include <functional>

#include "abi/async_event.hpp"
#include "shm/device.hpp"
#include "shm/entry/calls.hpp"
#include "shm/objects/address.hpp"
#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

/// For the calls that report failure as -1 and `errno`.
int as_minus_one(int error) noexcept { return error == 0 ? 0 : -1; }

/// Brackets a change to a region in which receives may be posted.
class ReceivesInDoubt {
 public:
  explicit ReceivesInDoubt(const ibv_mr& region)
      : context_(Context::of(region.context).self), alone_(context_->region_changes) {
    context_->for_each_queue_pair([&](QueuePair& each) { each.doubt_receives(region.lkey); });
  }
  ~ReceivesInDoubt() { context_->for_each_queue_pair(std::mem_fn(&QueuePair::recheck_receives)); }
  ReceivesInDoubt(const ReceivesInDoubt&) = delete;
  ReceivesInDoubt& operator=(const ReceivesInDoubt&) = delete;

 private:
  std::shared_ptr<Context> context_;
  std::lock_guard<std::mutex> alone_;  ///< Another change would lift this one's doubt too soon.
};

constexpr void offer_device_calls(abi::ControlTable& table) noexcept {
  table.get_device_guid = [](ibv_device* device) -> __be64 {
    return static_cast<Device*>(device)->guid;
  };
  table.open_device = open_device;
  table.close_device = close_device;
  table.query_device = [](ibv_context* context, ibv_device_attr* attributes) {
    *attributes = Context::of(context).device.attributes().orig_attr;
    return 0;
  };
  table.query_gid_ex = [](ibv_context* context, std::uint32_t port, std::uint32_t index,
                          ibv_gid_entry* entry, std::uint32_t flags, std::size_t room) {
    const Device& device = Context::of(context).device;
    if (port != only_port || index >= device.gid_table_size() || flags != 0 ||
        room < sizeof *entry) {
      return EINVAL;
    }
    if (device.gid(index) == nullptr) return ENODATA;
    *entry = *device.gid(index);
    return 0;
  };
  table.query_pkey = [](ibv_context* context, std::uint8_t port, int index, __be16* pkey) {
    const auto& pkeys = Context::of(context).settings.pkeys;
    const auto position = static_cast<std::size_t>(index);
    if (port != only_port || position >= pkeys.size()) return as_minus_one(errno = EINVAL);
    *pkey = htobe16(pkeys[position]);
    return 0;
  };
  table.get_async_event = [](ibv_context* native, ibv_async_event* event) {
    Context& context = Context::of(native);
    if (context.node->inherited()) return as_minus_one(errno = EPERM);
    return context.events.take(*event) ? 0 : -1;
  };
  table.ack_async_event = [](ibv_async_event* event) {
    if (ibv_context* context = abi::context_of(*event)) {
      Context::of(context).acknowledgements.give(abi::subject_of(*event), 1);
    }
  };
}

constexpr void offer_memory_calls(abi::ControlTable& table) noexcept {
  table.alloc_pd = [](ibv_context* context) -> ibv_pd* {
    return create_from<Domain>(context, "ibv_alloc_pd");
  };
  table.dealloc_pd = [](ibv_pd* pd) { return destroy(&Domain::of(pd), "ibv_dealloc_pd"); };
  table.reg_mr_iova2 = [](ibv_pd* pd, void* memory, std::size_t bytes, std::uint64_t start,
                          unsigned access) -> ibv_mr* {
    return create<Region>(pd->context, "ibv_reg_mr", Domain::of(pd), memory, bytes, start, access);
  };
  table.reg_dmabuf_mr = [](ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int,
                           int) -> ibv_mr* {
    errno = EOPNOTSUPP;
    return nullptr;
  };
  table.rereg_mr = [](ibv_mr* mr, int flags, ibv_pd* pd, void* memory, std::size_t bytes,
                      int access) -> int {
    const int error = control_call(mr->context, "ibv_rereg_mr", [&] {
      const ReceivesInDoubt doubt(*mr);
      static_cast<Region*>(mr)->change(flags, static_cast<Domain*>(pd), memory, bytes,
                                       static_cast<unsigned>(access));
    });
    return error == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;  // The old region is still valid.
  };
  table.dereg_mr = [](ibv_mr* mr) {
    if (Context::of(mr->context).node->inherited()) return 0;
    const ReceivesInDoubt doubt(*mr);
    return destroy(static_cast<Region*>(mr), "ibv_dereg_mr");
  };
  table.allocate = [](std::size_t bytes) {
    void* memory = nullptr;
    attempt([&] { memory = Node::allocate(bytes); }, [](const char*) {});
    return memory;
  };
  table.deallocate = [](void* memory, std::size_t) { Node::deallocate(memory); };
  table.served_by_polls = [](ibv_cq* queue) { return CompletionQueue::of(queue)->served(); };
  table.has_long_inline = [](ibv_context* context) {
    return Context::of(context).settings.optional_features;
  };
  table.common_line = [](ibv_qp* qp) { return QueuePair::of(qp).common_line(); };
}

constexpr void offer_completion_calls(abi::ControlTable& table) noexcept {
  table.create_comp_channel = [](ibv_context* context) -> ibv_comp_channel* {
    return create_from<CompletionChannel>(context, "ibv_create_comp_channel");
  };
  table.destroy_comp_channel = [](ibv_comp_channel* channel) {
    return destroy(static_cast<CompletionChannel*>(channel), "ibv_destroy_comp_channel");
  };
  table.create_cq = [](ibv_context* context, int entries, void* tag, ibv_comp_channel* channel,
                       int vector) {
    const ibv_cq_init_attr_ex attributes{.cqe = static_cast<std::uint32_t>(entries),
                                         .cq_context = tag,
                                         .channel = channel,
                                         .comp_vector = static_cast<std::uint32_t>(vector)};
    return ibv_cq_ex_to_cq(create_from<CompletionQueue>(context, "ibv_create_cq", attributes));
  };
  table.resize_cq = [](ibv_cq* cq, int entries) {
    return control_call(cq->context, "ibv_resize_cq",
                        [&] { CompletionQueue::of(cq)->resize(entries); });
  };
  table.destroy_cq = [](ibv_cq* cq) { return destroy(CompletionQueue::of(cq), "ibv_destroy_cq"); };
  table.get_cq_event = [](ibv_comp_channel* native, ibv_cq** cq, void** tag) {
    auto& channel = *static_cast<CompletionChannel*>(native);
    if (channel.node().inherited()) return as_minus_one(errno = EPERM);
    CompletionQueue* fired = channel.take_event();
    if (fired == nullptr) return -1;
    *cq = fired->native();
    *tag = fired->cq_context;
    return 0;
  };
  table.ack_cq_events = [](ibv_cq* cq, unsigned count) {
    Context::of(cq->context).acknowledgements.give(cq, count);
  };
}

constexpr void offer_queue_calls(abi::ControlTable& table) noexcept {
  table.create_srq = [](ibv_pd* pd, ibv_srq_init_attr* plain) -> ibv_srq* {
    ibv_srq_init_attr_ex attributes{.srq_context = plain->srq_context,
                                    .attr = plain->attr,
                                    .comp_mask = IBV_SRQ_INIT_ATTR_PD,
                                    .pd = pd};
    auto* srq = create<SharedReceiveQueue>(pd->context, "ibv_create_srq", pd->context, attributes);
    plain->attr = attributes.attr;
    return srq;
  };
  table.modify_srq = [](ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
    return control_call(srq->context, "ibv_modify_srq",
                        [&] { static_cast<SharedReceiveQueue*>(srq)->modify(*attributes, mask); });
  };
  table.query_srq = [](ibv_srq* srq, ibv_srq_attr* attributes) {
    return control_call(srq->context, "ibv_query_srq",
                        [&] { *attributes = static_cast<SharedReceiveQueue*>(srq)->query(); });
  };
  table.destroy_srq = [](ibv_srq* srq) {
    return destroy(static_cast<SharedReceiveQueue*>(srq), "ibv_destroy_srq");
  };

  table.create_qp = [](ibv_pd* pd, ibv_qp_init_attr* plain) {
    ibv_qp_init_attr_ex attributes{plain->qp_context, plain->send_cq,      plain->recv_cq,
                                   plain->srq,        plain->cap,          plain->qp_type,
                                   plain->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
    QueuePair* created = create<QueuePair>(pd->context, "ibv_create_qp", pd->context, attributes);
    plain->cap = attributes.cap;
    return created != nullptr ? &created->qp_base : nullptr;
  };
  table.qp_to_qp_ex = [](ibv_qp* qp) -> ibv_qp_ex* {
    return QueuePair::of(qp).extended_post ? &QueuePair::of(qp) : nullptr;
  };
  table.modify_qp = [](ibv_qp* qp, ibv_qp_attr* changes, int mask) {
    return control_call(qp->context, "ibv_modify_qp",
                        [&] { QueuePair::of(qp).modify(*changes, mask); });
  };
  table.query_qp = [](ibv_qp* qp, ibv_qp_attr* attributes, int, ibv_qp_init_attr* initial) {
    return control_call(qp->context, "ibv_query_qp",
                        [&] { QueuePair::of(qp).query(*attributes, *initial); });
  };
  table.destroy_qp = [](ibv_qp* qp) { return destroy(&QueuePair::of(qp), "ibv_destroy_qp"); };

  table.create_ah = [](ibv_pd* pd, ibv_ah_attr* path) -> ibv_ah* {
    return create<AddressHandle>(pd->context, "ibv_create_ah", Domain::of(pd), *path);
  };
  table.init_ah_from_wc = [](ibv_context* context, std::uint8_t port, ibv_wc* completion,
                             ibv_grh* grh, ibv_ah_attr* path) {
    return as_minus_one(control_call(context, "ibv_init_ah_from_wc", [&] {
      *path = reply_path(Context::of(context).device, port, *completion, grh);
    }));
  };
  table.destroy_ah = [](ibv_ah* ah) {
    return destroy(static_cast<AddressHandle*>(ah), "ibv_destroy_ah");
  };
}

}  // namespace

const abi::ControlTable& control_table() noexcept {
  static constexpr abi::ControlTable table = [] {
    abi::ControlTable calls{};
    offer_device_calls(calls);
    offer_memory_calls(calls);
    offer_completion_calls(calls);
    offer_queue_calls(calls);
    return calls;
  }();
  return table;
}

}  // namespace verbena::shm
