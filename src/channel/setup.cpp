#include "channel/setup.hpp"

#include "verbs/descriptor.hpp"

namespace verbena {
namespace {

bool uses_cm(Setup setup, const ProtectionDomain& pd) {
  return setup == Setup::automatic ? pd.context().device().is_iwarp() : setup != Setup::tcp;
}

}  // namespace

Connector::Connector(const ProtectionDomain& pd, const Address& address,
                     const ConnectOptions& options)
    : attempt_((uses_cm(options.setup, pd) ? detail::connect_by_cm : detail::connect_by_tcp)(
          pd, address, options)) {}
Connector::Connector(Connector&&) noexcept = default;
Connector& Connector::operator=(Connector&&) noexcept = default;
Connector::~Connector() = default;

std::optional<Channel> Connector::try_finish() { return attempt_->try_finish(); }

Channel Connector::finish(Deadline deadline) {
  auto channel =
      detail::take_when_readable(descriptor(), deadline, [this] { return try_finish(); });
  if (!channel) throw timeout_error();
  return *std::move(channel);
}

int Connector::descriptor() const noexcept { return attempt_->descriptor(); }
Error Connector::timeout_error() const { return attempt_->timeout_error(); }

Listener::Listener(const ProtectionDomain& pd, const Address& address, const ListenOptions& options)
    : incoming_((uses_cm(options.setup, pd) ? detail::listen_by_cm : detail::listen_by_tcp)(
          pd, address, options)) {}
Listener::Listener(Listener&&) noexcept = default;
Listener& Listener::operator=(Listener&&) noexcept = default;
Listener::~Listener() = default;

std::optional<Channel> Listener::try_accept() { return incoming_->try_accept(); }

Channel Listener::accept(Deadline deadline) {
  auto channel =
      detail::take_when_readable(descriptor(), deadline, [this] { return try_accept(); });
  if (!channel) throw refusals().timeout_error(address());
  return *std::move(channel);
}

int Listener::descriptor() const noexcept { return incoming_->descriptor(); }
const Address& Listener::address() const noexcept { return incoming_->address(); }
net::Refusals Listener::refusals() const { return incoming_->refusals(); }

}  // namespace verbena
