#include <cerrno>
#include <span>

#include <verbena/net/dialer.hpp>

#include "net/backoff.hpp"
#include "net/event_set.hpp"
#include "net/lookup.hpp"
#include "net/session.hpp"
#include "net/socket.hpp"
#include "verbs/descriptor.hpp"

namespace verbena::net {
namespace {

/// How long an address that does not answer keeps the host's next one waiting.
constexpr std::chrono::seconds address_patience(3);

/// A listener under a flood may drop a real client, which then deserves another try.
constexpr int retries_after_drop = 3;

}  // namespace

/// At any time it is pausing, connecting `socket_`, or authenticating `session_`.
class Dialer::State {
 public:
  State(const Address& address, const LinkOptions& options, IfAbsent if_absent)
      : address_(address), options_(with_secret(options)), if_absent_(if_absent) {
    pause_until(std::chrono::seconds(0));
  }

  std::optional<Link> try_finish() {
    if (!socket_ && !session_ && alarm_.expired()) start_attempt();
    if (socket_) check_connection();
    return session_ ? authenticate() : std::nullopt;
  }

  int descriptor() const noexcept { return events_.descriptor(); }

  Error timeout_error() const {
    Error::Details details{.operation = "connect", .peer = to_string(address_)};
    if (session_) {
      details.cause = "it did not finish the handshake by the deadline";
      details.remedy = "Check that the program there is a Verbena listener, and calls accept.";
    } else if (last_failure_) {
      details.cause = "nobody answered by the deadline (" + last_failure_->code().message() + ")";
      details.remedy = last_failure_->remedy();
    } else if (lookup_.is_running()) {
      details.cause = "the host name was not resolved by the deadline";
      details.remedy = "Check the name server, or give an IP address.";
    } else {
      details.cause = "the host did not answer by the deadline";
      details.remedy = socket_error(ETIMEDOUT, {}).remedy();
    }
    return {Errc::timeout, std::move(details)};
  }

 private:
  void pause_until(Deadline when) {
    alarm_ = when;
    events_.set_alarm(when);
  }

  void start_attempt() {
    try {
      candidates_ = lookup_.try_get();
    } catch (const Error& unknown) {
      return attempt_failed(unknown);  // Under an orchestrator, a name appears with its host.
    }
    if (candidates_.empty()) return events_.set_alarm(Deadline::never());
    const SocketAddress& target = candidates_[next_++];
    os::UniqueFd socket = open_socket(target);
    if (!socket ||
        (::connect(socket.get(), target.get(), target.length) != 0 && errno != EINPROGRESS)) {
      return attempt_failed(errno);
    }
    events_.watch(socket.get(), 0, true);
    socket_ = std::move(socket);
    pause_until(next_ < candidates_.size() ? Deadline(address_patience) : Deadline::never());
  }

  void check_connection() {
    int error = ETIMEDOUT;
    if (wait_for(socket_.get(), std::chrono::seconds(0), POLLOUT)) {
      socklen_t length = sizeof error;
      ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &length);
    } else if (!alarm_.expired()) {
      return;
    }
    os::UniqueFd socket = std::move(socket_);
    // With no listener on a local port, TCP can connect a socket to itself.
    if (error == 0 &&
        SocketAddress::local_end(socket.get()).numeric() == candidates_[next_ - 1].numeric()) {
      error = ECONNREFUSED;
    }
    if (error != 0) {
      events_.forget(socket.get());
      return attempt_failed(error);
    }
    events_.watch(socket.get(), 0);
    pause_until(Deadline::never());
    session_ = std::make_unique<Session>(std::move(socket), Role::client, options_, address_);
  }

  std::optional<Link> authenticate() {
    try {
      if (!session_->try_authenticate()) return std::nullopt;
    } catch (const Error& error) {
      events_.forget(session_->descriptor());
      session_.reset();
      if (error.code() != Errc::peer_closed && error.code() != Errc::peer_lost) throw;
      if (drops_++ < retries_after_drop) {
        --next_;
        pause_until(backoff_.next());
      } else {
        attempt_failed(error);
      }
      return std::nullopt;
    }
    events_.forget(session_->descriptor());
    return Link(std::move(session_));
  }

  void attempt_failed(int error) {
    const Error failure = socket_error(error, "connect", to_string(address_));
    if (error == EMFILE || error == ENFILE) throw Error(failure);
    attempt_failed(failure);
  }

  void attempt_failed(const Error& failure) {
    // A refusal says more than another address family's lack of a route.
    if (next_ <= 1 || !last_failure_ || failure.code() == std::errc::connection_refused) {
      last_failure_ = failure;
    }
    if (next_ < candidates_.size()) return pause_until(std::chrono::seconds(0));
    next_ = 0;
    if (if_absent_ == IfAbsent::fail) throw Error(*last_failure_);
    pause_until(backoff_.next());
  }

  Address address_;
  LinkOptions options_;
  IfAbsent if_absent_;
  std::span<SocketAddress> candidates_;
  std::size_t next_ = 0;
  EventSet events_;
  Lookup lookup_{address_, events_};
  Deadline alarm_;
  Backoff backoff_;
  int drops_ = 0;
  std::optional<Error> last_failure_;
  os::UniqueFd socket_;
  std::unique_ptr<Session> session_;
};

Dialer::Dialer(const Address& address, const LinkOptions& options, IfAbsent if_absent)
    : state_(std::make_unique<State>(address, options, if_absent)) {}
Dialer::Dialer(Dialer&&) noexcept = default;
Dialer& Dialer::operator=(Dialer&&) noexcept = default;
Dialer::~Dialer() = default;

std::optional<Link> Dialer::try_finish() { return state_->try_finish(); }

Link Dialer::finish(Deadline deadline) {
  auto link = detail::take_when_readable(descriptor(), deadline, [this] { return try_finish(); });
  if (!link) throw timeout_error();
  return *std::move(link);
}

int Dialer::descriptor() const noexcept { return state_->descriptor(); }
Error Dialer::timeout_error() const { return state_->timeout_error(); }

}  // namespace verbena::net
