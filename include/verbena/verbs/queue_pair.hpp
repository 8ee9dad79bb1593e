#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <verbena/error.hpp>
#include <verbena/verbs/address_handle.hpp>
#include <verbena/verbs/completion.hpp>
#include <verbena/verbs/device.hpp>
#include <verbena/verbs/endpoint.hpp>
#include <verbena/verbs/flow.hpp>
#include <verbena/verbs/handle.hpp>
#include <verbena/verbs/post_result.hpp>
#include <verbena/verbs/qp_type.hpp>
#include <verbena/verbs/region.hpp>

namespace verbena {

class CompletionQueue;
class Datagram;
class ProtectionDomain;
class SharedReceiveQueue;

/// As a retry count for a receiver that is not ready: never give up.
inline constexpr std::uint8_t retry_forever = 7;

struct QueuePairOptions {
  std::uint32_t send_depth = 128;
  std::uint32_t receive_depth = 128;
  std::uint32_t send_sges = 1;
  std::uint32_t receive_sges = 1;
  /// By default the first of 64, 32 and 0 that the device accepts. `capacity()` has the result.
  std::optional<std::uint32_t> inline_bytes;
  /// Every request completes, whatever its flags.
  bool signal_all = false;

  /// What the peer may do where a region grants it too. Limited to what the type and device have.
  Remote access = Remote::all;
  /// The first packet sequence number, of 24 bits. Random by default.
  std::optional<std::uint32_t> psn;
  /// A ceiling. The path uses the smaller of both sides' values, by default their ports' MTUs.
  std::optional<Mtu> mtu;
  /// A ceiling on reads and atomics in flight, agreed in the same way. By default the device's.
  std::optional<std::uint8_t> read_depth;

  /// How long to wait for an acknowledgement. Rounded up to 4.096 us times a power of two; zero
  /// waits for ever.
  std::chrono::nanoseconds ack_timeout = std::chrono::milliseconds(130);
  /// How often to send again after that, from 0 to 7. Soft-RoCE takes 7 to mean for ever.
  std::uint8_t retries = 6;
  /// How long a sender should pause when no receive is posted here. Rounded up, to at most 655 ms.
  std::chrono::microseconds rnr_delay{640};
  /// How often to send again when the peer has no receive posted: 0 to 6, or `retry_forever`.
  std::uint8_t rnr_retries = retry_forever;

  Route route;

  /// Receives come from here, and not from a queue of its own. The queue pair keeps it alive.
  const SharedReceiveQueue* srq = nullptr;
  /// The Q_Key of a UD queue pair or the access key of a DC target, which senders must present.
  std::uint32_t key = 0x11111111;
  /// Allows an `ExtendedPost`. Needs `Feature::extended_post`.
  bool extended = false;
};

enum class QpState {
  reset = IBV_QPS_RESET,
  init = IBV_QPS_INIT,
  ready_to_receive = IBV_QPS_RTR,
  ready_to_send = IBV_QPS_RTS,
  send_queue_drained = IBV_QPS_SQD,
  send_queue_error = IBV_QPS_SQE,
  error = IBV_QPS_ERR,
};

/// What the two sides of a handshake settled on: for each, the smaller of their values.
struct Path {
  Mtu mtu = Mtu::bytes_1024;
  std::uint8_t read_depth = 0;
  std::uint32_t max_message_bytes = 0;
};

namespace detail {

struct QueuePairState;

/// What a queue pair offers whatever its type, before the handshake and after.
class QueuePairBase : public Handle<ibv_qp, QueuePairState> {
 public:
  using Handle::Handle;

  std::uint32_t number() const noexcept { return native()->qp_num; }
  /// What to give to the peer.
  const Endpoint& endpoint() const noexcept;
  /// The depths, SGEs and inline bytes that the device granted: at least what was asked for.
  const ibv_qp_cap& capacity() const noexcept;

  const Context& context() const noexcept;
  /// These are empty for an XRC target.
  const ProtectionDomain& pd() const noexcept;
  const CompletionQueue& send_cq() const noexcept;
  const CompletionQueue& receive_cq() const noexcept;

  /// These ask the device.
  ibv_qp_attr query() const;
  QpState query_state() const;

  /// `ibv_modify_qp`, for what the options do not cover.
  void modify(const ibv_qp_attr& attributes, int mask) const;

  /// Moves it to the error state, so every request that is posted completes as `Status::flushed`.
  std::error_code set_error() const noexcept;

