#pragma once

#include <future>
#include <memory>
#include <span>
#include <vector>

#include "net/event_set.hpp"
#include "net/socket.hpp"

namespace verbena::net {

/// `resolve` without blocking. The system's resolver has no deadline, so a host name is looked up
/// on a thread of its own, which is left to finish alone if nobody waits for it any more.
class Lookup {
 public:
  /// `events` is readable when a look-up has ended, and must outlive this.
  Lookup(Address address, EventSet& events) : address_(std::move(address)), events_(events) {}
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;
  ~Lookup();

  /// Empty until the addresses are known. Throws what `resolve` does, and then starts again.
  std::span<SocketAddress> try_get();

  bool is_running() const noexcept { return result_.valid(); }

 private:
  void start();

  Address address_;
  EventSet& events_;
  std::vector<SocketAddress> found_;
  std::future<std::vector<SocketAddress>> result_;
  std::shared_ptr<os::UniqueFd> signal_;
};

}  // namespace verbena::net
