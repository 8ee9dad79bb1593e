// A queue pair's life: creation, changes of state, destruction.

#include "shm/queues/queue_pair.hpp"

#include <algorithm>
#include <chrono>

#include "shm/queues/transitions.hpp"

namespace verbena::shm {
namespace {

/// A peer answers in microseconds unless it is stopped. Then the first request goes on waiting.
constexpr std::chrono::milliseconds patience_with_a_new_peer{500};

ibv_qp_cap vetted_capacity(const Settings& settings, const ibv_qp_init_attr_ex& attributes) {
  ibv_qp_cap capacity = attributes.cap;
  const bool xrc = attributes.qp_type == IBV_QPT_XRC_SEND || attributes.qp_type == IBV_QPT_XRC_RECV;
  if (attributes.qp_type == IBV_QPT_XRC_RECV) capacity = {};
  if (xrc || attributes.srq != nullptr) capacity.max_recv_wr = capacity.max_recv_sge = 0;

  if (std::max(capacity.max_send_wr, capacity.max_recv_wr) > settings.max_queue_depth) {
    refuse(EINVAL, "a queue may have {} entries", settings.max_queue_depth);
  }
  if (std::max(capacity.max_send_sge, capacity.max_recv_sge) > settings.max_sges) {
    refuse(EINVAL, "a request may have {} SGEs", settings.max_sges);
  }
  if (capacity.max_inline_data > settings.max_inline_bytes) {
    refuse(EINVAL, "the device inlines {} bytes, not {}", settings.max_inline_bytes,
           capacity.max_inline_data);
  }
  if (capacity.max_send_wr != 0) capacity.max_send_sge = std::max(capacity.max_send_sge, 1U);
  if (capacity.max_recv_wr != 0) capacity.max_recv_sge = std::max(capacity.max_recv_sge, 1U);
  return capacity;
}

void vet_kind(const Settings& settings, const ibv_qp_init_attr_ex& attributes) {
  const ibv_qp_type type = attributes.qp_type;
  const bool xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
  if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD &&
      !(xrc && settings.optional_features)) {
    refuse(EOPNOTSUPP, "the device has no queue pairs of type {}", static_cast<int>(type));
  }
  std::uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD;
  if (settings.optional_features) known |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  if (attributes.create_flags == 0) known |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
  if ((attributes.comp_mask & ~known) != 0) {
    refuse(EOPNOTSUPP, "the device lacks what comp_mask {:#x} asks for", attributes.comp_mask);
  }
}

}  // namespace

