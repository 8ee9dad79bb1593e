#include "shm/queues/transitions.hpp"

#include <array>
#include <bit>
#include <optional>

#include "shm/objects/address.hpp"

namespace verbena::shm {
namespace {

constexpr int responder_attributes = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int requester_attributes = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

struct Transition {
  int required = 0;
  int optional = 0;
};

/// The state diagram of the specification, with ibv_modify_qp(3)'s required attributes.
/// Alternate paths are left out, since the device has one port.
std::optional<Transition> transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  const bool datagram = type == IBV_QPT_UD;
  const bool reliable = !datagram && type != IBV_QPT_UC;
  const bool requests = reliable && type != IBV_QPT_XRC_RECV;
  const bool responds = reliable && type != IBV_QPT_XRC_SEND;
  const auto only_if = [](bool condition, int attributes) { return condition ? attributes : 0; };
  const int access = datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int placement = IBV_QP_PKEY_INDEX | IBV_QP_PORT | access;
  const int path =
      only_if(!datagram, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);
  const int while_sending = IBV_QP_CUR_STATE | access | only_if(!datagram, IBV_QP_PATH_MIG_STATE) |
                            only_if(responds, IBV_QP_MIN_RNR_TIMER);

  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Transition{};
  if (to == IBV_QPS_INIT && from == IBV_QPS_RESET) return Transition{placement};
  if (to == IBV_QPS_INIT && from == IBV_QPS_INIT) return Transition{0, placement};
  if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
    return Transition{path | only_if(responds, responder_attributes), IBV_QP_PKEY_INDEX | access};
  }
  if (to == IBV_QPS_RTS && from == IBV_QPS_RTR) {
    return Transition{
        IBV_QP_SQ_PSN | only_if(reliable, IBV_QP_TIMEOUT) | only_if(requests, requester_attributes),
        while_sending};
  }
  if (to == IBV_QPS_RTS && from >= IBV_QPS_RTS && from <= IBV_QPS_SQE) {
    return Transition{0, while_sending};
  }
  if (to == IBV_QPS_SQD && from == IBV_QPS_RTS) return Transition{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
  if (to == IBV_QPS_SQD && from == IBV_QPS_SQD) {
    return Transition{
        0, IBV_QP_PKEY_INDEX | access |
               only_if(reliable, IBV_QP_TIMEOUT | requester_attributes | responder_attributes)};
  }
  return std::nullopt;
}

const char* state_name(ibv_qp_state state) noexcept {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return static_cast<std::size_t>(state) < names.size() ? names[state] : "an unknown state";
}

/// The name of the lowest attribute in a mask.
const char* attribute_name(int mask) noexcept {
  constexpr std::array names{"STATE",
                             "CUR_STATE",
                             "EN_SQD_ASYNC_NOTIFY",
                             "ACCESS_FLAGS",
                             "PKEY_INDEX",
                             "PORT",
                             "QKEY",
                             "AV",
                             "PATH_MTU",
                             "TIMEOUT",
                             "RETRY_CNT",
                             "RNR_RETRY",
                             "RQ_PSN",
                             "MAX_QP_RD_ATOMIC",
                             "ALT_PATH",
                             "MIN_RNR_TIMER",
                             "SQ_PSN",
                             "MAX_DEST_RD_ATOMIC",
                             "PATH_MIG_STATE",
                             "CAP",
                             "DEST_QPN"};
  const auto bit = static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(mask)));
  return bit < names.size() ? names[bit] : "RATE_LIMIT";
}

}  // namespace

ibv_qp_attr after_transition(const Device& device, ibv_qp_type type, const ibv_qp_attr& current,
                             const ibv_qp_attr& changes, int mask) {
  // Linux ignores the attributes of the half that an XRC queue pair lacks, and programs pass them.
  if (type == IBV_QPT_XRC_SEND) mask &= ~responder_attributes;
  if (type == IBV_QPT_XRC_RECV) mask &= ~requester_attributes;
  const ibv_qp_state from = current.qp_state;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? changes.qp_state : from;
  const auto rule = transition(type, from, to);
  if (!rule) refuse(EINVAL, "no transition leads from {} to {}", state_name(from), state_name(to));
  if (const int missing = rule->required & ~mask; missing != 0) {
    refuse(EINVAL, "{} to {} needs IBV_QP_{}", state_name(from), state_name(to),
           attribute_name(missing));
  }
  if (const int extra = mask & ~(rule->required | rule->optional | IBV_QP_STATE); extra != 0) {
    refuse(EINVAL, "{} to {} does not take IBV_QP_{}", state_name(from), state_name(to),
           attribute_name(extra));
  }

  ibv_qp_attr next = current;
  next.qp_state = to;
  const auto take = [&](ibv_qp_attr_mask bit, auto field, std::uint64_t least, std::uint64_t most) {
    if ((mask & bit) == 0) return;
    const auto value = static_cast<std::uint64_t>(next.*field = changes.*field);
    if (value < least || value > most) {
      refuse(EINVAL, "IBV_QP_{} is {}; it must be from {} to {}", attribute_name(bit), value, least,
             most);
    }
  };
  const Settings& settings = device.settings;
  constexpr std::uint32_t any = ~0U;
  constexpr std::uint32_t low_24_bits = 0xffffff;
  take(IBV_QP_EN_SQD_ASYNC_NOTIFY, &ibv_qp_attr::en_sqd_async_notify, 0, any);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags, 0, any);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index, 0, settings.pkeys.size() - 1);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num, only_port, only_port);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey, 0, any);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu, IBV_MTU_256, settings.mtu);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 0, 31);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 0, 7);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 0, 7);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 0, 31);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic, 0, settings.max_read_depth);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic, 0, settings.max_read_depth);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, 0, low_24_bits);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn, 0, any);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn, 0, any);
  next.rq_psn &= low_24_bits;
  next.sq_psn &= low_24_bits;
  if ((mask & IBV_QP_AV) != 0) vet_path(device, next.ah_attr = changes.ah_attr);
  next.sq_draining = to == IBV_QPS_SQD && (from == IBV_QPS_RTS || current.sq_draining != 0) ? 1 : 0;
  return next;
}

}  // namespace verbena::shm
