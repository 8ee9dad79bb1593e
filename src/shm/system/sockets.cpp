#include "shm/system/sockets.hpp"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstring>

#include "os/unix_socket.hpp"
#include "shm/system/refusal.hpp"

namespace verbena::shm {
namespace {

/// Raise it with any change to fabric/layout.hpp, so that different layouts never meet.
constexpr int fabric_version = 2;

/// It does not allocate, since the data path rings doorbells.
os::AbstractName socket_name(const char* kind, uid_t user, std::uint64_t number) noexcept {
  std::array<char, 64> name{};
  return os::AbstractName({name.data(), std::format_to(name.data(), "verbena-shm{}/{}/{}/{:x}",
                                                       fabric_version, kind, user, number)});
}

os::AbstractName doorbell_name(std::uint64_t number) noexcept {
  return socket_name("bell", 0, number);
}
os::AbstractName node_name(std::uint32_t id) noexcept {
  return socket_name("node", ::geteuid(), id);
}

/// One byte with room for one descriptor.
struct FileMessage {
  FileMessage() = default;
  FileMessage(const FileMessage&) = delete;
  FileMessage& operator=(const FileMessage&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

int open_socket(int type) noexcept { return ::socket(AF_UNIX, type | SOCK_CLOEXEC, 0); }

// Programs cancel their completion threads, and only the wait for an event may act on that. So
// rings that do not block bypass the C library, whose calls are cancellation points.
bool receive_ring(int socket, int flags) noexcept {
  char byte = 0;
  return ::syscall(SYS_recvfrom, socket, &byte, 1L, flags, nullptr, nullptr) >= 0;
}

}  // namespace

Doorbell::Doorbell() : socket_(checked(open_socket(SOCK_DGRAM), "socket")), number_(0) {
  checked(::getrandom(&number_, sizeof number_, 0), "getrandom");
  const auto name = doorbell_name(number_);
  checked(::bind(fd(), name.get(), name.size()), "bind");
}

void Doorbell::ring(std::uint64_t number) const noexcept {
  const auto name = doorbell_name(number);
  const auto send_from = [&](int socket) {
    return ::syscall(SYS_sendto, socket, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, name.get(),
                     name.size()) >= 0;
  };
  // Rings that others have left unread count against the sending socket's buffer. If a fresh
  // socket fails too, the listener's own queue is full, and so readable.
  if (!send_from(fd()) && errno == EAGAIN) send_from(UniqueFd(open_socket(SOCK_DGRAM)).get());
}

bool Doorbell::wait() const {
  char byte = 0;
  return ::recv(fd(), &byte, 1, 0) >= 0;
}

void Doorbell::silence() const noexcept {
  while (receive_ring(fd(), MSG_DONTWAIT)) {
  }
}

UniqueFd listen_as_node(std::uint32_t id) {
  UniqueFd listener(checked(open_socket(SOCK_STREAM | SOCK_NONBLOCK), "socket"));
  const auto name = node_name(id);
  const int bound = ::bind(listener.get(), name.get(), name.size());
  if (bound != 0 && errno == EADDRINUSE) return {};
  checked(bound, "bind");
  checked(::listen(listener.get(), SOMAXCONN), "listen");
  return listener;
}

bool hand_out(int listener, int file) noexcept {
  for (;;) {
    const int accepted = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (accepted < 0) return errno == EAGAIN;
    const UniqueFd caller(accepted);
    if (!os::is_this_user(accepted)) continue;

    FileMessage message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_len = CMSG_LEN(sizeof file);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
    ::sendmsg(accepted, &message.header, MSG_NOSIGNAL);
  }
}

Obtained call_node(std::uint32_t id) noexcept {
  const int socket = open_socket(SOCK_STREAM | SOCK_NONBLOCK);
  if (socket < 0) return {.error = errno};
  UniqueFd call(socket);
  const auto name = node_name(id);
  if (::connect(socket, name.get(), name.size()) != 0) return {.error = errno};
  if (!os::is_this_user(socket)) return {.error = ECONNREFUSED};
  return {.fd = std::move(call)};
}

Obtained collect_file(int call) noexcept {
  FileMessage message;
  const ssize_t received = ::recvmsg(call, &message.header, MSG_CMSG_CLOEXEC);
  if (received < 0 && errno == EAGAIN) return {.error = EAGAIN};
  if (received <= 0) return {.error = ECONNREFUSED};
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr) return {.error = EMFILE};  // The kernel had no number to give it.
  int file = -1;
  std::memcpy(&file, CMSG_DATA(rights), sizeof file);
  return {.fd = UniqueFd(file)};
}

}  // namespace verbena::shm
