#include "preload/cm/connection.hpp"

#include <sys/timerfd.h>
#include <unistd.h>

#include <utility>

#include "preload/cm/id.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {
namespace {

/// On a fabric, resolving and connecting take a while, and programs such as perftest count on their
/// server to get from a handshake to its next `rdma_listen` in that time.
constexpr std::chrono::milliseconds patience_with_a_late_listener{500};

}  // namespace

Connection::Connection(Id& id, Port port, State state)
    : id_(id), port_(std::move(port)), state_(state) {
  id_.route.addr.src_storage = address().native();
  if (state == State::awaiting_request || !address().is_wildcard()) attach_device();
  if (state == State::awaiting_request) id_.hub.watch(port_.fd(), &id_);
}

Connection::~Connection() { hang_up(State::failed); }

void Connection::require(State state, const char* otherwise) const {
  if (state_ != state) refuse(EINVAL, "{}", otherwise);
}

void Connection::stop_retrying() noexcept {
  if (retry_timer_) id_.hub.unwatch(retry_timer_.get());
  retry_timer_ = {};
}

void Connection::hang_up(State state) noexcept {
  stop_retrying();
  if (port_.fd() >= 0) id_.hub.unwatch(port_.fd());
  port_.close();
  state_ = state;
}

void Connection::listen() {
  if (state_ == State::listening) return;
  require(State::bound, "the id is in use for a connection");
  port_.listen();
  id_.hub.watch(port_.fd(), &id_);
  state_ = State::listening;
}

void Connection::resolve_address(const IpAddress& destination) {
  require(State::bound, "the id listens, or has a destination already");
  attach_device();
  own_.source = address().is_wildcard() ? destination.with_port(address().port()) : address();
  own_.destination = destination;
  id_.route.addr.src_storage = own_.source.native();
  id_.route.addr.dst_storage = destination.native();
  state_ = State::address_resolved;
  id_.post({.event = RDMA_CM_EVENT_ADDR_RESOLVED});
}

void Connection::resolve_route(int /*timeout_ms*/) {
  require(State::address_resolved, "it must follow rdma_resolve_addr, once");
  find_path();
  state_ = State::route_resolved;
  id_.post({.event = RDMA_CM_EVENT_ROUTE_RESOLVED});
}

