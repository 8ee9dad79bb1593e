// What a connection asks of the embedded device, and how it moves its queue pair.

#include <endian.h>

#include <algorithm>
#include <random>

#include "preload/cm/connection.hpp"
#include "preload/cm/id.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {
namespace {

constexpr std::uint8_t device_port = 1;
constexpr std::uint8_t most_retries = 7;
/// With the host's own delay, Linux's RoCE paths get an acknowledgement timeout of 2^17 units.
constexpr std::uint8_t packet_life_time = 16;

ibv_port_attr port_of(ibv_context* context) {
  ibv_port_attr port{};
  ibv_query_port(context, device_port, &port);
  return port;
}

/// A depth of reads and atomics that the program named, or else `usual` as far as the device goes.
std::uint8_t settled_depth(std::uint8_t named, std::uint8_t usual, int most, const char* what) {
  if (named == RDMA_MAX_RESP_RES) return static_cast<std::uint8_t>(std::min<int>(usual, most));
  if (named > most) refuse(EINVAL, "{} is {}; the device allows {}", what, named, most);
  return named;
}

}  // namespace

void Connection::attach_device() {
  if (id_.verbs != nullptr) return;
  const std::vector<ibv_device*> devices = embedded_devices();
  if (devices.empty()) refuse(ENODEV, "there is no embedded device");
  const Hub::Device device = id_.hub.open(devices.front());
  const ibv_port_attr port = port_of(device.context);

  // The last entry, since a RoCE table ends with its routable v2 addresses.
  ibv_gid_entry entry{};
  for (int index = 0; index < port.gid_tbl_len; ++index) {
    ::ibv_query_gid_ex(device.context, device_port, static_cast<std::uint32_t>(index), &entry, 0);
  }
  gid_index_ = static_cast<std::uint8_t>(entry.gid_index);
  peer_.gid = own_.gid = entry.gid;
  peer_.lid = own_.lid = port.lid;
  peer_.mtu = own_.mtu = port.active_mtu;
  own_.first_psn = std::random_device{}() & 0xffffff;

  id_.verbs = device.context;
  id_.port_num = device_port;
  if (id_.pd == nullptr) id_.pd = device.pd;
  rdma_ib_addr& ends = id_.route.addr.addr.ibaddr;
  ends.dgid = ends.sgid = entry.gid;
  ::ibv_query_pkey(device.context, device_port, 0, &ends.pkey);
}

void Connection::find_path() {
  constexpr std::uint8_t exactly = 2;
  rdma_ib_addr& ends = id_.route.addr.addr.ibaddr;
  ends.dgid = peer_.gid;
  path_ = {.dgid = peer_.gid,
           .sgid = own_.gid,
           .dlid = htobe16(peer_.lid),
           .slid = htobe16(own_.lid),
           .hop_limit = 64,
           .traffic_class = id_.option<std::uint8_t>(RDMA_OPTION_ID_TOS).value_or(0),
           .reversible = 1,
           .numb_path = 1,
           .pkey = ends.pkey,
           .mtu_selector = exactly,
           .mtu = static_cast<std::uint8_t>(std::min(own_.mtu, peer_.mtu)),
           .packet_life_time_selector = exactly,
           .packet_life_time = packet_life_time};
  id_.route.path_rec = &path_;
  id_.route.num_paths = 1;
}

void Connection::learn_peer(const Message& message) {
  peer_ = message;
  own_.terms.responder_resources = message.terms.initiator_depth;
  own_.terms.initiator_depth = message.terms.responder_resources;
  if (message.kind == Message::Kind::request) own_.terms.retry_count = message.terms.retry_count;
  find_path();
}

