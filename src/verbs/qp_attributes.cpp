#include "verbs/qp_attributes.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <format>

#include "verbs/mlx5.hpp"

namespace verbena::detail {

/// The smallest code whose time, 4.096 us times two to its power, is long enough. 0 is for ever.
std::uint8_t encode_ack_timeout(std::chrono::nanoseconds timeout) {
  if (timeout <= timeout.zero()) return 0;
  std::uint8_t code = 1;
  while (code < 31 && (std::int64_t{4096} << code) < timeout.count()) ++code;
  return code;
}

/// Codes 1, 2, 3, 4, 5, 6... stand for 10, 20, 30, 40, 60, 80... us, doubling every second step.
/// Code 0 follows 31, with 655.36 ms.
std::uint8_t encode_rnr_delay(std::chrono::microseconds delay) {
  for (std::uint8_t code = 1; code < 32; ++code) {
    const std::int64_t microseconds = code == 1 ? 10 : (code % 2 == 0 ? 10 : 15) << (code / 2);
    if (microseconds >= delay.count()) return code;
  }
  return 0;
}

namespace {

struct Masks {
  int init;
  int ready_to_receive;
  int ready_to_send;
};

/// What each step requires besides the state: from ibv_modify_qp(3), for XRC from the kernel's
/// table of transitions, and for DC from the mlx5 driver.
Masks required_attributes(QpType type) {
  constexpr int port = IBV_QP_PORT | IBV_QP_PKEY_INDEX;
  constexpr int access = port | IBV_QP_ACCESS_FLAGS;
  constexpr int path = IBV_QP_AV | IBV_QP_PATH_MTU;
  constexpr int peer = path | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  constexpr int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int requester = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_MAX_QP_RD_ATOMIC;
  switch (type) {
    case QpType::rc:
      return {access, peer | responder, requester};
    case QpType::uc:
      return {access, peer, IBV_QP_SQ_PSN};
    case QpType::ud:
      return {port | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    case QpType::xrc_initiator:
      return {access, peer, requester};
    case QpType::xrc_target:
      return {access, peer | responder, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT};
    case QpType::dc_initiator:
      return {port, path, requester};
    case QpType::dc_target:
      return {access, path | IBV_QP_MIN_RNR_TIMER, 0};
    default:
      return {IBV_QP_PORT, 0, 0};
  }
}

bool in_one_subnet(const Gid& a, const Gid& b) {
  return std::equal(a.bytes.begin(), a.bytes.begin() + 8, b.bytes.begin());
}

}  // namespace

void QueuePairAttributes::allow_extended_post(std::uint64_t operations) noexcept {
  extended.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  extended.send_ops_flags = operations;
}

ibv_qp* QueuePairAttributes::create(const Context& context, QpType type, std::uint32_t dc_key) {
  if (type == QpType::dc_initiator || type == QpType::dc_target) {
    return mlx5::create_dc_qp(context, extended, type, dc_key);
  }
  if (extended.comp_mask != IBV_QP_INIT_ATTR_PD) {
    return ibv_create_qp_ex(context.native(), &extended);
  }
  ibv_qp_init_attr plain{extended.qp_context, extended.send_cq, extended.recv_cq,   extended.srq,
                         extended.cap,        extended.qp_type, extended.sq_sig_all};
  ibv_qp* qp = calls(context).create_qp(extended.pd, &plain);
  extended.cap = plain.cap;
  return qp;
}

Transition transition_to_init(const QueuePairState& qp, std::uint16_t pkey_index) {
  return {{.qp_state = IBV_QPS_INIT,
           .qkey = qp.options.key,
           .qp_access_flags = static_cast<unsigned>(qp.options.access),
           .pkey_index = pkey_index,
           .port_num = qp.port.number},
          IBV_QP_STATE | required_attributes(qp.type).init};
}

std::vector<Transition> transitions_to_ready(const QueuePairState& qp) {
  const GidEntry source{qp.local.gid, qp.local.gid_index};
  ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR,
                         .path_mtu = static_cast<ibv_mtu>(qp.path.mtu),
                         .rq_psn = qp.remote.psn,
                         .sq_psn = qp.local.psn,
                         .dest_qp_num = qp.remote.qp_number,
                         .ah_attr = address_vector(qp.port, source, qp.remote, qp.options.route),
                         .max_rd_atomic = qp.path.read_depth,
                         .max_dest_rd_atomic = qp.path.read_depth,
                         .min_rnr_timer = encode_rnr_delay(qp.options.rnr_delay),
                         .timeout = encode_ack_timeout(qp.options.ack_timeout),
                         .retry_cnt = qp.options.retries,
                         .rnr_retry = qp.options.rnr_retries};
  const Masks masks = required_attributes(qp.type);
  std::vector<Transition> steps = {{attributes, IBV_QP_STATE | masks.ready_to_receive}};
  if (qp.type != QpType::dc_target) {
    attributes.qp_state = IBV_QPS_RTS;
    steps.push_back({attributes, IBV_QP_STATE | masks.ready_to_send});
  }
  return steps;
}

Route resolve_route(const Route& defaults, const Route& route) {
  Route resolved = route;
  const auto inherit = [&](auto... members) {
    ((resolved.*members = route.*members ? route.*members : defaults.*members), ...);
  };
  inherit(&Route::traffic_class, &Route::service_level, &Route::pkey, &Route::hop_limit,
          &Route::flow_label, &Route::source_path_bits, &Route::static_rate, &Route::global);
  check_at_most("choosing a route", "service_level", resolved.service_level.value_or(0), 15,
                "the protocol");
  check_at_most("choosing a route", "flow_label", resolved.flow_label.value_or(0), 0xfffff,
                "the protocol");
  return resolved;
}

ibv_ah_attr address_vector(const Port& port, const GidEntry& source, const Endpoint& to,
                           const Route& route) {
  ibv_ah_attr address{
      .dlid = to.lid,
      .sl = route.service_level.value_or(0),
      .src_path_bits = route.source_path_bits.value_or(0),
      .static_rate = static_cast<std::uint8_t>(route.static_rate.value_or(IBV_RATE_MAX)),
      .port_num = port.number};
  const bool required =
      port.link_layer == LinkLayer::ethernet || (port.native.flags & IBV_QPF_GRH_REQUIRED) != 0;
  const bool useful = !to.gid.is_zero() && (to.lid == 0 || !in_one_subnet(source.gid, to.gid) ||
                                            route.traffic_class || route.flow_label);
  if (required || route.global.value_or(useful)) {
    address.is_global = 1;
    address.grh = {.dgid = to.gid.native(),
                   .flow_label = route.flow_label.value_or(0),
                   .sgid_index = static_cast<std::uint8_t>(source.index),
                   .hop_limit = route.hop_limit.value_or(64),
                   .traffic_class = route.traffic_class.value_or(0)};
  }
  return address;
}

void check_at_most(std::string_view operation, std::string_view option, std::int64_t value,
                   std::int64_t limit, std::string_view whose_limit) {
  if (value <= limit) return;
  fail(Errc::invalid_argument, operation,
       std::format("{} is {}, and {} allows at most {}", option, value, whose_limit, limit));
}

}  // namespace verbena::detail
