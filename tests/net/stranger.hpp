#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "net/socket.hpp"

namespace verbena::test {

/// A plain, blocking TCP connection to a listener of the test's, which sends `text` and no more.
inline os::UniqueFd connect_stranger(const Address& address, std::string_view text = {}) {
  const net::SocketAddress target = net::resolve(address).front();
  os::UniqueFd socket(::socket(target.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  EXPECT_EQ(::connect(socket.get(), target.get(), target.length), 0);
  if (!text.empty()) {
    EXPECT_EQ(::write(socket.get(), text.data(), text.size()), std::ssize(text));
  }
  return socket;
}

/// Lowers a resource's soft limit until the end of the scope.
class ScopedLimit {
 public:
  ScopedLimit(int resource, rlim_t value) : resource_(resource) {
    ::getrlimit(resource, &before_);
    const rlimit lowered{std::min(value, before_.rlim_max), before_.rlim_max};
    EXPECT_EQ(::setrlimit(resource, &lowered), 0);
  }
  ScopedLimit(const ScopedLimit&) = delete;
  ScopedLimit& operator=(const ScopedLimit&) = delete;
  ~ScopedLimit() { ::setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

}  // namespace verbena::test
