#include <format>

#include <verbena/verbs/feature.hpp>

#include "abi/wide_atomic.hpp"
#include "verbs/mlx5.hpp"
#include "verbs/qp_attributes.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace {

/// For what has no capability bit: whether a small queue pair of the kind can be made.
bool can_create_qp(const Context& context, QpType type, bool extended) {
  const abi::ControlTable& calls = detail::calls(context);
  const ProtectionDomain pd = context.allocate_pd();
  const CompletionQueue cq = context.create_cq(2);
  detail::QueuePairAttributes attributes;
  attributes.extended = {.send_cq = cq.native(),
                         .recv_cq = cq.native(),
                         .cap = {.max_send_wr = 1,
                                 .max_recv_wr = is_target(type) ? 1U : 0U,
                                 .max_send_sge = 1,
                                 .max_recv_sge = is_target(type) ? 1U : 0U},
                         .qp_type = to_native(type),
                         .comp_mask = IBV_QP_INIT_ATTR_PD,
                         .pd = pd.native()};
  if (extended) attributes.allow_extended_post(IBV_QP_EX_WITH_SEND);
  const detail::Owned<ibv_qp> qp(attributes.create(context, type, 0), {calls.destroy_qp});
  return qp && (!extended || calls.qp_to_qp_ex(qp.get()) != nullptr);
}

bool can_poll_extended(const Context& context) {
  ibv_cq_init_attr_ex attributes{.cqe = 1};
  ibv_cq_ex* cq = ibv_create_cq_ex(context.native(), &attributes);
  if (cq != nullptr) detail::calls(context).destroy_cq(ibv_cq_ex_to_cq(cq));
  return cq != nullptr;
}

/// A driver that has dma-buf regions gets as far as refusing the descriptor.
bool can_register_dmabuf(const Context& context) {
  const ProtectionDomain pd = context.allocate_pd();
  errno = 0;
  detail::calls(context).reg_dmabuf_mr(pd.native(), 0, 4096, 0, -1, IBV_ACCESS_LOCAL_WRITE);
  return errno == EBADF;
}

}  // namespace

bool Context::supports(Feature feature) const {
  const ibv_device_attr_ex& device = extended_attributes();
  const auto has = [&](unsigned flags) { return (attributes().device_cap_flags & flags) != 0; };
  switch (feature) {
    case Feature::atomics:
      return attributes().atomic_cap != IBV_ATOMIC_NONE;
    case Feature::unreliable_connected:
      return can_create_qp(*this, QpType::uc, false);
    case Feature::unreliable_datagram:
      return can_create_qp(*this, QpType::ud, false);
    case Feature::shared_receive_queue:
      return attributes().max_srq > 0;
    case Feature::xrc:
      return has(IBV_DEVICE_XRC);
    case Feature::dynamically_connected:
      return detail::mlx5::drives(*this) && can_create_qp(*this, QpType::dc_initiator, true);
    case Feature::raw_packet:
      return port().link_layer == LinkLayer::ethernet && has(IBV_DEVICE_MANAGED_FLOW_STEERING);
    case Feature::type1_windows:
      return has(IBV_DEVICE_MEM_WINDOW);
    case Feature::type2_windows:
      return has(IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
    case Feature::device_memory:
      return device.max_dm_size > 0;
    case Feature::dmabuf:
      return can_register_dmabuf(*this);
    case Feature::on_demand_paging:
      return (device.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0;
    case Feature::wide_atomics:
      return this->device().is_embedded() &&
             (device.device_cap_flags_ex & abi::wide_atomic_capability) != 0;
    case Feature::timestamps:
      return device.completion_timestamp_mask != 0 && device.hca_core_clock != 0;
    case Feature::extended_post:
      return can_create_qp(*this, QpType::rc, true);
    case Feature::extended_poll:
      return can_poll_extended(*this);
  }
  return false;
}

void Context::require(Feature feature) const {
  if (supports(feature)) return;
  detail::fail(Errc::unsupported, std::format("using {}", to_string(feature)),
               std::format("{} does not support {}", name(), to_string(feature)),
               "Context::supports tells beforehand what a device has.");
}

std::string_view to_string(Feature feature) noexcept {
  switch (feature) {
    case Feature::atomics:
      return "atomics";
    case Feature::unreliable_connected:
      return "UC queue pairs";
    case Feature::unreliable_datagram:
      return "UD queue pairs";
    case Feature::shared_receive_queue:
      return "shared receive queues";
    case Feature::xrc:
      return "XRC";
    case Feature::dynamically_connected:
      return "DC queue pairs";
    case Feature::raw_packet:
      return "raw packet queue pairs";
    case Feature::type1_windows:
      return "type 1 memory windows";
    case Feature::type2_windows:
      return "type 2 memory windows";
    case Feature::device_memory:
      return "device memory";
    case Feature::dmabuf:
      return "dma-buf regions";
    case Feature::on_demand_paging:
      return "on-demand paging";
    case Feature::wide_atomics:
      return "wide atomics";
    case Feature::timestamps:
      return "completion timestamps";
    case Feature::extended_post:
      return "extended post calls";
    case Feature::extended_poll:
      return "extended poll calls";
  }
  return "an unknown feature";
}

}  // namespace verbena
