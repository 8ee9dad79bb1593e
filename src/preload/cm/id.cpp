#include "preload/cm/id.hpp"

#include <utility>

#include "preload/real.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {

Id::Id(Hub& owner, EventChannel* events, void* tag, rdma_port_space space) : hub(owner) {
  if (space != RDMA_PS_TCP && space != RDMA_PS_IB && usual_type_for(space) != IBV_QPT_UD) {
    refuse(EINVAL, "port space {:#x} is unknown", static_cast<unsigned>(space));
  }
  context = tag;
  ps = space;
  qp_type = usual_type_for(space);
  migrate(events);
}

Id::Id(Id& listening) : hub(listening.hub), listener_(&listening), options_(listening.options_) {
  ps = listening.ps;
  qp_type = listening.qp_type;
  listening.callers_.insert(this);
}

Id::~Id() {
  inbox().extract(*this);
  while (!callers_.empty()) delete *callers_.begin();
  if (listener_ != nullptr) listener_->callers_.erase(this);
  local.reset();
  twin.reset();
}

bool Id::is_for_embedded_device(const sockaddr* address) const {
  if (qp_type != IBV_QPT_RC || !IpAddress::is_ip(address)) return false;
  const IpAddress ip(*address);
  if (ip.is_wildcard() || ip.is_loopback()) return true;
  if (!ip.is_on_an_interface()) return false;
  rdma_event_channel* real = hub.real_channel();
  return real == nullptr || !Twin::real_device_has(ip, *real);
}

/// Null if there is no real device.
Twin* Id::make_twin() {
  if (twin) return &*twin;
  rdma_event_channel* real = hub.real_channel();
  if (real == nullptr) return nullptr;
  Twin& made = twin.emplace(*this, *real);
  for (auto& [name, value] : options_) {
    made.call(VERBENA_REAL(rdma_set_option), RDMA_OPTION_ID, name, value.data(), value.size());
  }
  return &made;
}

void Id::refuse_address(int error, const sockaddr* address) const {
  if (qp_type != IBV_QPT_RC) refuse(EOPNOTSUPP, "the embedded device has no datagram port space");
  if (!IpAddress::is_ip(address)) refuse(EAFNOSUPPORT, "the address is not IPv4 or IPv6");
  refuse(error, "{} is not an address of this host, and no real device leads there",
         IpAddress(*address).host());
}

void Id::bind(sockaddr* address) {
  if (address == nullptr) refuse(EINVAL, "the address is null");
  if (local || twin) refuse(EINVAL, "the id is bound already");
  const bool embedded = is_for_embedded_device(address);
  try {
    if (Twin* real = !embedded || IpAddress(*address).is_wildcard() ? make_twin() : nullptr) {
      real->call(VERBENA_REAL(rdma_bind_addr), address);
      address = &route.addr.src_addr;  // With the port that the kernel chose.
    }
    if (embedded) {
      const bool only_its_family = option<int>(RDMA_OPTION_ID_AFONLY).value_or(0) != 0;
      local.emplace(*this, Port::bind(ps, IpAddress(*address), only_its_family),
                    Connection::State::bound);
    }
  } catch (...) {
    twin.reset();
    throw;
  }
  if (!local && !twin) refuse_address(EADDRNOTAVAIL, address);
}

void Id::resolve_address(sockaddr* source, sockaddr* destination, int timeout_ms) {
  if (destination == nullptr) refuse(EINVAL, "the destination is null");
  if (source != nullptr && source->sa_family != AF_UNSPEC && !local && !twin) bind(source);
  if (local && local->state() != Connection::State::bound) {
    refuse(EINVAL, "the id listens, or has a destination already");
  }

  if ((local || !twin) && is_for_embedded_device(destination)) {
    const IpAddress peer = IpAddress(*destination).as_destination();
    twin.reset();
    if (!local) local.emplace(*this, Port::bind_any_port(ps, peer), Connection::State::bound);
    local->resolve_address(peer);
  } else if (Twin* real = twin || !local ? make_twin() : nullptr) {
    local.reset();
    real->call(VERBENA_REAL(rdma_resolve_addr), nullptr, destination, timeout_ms);
  } else {
    attempt("rdma_resolve_addr", [&] { refuse_address(ENODEV, destination); });
    post({.event = RDMA_CM_EVENT_ADDR_ERROR, .status = -errno});
  }
}

void Id::listen(int backlog) {
  if (!local && !twin) {
    sockaddr_in anywhere{.sin_family = AF_INET};
    bind(reinterpret_cast<sockaddr*>(&anywhere));
  }
  if (twin) twin->call(VERBENA_REAL(rdma_listen), backlog);
  if (local) local->listen();
}

void Id::set_option(int level, int name, void* value, std::size_t bytes) {
  if (twin) twin->call(VERBENA_REAL(rdma_set_option), level, name, value, bytes);
  if (twin && !local) return;
  if (level != RDMA_OPTION_ID || name < 0 || name > RDMA_OPTION_ID_ACK_TIMEOUT) {
    refuse(ENOSYS, "the embedded device has no option {} of level {}", name, level);
  }
  const bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
  const std::size_t size = is_flag ? sizeof(int) : 1;
  if (value == nullptr || bytes != size) refuse(EINVAL, "option {} has {} bytes", name, size);
  const auto* first = static_cast<const std::byte*>(value);
  options_[name].assign(first, first + size);
}

void Id::post(const rdma_cm_event& model) { inbox().push(std::make_unique<Event>(*this, model)); }

void Id::migrate(EventChannel* events) {
  auto next = events != nullptr ? events->shared_from_this() : std::make_shared<EventChannel>(hub);
  if (const auto& previous = listener_ != nullptr ? listener_->events_ : events_;
      previous && previous != next) {
    for (auto& waiting : previous->extract(*this)) next->push(std::move(waiting));
  }
  events_ = std::move(next);
  channel = events_.get();
  synchronous_ = events == nullptr;
}

void Id::hand_over(Event& taken) {
  if (listener_ != nullptr) {
    migrate(listener_->synchronous_ ? nullptr : listener_->events_.get());
    context = listener_->context;
    std::exchange(listener_, nullptr)->callers_.erase(this);
  }
  if (local) local->act_on(taken);
  ++taken.debtor().unacknowledged_;
}

void Id::acknowledge() noexcept {
  if (--unacknowledged_ == 0) hub.acknowledged.notify_all();
}

void Id::await_acknowledgements(Hub::Lock& lock) const {
  lock.await([&] { return unacknowledged_ == 0; });
}

Id& Id::add_caller() { return *new Id(*this); }

void Id::take_arrivals() {
  if (!local) return;
  local->take_arrivals();
  // A caller that hung up without a request.
  if (listener_ != nullptr && route.num_paths == 0 && local->state() == Connection::State::failed) {
    delete this;
  }
}

}  // namespace verbena::preload
