#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>
#include <span>
#include <string>

#include <verbena/verbs/context.hpp>
#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/serialize.hpp>

#include "net/socket.hpp"

/// librdmacm, with owners for its objects. It is given queue pairs by number only, so they may
/// belong to any context of the device, and not just to the ones that librdmacm opens.
#include "os/creator.hpp"

namespace verbena::net {

/// A copy of an event. The event itself is acknowledged at once, as it would block its id's end.
struct CmEvent {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;
  /// Its `private_data` is null.
  rdma_conn_param parameters;
  /// The transport may have padded it with zeros.
  Bytes data;
};

class CmEvents {
 public:
  CmEvents();

  int descriptor() const noexcept { return channel_->fd; }
  /// Never blocks.
  std::optional<CmEvent> next();

 private:
  friend class CmId;

  std::shared_ptr<rdma_event_channel> channel_;
};

/// One listening address or one connection. Destroying it disconnects.
class CmId {
 public:
  explicit CmId(const CmEvents& events);
  /// Takes over the id of a connection request.
  CmId(const CmEvents& events, rdma_cm_id* requested) noexcept;
  CmId(const CmId&) = delete;
  CmId& operator=(const CmId&) = delete;
  ~CmId();

  rdma_cm_id* native() const noexcept { return id_; }
  Address peer() const;

  void set_traffic_class(const Context& context, const Route& route) const;
  /// Throws `Errc::unreachable` unless the connection runs through the context's device and port.
  void expect_device(const Context& context, const Address& peer) const;

  /// Brings `qp` to ready-to-send on this connection, and returns what is known of the other end.
  /// On iWARP the driver does the last steps as the connection is made. The path's MTU is
  /// lowered to `most`, which must be the same on both sides.
  Endpoint connect(const detail::QueuePairBase& qp, const QueuePairOptions& options,
                   Mtu most) const;

  /// For an established connection: moves its events to a descriptor that the whole process shares
  /// and nobody reads, so that it needs none of its own.
  void park();

 private:
  std::shared_ptr<rdma_event_channel> channel_;
  rdma_cm_id* id_ = nullptr;
  os::Creator creator_;
};

/// Throws for a librdmacm call that returned other than zero.
void check_cm(int result, std::string operation, std::string peer = {});

/// Throws `Errc::unsupported` for a device that the kernel does not know.
void require_cm(const Context& context);

}  // namespace verbena::net
