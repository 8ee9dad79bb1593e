#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <utility>

#include <verbena/verbs/handle.hpp>

namespace verbena {

namespace detail {
struct AddressState;
}

/// Where a UD queue pair or a DC initiator sends to: the way to a port, and a queue pair there.
/// Made by `QueuePair::address`. It must live until the requests that name it have completed.
///
/// Thread safety: any call from any thread.
class AddressHandle : public detail::Handle<ibv_ah, detail::AddressState> {
 public:
  AddressHandle() noexcept = default;
  AddressHandle(Handle route, std::uint32_t qp_number, std::uint32_t key) noexcept
      : Handle(std::move(route)), qp_number_(qp_number), key_(key) {}

  std::uint32_t qp_number() const noexcept { return qp_number_; }
  /// The Q_Key, or the DC target's access key.
  std::uint32_t key() const noexcept { return key_; }

  /// Another queue pair behind the same port. This makes no new object on the device.
  AddressHandle sibling(std::uint32_t qp_number, std::uint32_t key) const noexcept {
    return {{state(), native()}, qp_number, key};
  }

 private:
  std::uint32_t qp_number_ = 0;
  std::uint32_t key_ = 0;
};

}  // namespace verbena
