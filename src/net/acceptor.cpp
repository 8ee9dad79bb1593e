#include <netinet/in.h>

#include <algorithm>
#include <cerrno>
#include <format>
#include <map>
#include <vector>

#include <verbena/net/acceptor.hpp>

#include "net/event_set.hpp"
#include "net/session.hpp"
#include "net/socket.hpp"
#include "verbs/descriptor.hpp"

namespace verbena::net {
namespace {

/// One listening socket for each of this host's addresses that the name stands for. Fills in a
/// port of zero.
std::vector<os::UniqueFd> listen_on(Address& address) {
  const std::string operation = "listen on " + to_string(address);
  std::vector<os::UniqueFd> sockets;
  int error = 0;
  for (SocketAddress& local : resolve(address)) {
    local.set_port(address.port);
    os::UniqueFd socket = open_socket(local);
    if (socket) {
      set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
      set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
    }
    if (!socket || ::bind(socket.get(), local.get(), local.length) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
      error = errno;
      if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT) continue;
      throw socket_error(error, operation);
    }
    address.port = SocketAddress::local_end(socket.get()).numeric().port;
    sockets.push_back(std::move(socket));
  }
  if (sockets.empty()) throw socket_error(error, operation);
  return sockets;
}

}  // namespace

void Refusals::add(const Error& why) {
  const auto tells_much = [](const Error& error) {
    return error.code() != Errc::peer_closed && error.code() != Errc::peer_lost &&
           error.code() != Errc::timeout;
  };
  ++count;
  if (!last || tells_much(why) || !tells_much(*last)) last = why;
}

Error Refusals::timeout_error(const Address& listening) const {
  Error::Details details{.operation = "accept on " + to_string(listening),
                         .cause = "no peer connected by the deadline"};
  if (last) {
    details.cause +=
        std::format("; {} turned away, such as {}: {}", count, last->peer(), last->cause());
    details.remedy = last->remedy();
  }
  return {Errc::timeout, std::move(details)};
}

/// In `events_`, a listening socket's tag is its index, and a stranger's is its key.
class Acceptor::State {
 public:
  State(Address address, const LinkOptions& options, const StrangerLimits& limits)
      : address_(std::move(address)),
        options_(with_secret(options)),
        limits_(limits),
        sockets_(listen_on(address_)) {
    for (const os::UniqueFd& socket : sockets_) events_.watch(socket.get(), next_tag_++);
  }

  std::optional<Link> try_accept() {
    std::optional<Link> link;
    for (const std::uint64_t tag : events_.ready()) {
      if (tag == EventSet::alarm) {
        drop_overdue();
      } else if (tag < sockets_.size()) {
        admit(sockets_[tag].get());
      } else {
        link = advance(tag);
        if (link) break;  // The others stay ready.
      }
    }
    events_.set_alarm(strangers_.empty() ? Deadline::never() : strangers_.begin()->second.due);
    return link;
  }

  int descriptor() const noexcept { return events_.descriptor(); }
  const Address& address() const noexcept { return address_; }
  const Refusals& refusals() const noexcept { return refusals_; }

 private:
  struct Stranger {
    std::unique_ptr<Session> session;
    Deadline due;
  };
  using Strangers = std::map<std::uint64_t, Stranger>;  // Oldest first.

  /// Takes one connection, so that those already taken get their turns in between.
  void admit(int listening) {
    SocketAddress peer;
    os::UniqueFd socket(
        ::accept4(listening, peer.get(), &peer.length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      const int error = errno;
      // accept(2) also reports the new connection's own errors, which are no reason to stop.
      if (error != EMFILE && error != ENFILE && error != ENOMEM && error != ENOBUFS) return;
      if (strangers_.empty()) throw socket_error(error, "accept on " + to_string(address_));
      return make_room();
    }
    if (!strangers_.empty() && strangers_.size() >= limits_.count) make_room();
    events_.watch(socket.get(), next_tag_);
    strangers_[next_tag_++] = {
        std::make_unique<Session>(std::move(socket), Role::server, options_, peer.numeric()),
        limits_.time};
  }

  std::optional<Link> advance(std::uint64_t tag) {
    const auto stranger = strangers_.find(tag);
    if (stranger == strangers_.end()) return std::nullopt;
    try {
      if (stranger->second.session->try_authenticate()) return Link(release(stranger));
    } catch (const Error& error) {
      refusals_.add(error);
      release(stranger);
    }
    return std::nullopt;
  }

  void make_room() {
    const auto silent = std::ranges::find_if(
        strangers_, [](const auto& entry) { return !entry.second.session->has_greeted(); });
    drop(silent != strangers_.end() ? silent : strangers_.begin());
  }

  void drop_overdue() {
    while (!strangers_.empty() && strangers_.begin()->second.due.expired()) {
      drop(strangers_.begin());
    }
  }

  void drop(Strangers::iterator stranger) {
    refusals_.add(release(stranger)->error(Errc::timeout, "it did not prove the secret in time"));
  }

  std::unique_ptr<Session> release(Strangers::iterator stranger) {
    std::unique_ptr<Session> session = std::move(stranger->second.session);
    strangers_.erase(stranger);
    events_.forget(session->descriptor());
    return session;
  }

  Address address_;
  LinkOptions options_;
  StrangerLimits limits_;
  std::vector<os::UniqueFd> sockets_;
  EventSet events_;
  Strangers strangers_;
  std::uint64_t next_tag_ = 0;
  Refusals refusals_;
};

Acceptor::Acceptor(const Address& address, const LinkOptions& options, const StrangerLimits& limits)
    : state_(std::make_unique<State>(address, options, limits)) {}
Acceptor::Acceptor(Acceptor&&) noexcept = default;
Acceptor& Acceptor::operator=(Acceptor&&) noexcept = default;
Acceptor::~Acceptor() = default;

std::optional<Link> Acceptor::try_accept() { return state_->try_accept(); }

Link Acceptor::accept(Deadline deadline) {
  auto link = detail::take_when_readable(descriptor(), deadline, [this] { return try_accept(); });
  if (!link) throw refusals().timeout_error(address());
  return *std::move(link);
}

int Acceptor::descriptor() const noexcept { return state_->descriptor(); }
const Address& Acceptor::address() const noexcept { return state_->address(); }
const Refusals& Acceptor::refusals() const noexcept { return state_->refusals(); }

}  // namespace verbena::net
