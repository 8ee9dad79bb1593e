#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <string_view>

namespace verbena::os {

/// The address of a Unix socket that has no file, and goes when the socket does.
class AbstractName {
 public:
  explicit AbstractName(std::string_view name) noexcept
      : length_(name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1)) {}

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&address_);
  }
  [[nodiscard]] socklen_t size() const noexcept {
    return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length_);
  }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  std::size_t length_;
};

/// Whether the other end of a connected Unix socket has this process's user.
inline bool is_this_user(int socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace verbena::os