QueuePair::QueuePair(ibv_context* native, ibv_qp_init_attr_ex& attributes)
    : ibv_qp_ex{.qp_base = {.context = native,
                            .qp_context = attributes.qp_context,
                            .qp_type = attributes.qp_type}},
      Resource(native),
      signal_all_(attributes.sq_sig_all != 0),
      quota_(owner().device.queue_pairs, 1, owner().settings.max_queue_pairs, "queue pairs") {
  vet_kind(owner().settings, attributes);
  attributes_.cap = vetted_capacity(owner().settings, attributes);
  take_dependencies(attributes);
  if ((attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    extended_post = std::make_unique<ExtendedPost>(*this, attributes.send_ops_flags);
  }

  const std::uint32_t index = node().service.reserve_index();
  qp_base.handle = index;
  qp_base.qp_num = node().number_for(index);
  claimant = {domain_ ? domain_->id : 0, qp_base.qp_num};
  try {
    start_afresh();
  } catch (...) {
    node().inboxes.close(index);
    node().service.release_index(index);
    throw;
  }
  {
    const GroupLock::Guard guard(group_);
    for_each_cq([&](CompletionQueue& cq) { cq.attach(*this); });
    if (xrc_) xrc_->domain->targets.push_back(this);
  }
  node().service.enlist(index, *this);
  owner().adopt(*this);
  follow_port();
  attributes.cap = attributes_.cap;
}

void QueuePair::take_dependencies(const ibv_qp_init_attr_ex& attributes) {
  if (attributes.qp_type == IBV_QPT_XRC_RECV) {
    if ((attributes.comp_mask & IBV_QP_INIT_ATTR_XRCD) == 0 || attributes.xrcd == nullptr) {
      refuse(EINVAL, "an XRC target needs an XRC domain");
    }
    xrc_ = Use(static_cast<XrcDomainHandle*>(
        from_context(qp_base.context, attributes.xrcd, "XRC domain")));
    group_.join(xrc_->domain->group);
    return;
  }

  const auto required = [&](auto* object, const char* what) {
    if (object == nullptr || object->context != qp_base.context) {
      refuse(EINVAL, "the queue pair needs {} from its own context", what);
    }
    return object;
  };
  const bool has_domain = (attributes.comp_mask & IBV_QP_INIT_ATTR_PD) != 0;
  qp_base.pd = required(has_domain ? attributes.pd : nullptr, "a protection domain");
  qp_base.send_cq = required(attributes.send_cq, "a send CQ");
  if (attributes.qp_type != IBV_QPT_XRC_SEND) {
    qp_base.recv_cq = required(attributes.recv_cq, "a receive CQ");
    if (attributes.srq != nullptr) qp_base.srq = required(attributes.srq, "its SRQ");
  }
  domain_ = Use(&Domain::of(qp_base.pd));
  send_cq_ = Use(CompletionQueue::of(qp_base.send_cq));
  receive_cq_ = Use(CompletionQueue::of(qp_base.recv_cq));
  srq_ = Use(static_cast<SharedReceiveQueue*>(qp_base.srq));
  if (srq_ && srq_->completions() != nullptr) refuse(EINVAL, "an XRC SRQ serves XRC targets only");
  for_each_cq([&](CompletionQueue& cq) { group_.join(cq.group()); });
  if (srq_) group_.join(srq_->group());
}

QueuePair::~QueuePair() {
  owner().events.forget(&qp_base);  // Whoever is handling an event may still use the queue pair.
  owner().disown(*this);
  const std::uint32_t index = index_of(number());
  node().service.dismiss(index);
  {
    const GroupLock::Guard guard(group_);
    wind_up();
    for_each_cq([&](CompletionQueue& cq) { cq.detach(*this); });
    if (xrc_) std::erase(xrc_->domain->targets, this);
    requester_.reset();
    responder_.reset();
  }
  node().inboxes.close(index);
  node().service.release_index(index);
  owner().events.forget(&qp_base);
}

/// Stops both halves, and leaves nothing in the group that refers to them.
void QueuePair::wind_up() noexcept {
  const auto is_own = [&](const ibv_wc& completion, Retirement) {
    return completion.qp_num == number();
  };
  winding_up_ = true;
  if (hot()) set_hot(false);
  responder_->close();
  requester_->withdraw();
  responder_->give_back_receive();
  for_each_cq([&](CompletionQueue& cq) { cq.purge(is_own); });
  if (srq_) srq_->forget(*this);
  if (xrc_) {
    for (const auto& [index, queue] : xrc_->domain->queues) queue->forget(*this);
  }
  winding_up_ = false;
}

void QueuePair::start_afresh() {
  const ibv_qp_cap capacity = attributes_.cap;
  // These may fail, so they come before anything is replaced.
  SendQueue sends({qp_base.qp_type, capacity, signal_all_, owner().settings.optional_features});
  ReceiveQueue receives(capacity.max_recv_wr, capacity.max_recv_sge, domain_.get());
  Inbox& inbox = node().inboxes.open(index_of(number()), capacity.max_recv_wr);

  attributes_ = {.cap = capacity};
  requester_.emplace(*this, std::move(sends));
  responder_.emplace(*this, inbox, std::move(receives));
}

void QueuePair::modify(const ibv_qp_attr& changes, int mask) {
  // Outside the lock, which this node's service thread may need before it can answer others.
  std::shared_ptr<Peer> peer;
  if ((mask & IBV_QP_DEST_QPN) != 0) {
    peer = node().peers.find(node_of(changes.dest_qp_num));
    peer->await(index_of(changes.dest_qp_num), patience_with_a_new_peer);
  }

  const GroupLock::Guard guard(group_);
  const ibv_qp_state from = current_state();
  const ibv_qp_attr next =
      after_transition(owner().device, qp_base.qp_type, attributes_, changes, mask);
  qp_base.state = next.qp_state;
  if (next.qp_state == IBV_QPS_ERR) {
    enter_error();
    return node().keys.revoker().confirm_closed(responder_->inbox());
  }
  if (next.qp_state == IBV_QPS_RESET) {
    wind_up();
    return start_afresh();
  }

  attributes_ = next;
  if (from == IBV_QPS_INIT && next.qp_state == IBV_QPS_RTR) {
    if (peer) requester_->connect(peer, next.dest_qp_num);
    responder_->connect(std::move(peer));
  }
  review();
}

void QueuePair::review() noexcept {
  responder_->review();
  requester_->review();
  progress_sends();
  report_drained();
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) noexcept {
  const GroupLock::Guard guard(group_);
  progress();
  attributes = attributes_;
  attributes.cur_qp_state = qp_base.state = current_state();
  initial = {.qp_context = qp_base.qp_context,
             .send_cq = qp_base.send_cq,
             .recv_cq = qp_base.recv_cq,
             .srq = qp_base.srq,
             .cap = attributes_.cap,
             .qp_type = qp_base.qp_type,
             .sq_sig_all = signal_all_ ? 1 : 0};
}

// A reliable requester stays attached, which keeps the peer's inbox from being used again.
abi::CommonLine* QueuePair::common_line() noexcept {
  const GroupLock::Guard guard(group_);
  Inbox* const peers = requester_->plainly_reached_inbox();
  if (peers == nullptr || qp_base.qp_type != IBV_QPT_RC) return nullptr;
  return &(number() < attributes_.dest_qp_num ? responder_->inbox() : *peers).common_line;
}

void QueuePair::follow_port() noexcept {
  const GroupLock::Guard guard(group_);
  port_is_up_ = owner().device.port_state == IBV_PORT_ACTIVE;
  review();
  responder_->advance(true);
}

void QueuePair::force_error() noexcept {
  const GroupLock::Guard guard(group_);
  enter_error();
}

void QueuePair::doubt_receives(std::uint32_t key) noexcept {
  if ((receive_keys.load(std::memory_order_relaxed) & bit_of_key(key)) == 0) return;
  const GroupLock::Guard guard(group_);
  if (responder_->doubt_receives(key)) doubted_ = true;
}

void QueuePair::recheck_receives() noexcept {
  if (!doubted_ || !doubted_.exchange(false)) return;
  const GroupLock::Guard guard(group_);
  responder_->recheck_receives();
}

int QueuePair::enter_error() noexcept {
  if (winding_up_ || std::exchange(attributes_.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR) return 0;
  attributes_.sq_draining = 0;
  requester_->review();
  const int error = responder_->close();
  requester_->settle_and_flush();
  responder_->flush();
  if (srq_ || xrc_) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  return error;
}

void QueuePair::fail_sends() noexcept {
  const bool unreliable = qp_base.qp_type == IBV_QPT_UC || qp_base.qp_type == IBV_QPT_UD;
  if (unreliable && current_state() != IBV_QPS_ERR) {
    attributes_.qp_state = IBV_QPS_SQE;
    requester_->review();
  } else {
    enter_error();
  }
}

void QueuePair::raise(ibv_event_type event) noexcept {
  owner().events.raise({.element = {.qp = &qp_base}, .event_type = event});
}

void QueuePair::explain(Claim refused, Claimant by, const char* request) const noexcept {
  if (owner().settings.explain) {
    owner().explain("{}", explain_refusal(directory, refused, by, request));
  }
}

}  // namespace verbena::shm
