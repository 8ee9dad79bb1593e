#include <algorithm>
#include <format>

#include <verbena/verbs/extended_post.hpp>
#include <verbena/verbs/queue_pair.hpp>

#include "verbs/qp_attributes.hpp"
#include "verbs/reachability.hpp"
#include "verbs/state.hpp"
#include "verbs/window_state.hpp"

namespace verbena::detail {

QueuePairState::~QueuePairState() {
  if (has_bound_windows) close_windows_of(*this);
}

const Context& QueuePairBase::context() const noexcept { return state()->context; }
const Endpoint& QueuePairBase::endpoint() const noexcept { return state()->local; }
const Endpoint& QueuePairBase::peer() const noexcept { return state()->remote; }
const Path& QueuePairBase::path() const noexcept { return state()->path; }
const ibv_qp_cap& QueuePairBase::capacity() const noexcept { return state()->capacity; }
const ProtectionDomain& QueuePairBase::pd() const noexcept { return state()->pd; }
const CompletionQueue& QueuePairBase::send_cq() const noexcept { return state()->send_cq; }
const CompletionQueue& QueuePairBase::receive_cq() const noexcept { return state()->receive_cq; }

ibv_qp_attr QueuePairBase::query() const {
  constexpr int everything = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                             IBV_QP_QKEY | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_TIMEOUT |
                             IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN |
                             IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC |
                             IBV_QP_MIN_RNR_TIMER | IBV_QP_CAP | IBV_QP_DEST_QPN;
  // The mlx5 driver refuses to be asked more of a DC target.
  constexpr int of_dc_target = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX |
                               IBV_QP_PORT | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
  const int mask = state()->type == QpType::dc_target ? of_dc_target : everything;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr creation{};
  check(calls(context()).query_qp(native(), &attributes, mask, &creation), "querying a queue pair",
        context());
  return attributes;
}

QpState QueuePairBase::query_state() const { return static_cast<QpState>(query().qp_state); }

void QueuePairBase::modify(const ibv_qp_attr& attributes, int mask) const {
  ibv_qp_attr copy = attributes;
  check(calls(context()).modify_qp(native(), &copy, mask), "modifying a queue pair", context());
}

std::error_code QueuePairBase::set_error() const noexcept {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  const int error = to_errno(calls(context()).modify_qp(native(), &attributes, IBV_QP_STATE));
  return error == 0 ? std::error_code{} : errno_code(error);
}

void QueuePairBase::record_peer(const Endpoint& remote) const {
  const Endpoint& local = endpoint();
  state()->remote = remote;
  state()->path = {std::min(local.mtu, remote.mtu), std::min(local.read_depth, remote.read_depth),
                   std::min(local.max_message_bytes, remote.max_message_bytes)};
}

void QueuePairBase::connect(const Endpoint& remote) const {
  check_reachable("handshake", endpoint(), remote);
  if (state()->port.state == PortState::down && context().port().state == PortState::down) {
    throw Error(Errc::port_down,
                {.operation = "handshake",
                 .peer = to_string(remote),
                 .cause = context().name() + " is down",
                 .remedy = "Connect again once `verbena devices` shows it active."});
  }
  record_peer(remote);
  try {
    for (const Transition& step : transitions_to_ready(*state()))
      modify(step.attributes, step.mask);
  } catch (const Error& error) {
    // On RoCE this is where the kernel looks up the route and the next hop's MAC address.
    std::string remedy = is_shortage(error)
                             ? error.remedy()
                             : std::format(
                                   "Check that GID {} ({}) here has a route to that address, "
                                   "or choose another with VERBENA_GID_INDEX.",
                                   endpoint().gid_index, to_string(endpoint().gid));
    throw Error(error.code(), {"handshake", to_string(remote), error.cause(), std::move(remedy)});
  }
}

ibv_qp_ex* extended_qp(const QueuePairBase& qp) {
  if (qp.state()->extended == nullptr) {
    fail(Errc::invalid_argument, "starting an extended post", "the queue pair does not allow it",
         "Create it with QueuePairOptions::extended.");
  }
  return qp.state()->extended;
}

Error QueuePairBase::error(Status status, std::uint32_t vendor_error,
                           Error::Details details) const {
  Explanation words = explain(status);
  const QueuePairState& qp = *state();
  if (details.operation.empty()) details.operation = "a request";
  details.cause = words.cause;
  if (status == Status::retry_exceeded) {
    details.cause = std::format("no acknowledgement after {} retries", qp.options.retries);
  }
  if (means_no_path(status, context()) && is_port_down(context())) {
    details.cause = context().name() + " is down";
    words.remedy = "Connect again once `verbena devices` shows it active.";
  }
  details.cause += std::format(" (status {}", static_cast<int>(status));
  details.cause += vendor_error != 0 ? std::format(", vendor error {:#x})", vendor_error) : ")";

  details.remedy =
      std::format("{}\nThis end is {} on {}", words.remedy, to_string(qp.local), context().name());
  if (has_fixed_peer(qp.type)) {
    if (details.peer.empty()) details.peer = to_string(qp.remote);
    details.remedy += std::format("; the other is {}", to_string(qp.remote));
  }
  details.remedy += '.';
  return {status, std::move(details)};
}

}  // namespace verbena::detail
