#include <endian.h>
#include <sodium.h>

#include <algorithm>
#include <format>

#include "verbs/device_list.hpp"
#include "verbs/qp_attributes.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace detail {
namespace {

constexpr std::string_view creating_qp = "creating a queue pair";
constexpr std::uint32_t max_psn = 0xffffff;

void check_options(const Context& context, const QueuePairOptions& options) {
  const ibv_device_attr& device = context.attributes();
  const std::string_view name = context.device().name();
  check_at_most(creating_qp, "send_depth", options.send_depth, device.max_qp_wr, name);
  check_at_most(creating_qp, "receive_depth", options.receive_depth, device.max_qp_wr, name);
  check_at_most(creating_qp, "send_sges", options.send_sges, device.max_sge, name);
  check_at_most(creating_qp, "receive_sges", options.receive_sges, device.max_sge, name);
  check_at_most(creating_qp, "psn", options.psn.value_or(0), max_psn, "the protocol");
  check_at_most(creating_qp, "retries", options.retries, 7, "the protocol");
  check_at_most(creating_qp, "rnr_retries", options.rnr_retries, 7, "the protocol");
}

/// The top bit of a key tells full members from limited ones, and does not name the partition.
std::uint16_t find_pkey(const Context& context, const Port& port, std::uint16_t wanted) {
  constexpr std::uint16_t partition = 0x7fff;
  std::optional<std::uint16_t> found;
  std::vector<std::uint16_t> table;
  for (std::uint16_t index = 0; index < port.native.pkey_tbl_len; ++index) {
    __be16 stored = 0;
    check(calls(context).query_pkey(context.native(), port.number, index, &stored),
          "reading the partition table", context);
    const std::uint16_t key = be16toh(stored);
    if ((key & partition) == 0) continue;
    if (key == wanted) return index;
    if (!found && (key & partition) == (wanted & partition)) found = index;
    table.push_back(key);
  }
  if (found) return *found;
  fail(Errc::no_device, creating_qp,
       std::format("{} is in no partition with P_Key {:#06x}", context.name(), wanted),
       std::format("Leave pkey and VERBENA_PKEY unset, or give one of {:n:#06x}.", table));
}

Remote possible_access(const Context& context, QpType type) {
  if (!is_target(type) || !is_connected(type)) return Remote::none;
  if (!is_reliable(type)) return Remote::write;
  return context.supports(Feature::atomics) ? Remote::all : Remote::read_write;
}

std::optional<Feature> feature_for(QpType type) {
  switch (type) {
    case QpType::uc:
      return Feature::unreliable_connected;
    case QpType::ud:
      return Feature::unreliable_datagram;
    case QpType::xrc_initiator:
    case QpType::xrc_target:
      return Feature::xrc;
    case QpType::dc_initiator:
    case QpType::dc_target:
      return Feature::dynamically_connected;
    case QpType::raw_packet:
      return Feature::raw_packet;
    default:
      return std::nullopt;
  }
}

Endpoint local_endpoint(const Context& context, const QueuePairState& qp) {
  const ibv_device_attr& device = context.attributes();
  const GidEntry gid = qp.type == QpType::raw_packet ? GidEntry{} : context.gid();
  return {.type = qp.type,
          .psn = qp.options.psn.value_or(randombytes_random() & max_psn),
          .lid = qp.port.lid,
          .gid = gid.gid,
          .gid_index = static_cast<std::uint8_t>(gid.index),
          .mtu = std::min(qp.port.mtu, qp.options.mtu.value_or(qp.port.mtu)),
          .read_depth =
              static_cast<std::uint8_t>(std::min({device.max_qp_rd_atom, device.max_qp_init_rd_atom,
                                                  int{qp.options.read_depth.value_or(255)}})),
          .max_message_bytes = qp.port.max_message_bytes,
          .key = qp.options.key,
          .allows_writes = allows(qp.options.access, Remote::write),
          .fabric = fabric_of(context.device()),
          .link_layer = qp.port.link_layer,
          .gid_type = gid.type};
}

/// No call reveals the inline limit; a device just refuses to exceed it.
void create_native(const Context& context, QueuePairState& qp, const QueuePairAttributes& wanted) {
  std::vector<std::uint32_t> inline_sizes = {64, 32, 0};
  if (qp.options.inline_bytes) inline_sizes = {*qp.options.inline_bytes};
  if (!is_initiator(qp.type)) inline_sizes = {0};

  int error = 0;
  for (const std::uint32_t bytes : inline_sizes) {
    QueuePairAttributes attempt = wanted;
    attempt.extended.cap.max_inline_data = bytes;
    qp.native = {attempt.create(context, qp.type, qp.options.key), {calls(context).destroy_qp}};
    error = errno;
    qp.capacity = attempt.extended.cap;
    if (qp.native) return;
  }

  if (const auto feature = feature_for(qp.type)) context.require(*feature);
  if (qp.options.extended) context.require(Feature::extended_post);
  if (error == EINVAL && inline_sizes.back() > 0) {
    fail(errno_code(error), creating_qp,
         std::format("{} refused these sizes, with inline_bytes {}", context.name(),
                     inline_sizes.back()),
         "Leave inline_bytes unset to get what the device can do.");
  }
  if (error == EPERM && qp.type == QpType::raw_packet) {
    fail(errno_code(error), creating_qp, "raw packet queue pairs need the capability CAP_NET_RAW");
  }
  fail_call(error, creating_qp, context.name(),
            std::format("It has {} queue pairs for all processes.", context.attributes().max_qp));
}

/// The `ibv_qp_create_send_ops_flags` of what `ExtendedPost` offers for the type.
std::uint64_t extended_operations(const Context& context, QpType type) {
  std::uint64_t operations = IBV_QP_EX_WITH_SEND;
  if (can_send_immediate(type)) operations |= IBV_QP_EX_WITH_SEND_WITH_IMM;
  if (can_write(type)) operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
  if (can_read(type)) operations |= IBV_QP_EX_WITH_RDMA_READ;
  if (can_read(type) && context.supports(Feature::atomics)) {
    operations |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  }
  if (can_bind_window(type) && context.supports(Feature::type2_windows)) {
    operations |= IBV_QP_EX_WITH_SEND_WITH_INV;
  }
  return operations;
}

/// A type is given only the queues that it has, since drivers refuse the others.
QueuePairAttributes creation_attributes(const QueuePairState& qp) {
  const QueuePairOptions& options = qp.options;
  QueuePairAttributes attributes;
  ibv_qp_init_attr_ex& native = attributes.extended;
  native.qp_type = to_native(qp.type);
  if (qp.type == QpType::xrc_target) {
    native.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    native.xrcd = qp.xrc_domain.native();
    return attributes;
  }
  native.comp_mask = IBV_QP_INIT_ATTR_PD;
  native.pd = qp.pd.native();
  native.send_cq = qp.send_cq.native();
  if (qp.type != QpType::xrc_initiator) native.recv_cq = qp.receive_cq.native();
  native.srq = qp.srq.native();
  if (is_initiator(qp.type)) {
    native.cap.max_send_wr = options.send_depth;
    native.cap.max_send_sge = options.send_sges;
    native.sq_sig_all = options.signal_all ? 1 : 0;
  }
  if (is_target(qp.type) && !qp.srq) {
    native.cap.max_recv_wr = options.receive_depth;
    native.cap.max_recv_sge = options.receive_sges;
  }
  if (options.extended) attributes.allow_extended_post(extended_operations(qp.context, qp.type));
  return attributes;
}

/// Completes a state that has its type and its parents, as far as it goes without a peer.
QueuePairBase create_qp(std::shared_ptr<QueuePairState> state, const QueuePairOptions& options) {
  QueuePairState& qp = *state;
  const Context& context = qp.context;
  check_options(context, options);
  qp.options = options;
  qp.options.route = resolve_route(context.route(), options.route);
  qp.options.access = options.access & possible_access(context, qp.type);
  qp.options.extended =
      qp.type == QpType::dc_initiator || (options.extended && is_initiator(qp.type));
  qp.port = context.port();
  qp.local = local_endpoint(context, qp);
  const auto pkey = qp.options.route.pkey;
  const std::uint16_t pkey_index = pkey ? find_pkey(context, qp.port, *pkey) : 0;

  create_native(context, qp, creation_attributes(qp));
  if (qp.options.extended) {
    qp.extended = calls(context).qp_to_qp_ex(qp.native.get());
    if (qp.extended == nullptr) context.require(Feature::extended_post);
  }

  auto handle = make_handle<QueuePairBase>(std::move(state));
  const Transition init = transition_to_init(qp, pkey_index);
  handle.modify(init.attributes, init.mask);
  if (!has_fixed_peer(qp.type) && qp.type != QpType::xrc_target) {
    qp.path = {qp.local.mtu, qp.local.read_depth,
               qp.type == QpType::ud ? to_bytes(qp.port.mtu) : qp.port.max_message_bytes};
    for (const Transition& step : transitions_to_ready(qp)) {
      handle.modify(step.attributes, step.mask);
    }
  }
  qp.local.qp_number = handle.number();  // A DC target has none until it is ready.
  return handle;
}

}  // namespace
}  // namespace detail