 protected:
  void connect(const Endpoint& remote) const;
  void record_peer(const Endpoint& remote) const;
  AddressHandle address(const Endpoint& to, const Route& route) const;
  AddressHandle address(const Datagram& sender) const;
  Flow attach(const FlowRule& rule) const;
  const Endpoint& peer() const noexcept;
  const Path& path() const noexcept;
  Error error(Status status, std::uint32_t vendor_error, Error::Details details) const;
};

}  // namespace detail

/// A queue pair that is ready for requests. Destroying it abandons those in flight: they touch
/// memory no more, and may leave no completion.
///
/// Thread safety: any call from any thread, as in libibverbs.
template <QpType Type>
class QueuePair : public detail::QueuePairBase {
 public:
  static constexpr QpType type = Type;
  static constexpr bool has_receive_queue =
      Type == QpType::rc || Type == QpType::uc || Type == QpType::ud || Type == QpType::raw_packet;

  QueuePair() noexcept = default;

  /// Posts a `SendRequest` or `ReceiveRequest` and those chained to it. The requests may be
  /// changed or destroyed at once; their memory is the device's until they complete.
  template <class Request>
  auto post(Request&& request) const noexcept -> decltype(request.post_on(*this)) {
    return request.post_on(*this);
  }

  PostResult<ibv_send_wr> post(ibv_send_wr& chain) const noexcept
    requires(is_initiator(Type) && Type != QpType::dc_initiator)
  {
    ibv_send_wr* rejected;
    const int error = ibv_post_send(native(), &chain, &rejected);
    return {error, error == 0 ? nullptr : rejected};
  }

  PostResult<ibv_recv_wr> post(ibv_recv_wr& chain) const noexcept
    requires has_receive_queue
  {
    ibv_recv_wr* rejected;
    const int error = ibv_post_recv(native(), &chain, &rejected);
    return {error, error == 0 ? nullptr : rejected};
  }

  /// The way to another UD queue pair, or to a DC target. `route` overrides this one's own.
  AddressHandle address(const Endpoint& to, const Route& route = {}) const
    requires(needs_address(Type))
  {
    return QueuePairBase::address(to, route);
  }

  /// The way back to a datagram's sender. A datagram does not tell the sender's Q_Key, so this
  /// assumes that it is this queue pair's; `AddressHandle::sibling` sets another.
  AddressHandle address(const Datagram& sender) const
    requires(Type == QpType::ud)
  {
    return QueuePairBase::address(sender);
  }

  /// Steers matching frames here while the result lives. Without a rule, none arrive.
  [[nodiscard]] Flow attach(const FlowRule& rule) const
    requires(Type == QpType::raw_packet)
  {
    return QueuePairBase::attach(rule);
  }

  /// The other side of the handshake.
  using QueuePairBase::path;
  using QueuePairBase::peer;

  /// A failed completion in words: the operation, both ends, and the likely causes. Give the
  /// `operation`, and the `peer` and `rank` if you know the peer by a better name than its address.
  Error error(const Completion& failed, Error::Details details = {}) const {
    return QueuePairBase::error(failed.status(), failed.vendor_error(), std::move(details));
  }
  Error error(Status status, Error::Details details = {}) const {
    return QueuePairBase::error(status, 0, std::move(details));
  }

 private:
  template <QpType>
  friend class PreparedQueuePair;
  friend class ProtectionDomain;

  explicit QueuePair(QueuePairBase&& base) noexcept : QueuePairBase(std::move(base)) {}
};

/// A connected queue pair before its handshake. Nothing can be posted on it.
template <QpType Type>
class PreparedQueuePair : public detail::QueuePairBase {
 public:
  PreparedQueuePair() noexcept = default;
  explicit PreparedQueuePair(QueuePairBase&& base) noexcept : QueuePairBase(std::move(base)) {}

  /// Connects to `remote`, agreeing the MTU and read depth. It sends nothing and does not wait, so
  /// the peer may not be ready yet. If it throws, this object can try again.
  [[nodiscard]] QueuePair<Type> handshake(const Endpoint& remote) && {
    connect(remote);
    return QueuePair<Type>(std::move(*this));
  }

  /// For a queue pair that something else, such as rdma_cm, has brought to ready-to-send.
  [[nodiscard]] QueuePair<Type> assume_connected(const Endpoint& remote) && {
    record_peer(remote);
    return QueuePair<Type>(std::move(*this));
  }
};

using RcQueuePair = QueuePair<QpType::rc>;
using UcQueuePair = QueuePair<QpType::uc>;
using UdQueuePair = QueuePair<QpType::ud>;

}  // namespace verbena