void Connection::connect(const rdma_conn_param* wanted) {
  require(State::route_resolved, "it must follow rdma_resolve_route, once");
  settle_terms(Message::Kind::request, wanted);
  if (deliver_request()) return;

  const itimerspec often{.it_interval = {.tv_nsec = 2'000'000}, .it_value = {.tv_nsec = 2'000'000}};
  os::UniqueFd timer(
      checked(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create"));
  checked(::timerfd_settime(timer.get(), 0, &often, nullptr), "timerfd_settime");
  id_.hub.watch(timer.get(), &id_);
  retry_timer_ = std::move(timer);
  retry_until_ = std::chrono::steady_clock::now() + patience_with_a_late_listener;
  state_ = State::seeking_listener;
}

/// False if nobody listens.
bool Connection::deliver_request() {
  if (!port_.connect(own_.destination)) return false;
  stop_retrying();
  id_.hub.watch(port_.fd(), &id_);
  port_.send(own_);
  state_ = State::connecting;
  return true;
}

void Connection::seek_listener() {
  std::uint64_t ticks = 0;
  const bool is_last_try = std::chrono::steady_clock::now() >= retry_until_;
  if (::read(retry_timer_.get(), &ticks, sizeof ticks) < 0) return;
  bool delivered = false;
  attempt("rdma_connect", [&] { delivered = deliver_request(); });
  if (delivered || !is_last_try) return;
  explain("rdma_connect", std::format("no process of this user listens on {} through shm0",
                                      own_.destination.text()));
  take({.kind = Message::Kind::rejection, .rejection_reason = nobody_listens});
}

void Connection::establish() {
  if (id_.qp != nullptr) refuse(EINVAL, "an id with a queue pair establishes by itself");
  require(State::answered, "it must follow RDMA_CM_EVENT_CONNECT_RESPONSE, once");
  port_.send({.kind = Message::Kind::ready});
  state_ = State::established;
}

void Connection::accept(const rdma_conn_param* wanted) {
  require(State::requested, "the id has no request to answer, or its caller has gone");
  settle_terms(Message::Kind::reply, wanted);
  ready_queue_pair();
  port_.send(own_);
  state_ = State::accepted;
}

void Connection::turn_down(Rejection reason, const void* data, std::uint8_t bytes) {
  if (state_ != State::answered) {
    require(State::requested, "the id has no request to answer, or its caller has gone");
  }
  Message rejection{.kind = Message::Kind::rejection, .rejection_reason = reason};
  rejection.set_private_data(data, bytes);
  port_.send(rejection);
  hang_up(State::failed);
}

void Connection::reject(const void* data, std::uint8_t bytes) {
  turn_down(by_consumer, data, bytes);
}

void Connection::reject_options(const void* data, std::uint8_t bytes) {
  turn_down(option_unsupported, data, bytes);
}

/// No message is ever lost here, so there is nothing to make up for.
void Connection::notify(ibv_event_type event) {
  if (event != IBV_EVENT_COMM_EST) refuse(EINVAL, "the only event to pass on is COMM_EST");
  if (state_ == State::established) refuse(EISCONN, "the connection is established already");
  require(State::accepted, "the id has not accepted a connection");
}

void Connection::disconnect() {
  stop_queue_pair();
  if (state_ < State::seeking_listener) refuse(EINVAL, "the id was never connected");
  if (state_ != State::established && state_ != State::accepted && state_ != State::answered)
    return;
  hang_up(State::disconnected);
  id_.post({.event = RDMA_CM_EVENT_DISCONNECTED});
}

void Connection::take_arrivals() {
  if (state_ == State::listening) {
    while (auto port = port_.accept()) {
      Id& caller = id_.add_caller();
      caller.local.emplace(caller, std::move(*port), State::awaiting_request);
    }
    return;
  }
  if (state_ == State::seeking_listener) return seek_listener();
  Message message;
  while (state_ >= State::connecting && state_ <= State::established) {
    const Port::Received received = port_.receive(message);
    if (received == Port::Received::nothing_yet) return;
    received == Port::Received::message ? take(message) : take_end();
  }
}

void Connection::take(const Message& message) {
  using Kind = Message::Kind;
  if (message.kind == Kind::request && state_ == State::awaiting_request) {
    id_.route.addr.src_storage = message.destination.native();
    id_.route.addr.dst_storage = message.source.native();
    learn_peer(message);
    state_ = State::requested;
    report(RDMA_CM_EVENT_CONNECT_REQUEST, message);
  } else if (message.kind == Kind::reply && state_ == State::connecting) {
    learn_peer(message);
    state_ = State::answered;
    report(RDMA_CM_EVENT_CONNECT_RESPONSE, message);
  } else if (message.kind == Kind::ready && state_ == State::accepted) {
    state_ = State::established;
    id_.post({.event = RDMA_CM_EVENT_ESTABLISHED});
  } else if (message.kind == Kind::rejection && state_ != State::awaiting_request) {
    hang_up(State::failed);
    report(RDMA_CM_EVENT_REJECTED, message);
  } else {
    take_end();
  }
}

/// The peer has disconnected, destroyed its id or died.
void Connection::take_end() {
  if (state_ == State::awaiting_request) {
    hang_up(State::failed);
  } else if (state_ == State::established || state_ == State::answered) {
    hang_up(State::disconnected);
    id_.post({.event = RDMA_CM_EVENT_DISCONNECTED});
  } else {
    take({.kind = Message::Kind::rejection, .rejection_reason = by_consumer});
  }
}

void Connection::report(rdma_cm_event_type type, const Message& message) {
  rdma_conn_param terms = message.terms;
  std::swap(terms.responder_resources, terms.initiator_depth);  // As this side sees them.
  terms.private_data = message.private_data.data();
  terms.private_data_len = message.private_room();
  id_.post({.event = type, .status = message.rejection_reason, .param = {.conn = terms}});
}

void Connection::act_on(rdma_cm_event& event) noexcept {
  if (event.event == RDMA_CM_EVENT_REJECTED) stop_queue_pair();
  if (event.event != RDMA_CM_EVENT_CONNECT_RESPONSE || id_.qp == nullptr) return;

  // If the peer has gone since, the event that says so is next.
  if (attempt("rdma_get_cm_event", [&] { ready_queue_pair(); }) == 0) {
    port_.send({.kind = Message::Kind::ready});
    if (state_ == State::answered) state_ = State::established;
    event.event = RDMA_CM_EVENT_ESTABLISHED;
  } else {
    event.event = RDMA_CM_EVENT_CONNECT_ERROR;
    event.status = -errno;
    stop_queue_pair();
    hang_up(State::failed);
  }
}

}  // namespace verbena::preload
