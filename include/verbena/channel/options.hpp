#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <verbena/error.hpp>
#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

class Context;
class Poller;
class Reactor;

/// Names a `Poller` in options. It stays valid when the poller is moved or destroyed.
struct PollerRef {
  PollerRef() noexcept = default;
  PollerRef(const Poller& poller) noexcept;

  std::shared_ptr<Reactor> reactor;
};

/// Which peers a waiting channel checks on, with a write of no bytes.
enum class Probe {
  /// Those whose endpoint allows writes, once they are known to be ready.
  automatic,
  /// Also a foreign peer, from the start. That is fatal if it allows no writes or is not ready.
  always,
  never,
};

struct ChannelOptions {
  /// How many sends, writes, reads and atomics may be in flight. 256, or 60 under a `Poller`.
  std::optional<std::uint32_t> send_depth;
  /// How many receives may be posted, with the same default.
  std::optional<std::uint32_t> receive_depth;
  /// The longest list of slices in one send or receive. 4, or the device's limit if that is less.
  std::optional<std::uint32_t> max_slices;

  /// The channel shares this poller's completion queues, and has no descriptor of its own.
  PollerRef poller;
  /// Comes back in the poller's events.
  std::uint64_t token = 0;

  /// What errors call the peer. By default its address.
  std::string peer;
  /// What `Error::rank()` gives.
  std::optional<Rank> rank;

  Probe probe = Probe::automatic;
  /// One second, or 250 ms on the embedded device, where a probe costs next to nothing. The
  /// channels of a poller all use the shortest of their intervals.
  std::optional<std::chrono::milliseconds> probe_interval;

  /// MTU, timeouts, route and the like. Its depths and SGE counts give way to those above.
  QueuePairOptions queue_pair;

  /// `probe_interval`, or its default on that device.
  std::chrono::milliseconds probe_interval_on(const Context& context) const noexcept;
};

/// For a send or a write.
struct SendOptions {
  /// Reaches the peer with the receive that this consumes; with it, a write consumes one too.
  std::optional<std::uint32_t> immediate;
  /// Starts only once earlier reads and atomics have finished. Needed if it uses their results or
  /// changes what they read.
  bool fence = false;
  /// Wakes a foreign receiver that waits for solicited events only.
  bool solicited = false;
  /// Asks for a completion of its own. Otherwise its end is learnt from a later request's, so that
  /// waiting for it may also wait for requests that were posted after it.
  bool signal = false;
};

/// For a read or an atomic, with the meanings of `SendOptions`.
struct ReadOptions {
  bool fence = false;
  bool signal = false;
};

/// What a receive brought.
struct Received {
  std::size_t bytes = 0;
  std::optional<std::uint32_t> immediate;
  /// A write with an immediate consumed the receive: `bytes` went to where it aimed, and the
  /// receive's own memory is untouched.
  bool is_write = false;
};

struct WriteItem {
  Slice<const std::byte> from;
  RemoteBytes to;
};

struct ReadItem {
  Slice<std::byte> into;
  RemoteBytes from;
};

enum class ChannelState {
  open,
  closed,       ///< By this side's `close`.
  peer_closed,  ///< By the peer's, and all that it sent has been received.
  failed,       ///< By an error, a deadline or a cancellation.
};

/// Totals since the channel was made. Receives count when they complete, the rest when posted.
struct ChannelCounters {
  std::uint64_t sends = 0;
  std::uint64_t receives = 0;
  std::uint64_t writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t atomics = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_written = 0;
  std::uint64_t bytes_read = 0;

  // What the device saw on the send queue.
  std::uint64_t work_requests = 0;
  std::uint64_t doorbells = 0;
  std::uint64_t completions = 0;
  /// Writes of no bytes: to check on the peer, or to learn that earlier requests have finished.
  std::uint64_t probes = 0;
};

}  // namespace verbena
