#include <verbena/net/link.hpp>

#include "net/event_set.hpp"
#include "net/session.hpp"
#include "net/socket.hpp"

namespace verbena::net {

Link::Link(std::unique_ptr<Session> session) noexcept : session_(std::move(session)) {}
Link::Link(Link&&) noexcept = default;
Link& Link::operator=(Link&&) noexcept = default;
Link::~Link() = default;

void Link::post(std::span<const std::byte> frame) { session_->post(frame); }
bool Link::try_flush() { return session_->try_flush(); }
std::optional<Bytes> Link::try_receive() { return session_->try_receive(); }

void Link::send(std::span<const std::byte> frame, Deadline deadline) {
  post(frame);
  flush(deadline);
}

void Link::flush(Deadline deadline) {
  while (!try_flush()) {
    if (deadline.expired()) throw session_->error(Errc::timeout, "it did not read by the deadline");
    wait_for(descriptor(), deadline, POLLOUT);
  }
}

Bytes Link::receive(Deadline deadline) {
  for (;;) {
    if (auto frame = try_receive()) return *std::move(frame);
    if (deadline.expired()) throw session_->error(Errc::timeout, "it did not send by the deadline");
    wait_for(descriptor(), deadline, has_queued() ? POLLIN | POLLOUT : POLLIN);
  }
}

int Link::descriptor() const noexcept { return session_->descriptor(); }
bool Link::has_queued() const noexcept { return session_->has_queued(); }
const Address& Link::peer() const noexcept { return session_->peer(); }
Address Link::local() const { return SocketAddress::local_end(descriptor()).numeric(); }

}  // namespace verbena::net