detail::QueuePairBase ProtectionDomain::create_any_qp(QpType type, const CompletionQueue& send_cq,
                                                      const CompletionQueue& receive_cq,
                                                      const QueuePairOptions& options) const {
  using namespace detail;
  check_same_context(send_cq, context(), creating_qp, "the send completion queue");
  check_same_context(receive_cq, context(), creating_qp, "the receive completion queue");
  auto qp = std::make_shared<QueuePairState>();
  qp->type = type;
  qp->context = context().share();
  qp->pd = share();
  qp->send_cq = send_cq.share();
  qp->receive_cq = receive_cq.share();
  if (options.srq != nullptr) {
    check_same_context(*options.srq, context(), creating_qp, "the shared receive queue");
    if (!is_target(type) || options.srq->state()->xrc_domain) {
      fail(Errc::invalid_argument, creating_qp,
           std::format("type {} cannot use this shared receive queue", to_string(type)));
    }
    qp->srq = options.srq->share();
  } else if (type == QpType::dc_target) {
    context().require(Feature::dynamically_connected);
    fail(Errc::invalid_argument, creating_qp, "a DC target needs a shared receive queue");
  }
  return detail::create_qp(std::move(qp), options);
}

PreparedQueuePair<QpType::xrc_target> XrcDomain::create_target(
    const QueuePairOptions& options) const {
  auto qp = std::make_shared<detail::QueuePairState>();
  qp->type = QpType::xrc_target;
  qp->context = state()->context.share();
  qp->xrc_domain = share();
  return PreparedQueuePair<QpType::xrc_target>(detail::create_qp(std::move(qp), options));
}

}  // namespace verbena
