#pragma once

#include <rdma/rdma_cma.h>

#include <cerrno>

#include "preload/cm/address.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {

class Id;

/// The real library's id behind one of the preload's. A program holds its id before it names an
/// address, so it keeps the preload's, whose public fields follow the twin's. A twin is always
/// asynchronous, on the hub's channel. Needs the hub's lock.
class Twin {
 public:
  Twin(Id& owner, rdma_event_channel& channel);
  /// Takes over the id of a connection request.
  Twin(Id& owner, rdma_cm_id& real) noexcept;
  ~Twin();
  Twin(const Twin&) = delete;
  Twin& operator=(const Twin&) = delete;

  /// Calls a function of the real library on the twin.
  template <class... Params, class... Args>
  void call(int (*function)(rdma_cm_id*, Params...), Args... args) {
    show_queues();
    if (function(real_, args...) != 0) refuse(errno, "the real librdmacm failed");
    mirror();
  }
  /// Follows a change of the owner's queue pair or SRQ, which the real library acts on.
  void show_queues() noexcept;
  [[nodiscard]] const rdma_cm_id& real() const noexcept { return *real_; }

  /// Passes the channel's events on to the owners of the twins.
  static void relay_events(rdma_event_channel& channel);
  static bool real_device_has(const IpAddress& address, rdma_event_channel& channel);

 private:
  void mirror() noexcept;

  Id& owner_;
  rdma_cm_id* real_ = nullptr;
};

}  // namespace verbena::preload