/// Makes `own_` the request or reply that the program asks for.
void Connection::settle_terms(Message::Kind kind, const rdma_conn_param* wanted) {
  if (wanted == nullptr && id_.qp == nullptr) {
    refuse(EINVAL, "an id without a queue pair needs parameters that name one");
  }
  constexpr rdma_conn_param defaults{.responder_resources = RDMA_MAX_RESP_RES,
                                     .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                     .retry_count = most_retries,
                                     .rnr_retry_count = most_retries};
  const rdma_conn_param& named = wanted != nullptr ? *wanted : defaults;
  const bool replies = kind == Message::Kind::reply;
  const rdma_conn_param& usual = replies ? own_.terms : defaults;
  ibv_device_attr device{};
  ::ibv_query_device(id_.verbs, &device);

  Message message = own_;
  message.kind = kind;
  message.set_private_data(named.private_data, named.private_data_len);
  message.terms = {
      .responder_resources = settled_depth(named.responder_resources, usual.responder_resources,
                                           device.max_qp_rd_atom, "responder_resources"),
      .initiator_depth = settled_depth(named.initiator_depth, usual.initiator_depth,
                                       device.max_qp_init_rd_atom, "initiator_depth"),
      .flow_control = named.flow_control,
      .retry_count = replies ? own_.terms.retry_count : std::min(named.retry_count, most_retries),
      .rnr_retry_count = std::min(named.rnr_retry_count, most_retries),
      .srq = id_.qp != nullptr ? std::uint8_t{id_.qp->srq != nullptr} : named.srq,
      .qp_num = id_.qp != nullptr ? id_.qp->qp_num : named.qp_num};
  own_ = message;
}

void Connection::describe_transition(ibv_qp_attr* attributes, int* mask) {
  if (id_.verbs == nullptr) refuse(EINVAL, "the id has no device yet");
  const ibv_qp_state to = attributes->qp_state;
  if (to == IBV_QPS_INIT) {
    unsigned access = state_ >= State::seeking_listener ? IBV_ACCESS_REMOTE_WRITE : 0;
    if (own_.terms.responder_resources != 0) {
      access |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
    *attributes = {.qp_state = to, .qp_access_flags = access, .port_num = device_port};
    *mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    return;
  }
  if (state_ < State::answered) refuse(EINVAL, "the peer's queue pair is not known yet");
  if (to == IBV_QPS_RTR) {
    const bool global = port_of(id_.verbs).link_layer == IBV_LINK_LAYER_ETHERNET;
    *attributes = {.qp_state = to,
                   .path_mtu = static_cast<ibv_mtu>(path_.mtu),
                   .rq_psn = peer_.first_psn,
                   .dest_qp_num = peer_.terms.qp_num,
                   .ah_attr = {.grh = {.dgid = path_.dgid,
                                       .sgid_index = gid_index_,
                                       .hop_limit = path_.hop_limit,
                                       .traffic_class = path_.traffic_class},
                               .dlid = peer_.lid,
                               .is_global = global,
                               .port_num = device_port},
                   .max_dest_rd_atomic = own_.terms.responder_resources};
    *mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (to == IBV_QPS_RTS) {
    const auto timeout = id_.option<std::uint8_t>(RDMA_OPTION_ID_ACK_TIMEOUT);
    *attributes = {.qp_state = to,
                   .sq_psn = own_.first_psn,
                   .max_rd_atomic = own_.terms.initiator_depth,
                   .timeout = timeout.value_or(packet_life_time + 1),
                   .retry_cnt = own_.terms.retry_count,
                   .rnr_retry = peer_.terms.rnr_retry_count};
    *mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC;
  } else {
    refuse(EINVAL, "the state must be INIT, RTR or RTS");
  }
}

void Connection::move_queue_pair(ibv_qp& queue_pair, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  describe_transition(&attributes, &mask);
  if (const int error = ::ibv_modify_qp(&queue_pair, &attributes, mask); error != 0) {
    refuse(error, "the queue pair cannot change its state");
  }
}

void Connection::ready_queue_pair() {
  if (id_.qp == nullptr) return;
  // INIT again, since its rights depend on what the two sides have agreed.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    move_queue_pair(*id_.qp, state);
  }
}

void Connection::stop_queue_pair() const noexcept {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  if (id_.qp != nullptr) ::ibv_modify_qp(id_.qp, &attributes, IBV_QP_STATE);
}

}  // namespace verbena::preload
