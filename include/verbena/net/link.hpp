#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <verbena/deadline.hpp>
#include <verbena/net/address.hpp>
#include <verbena/net/secret.hpp>
#include <verbena/verbs/serialize.hpp>

namespace verbena::net {

class Session;

struct LinkOptions {
  /// By default `Secret::load()`.
  std::optional<Secret> secret;
  /// Both sides must give the same, so that two protocols or two jobs never mix.
  std::string purpose = "link";
  /// A longer frame is refused, before any memory is taken for it.
  std::size_t max_frame_bytes = std::size_t{16} << 20;
};

/// A TCP connection whose two ends have proved the secret to each other. It carries whole frames,
/// encrypted, which cannot be forged, replayed or reordered. `Dialer` and `Acceptor` make links.
///
/// Calls throw `Errc::peer_closed` at the end of the stream, and `Errc::peer_lost` if it breaks.
/// A missed deadline loses nothing.
///
/// Thread safety: one thread at a time.
class Link {
 public:
  explicit Link(std::unique_ptr<Session> session) noexcept;
  Link(Link&&) noexcept;
  Link& operator=(Link&&) noexcept;
  /// Drops what is still queued: `flush` first.
  ~Link();

  /// Queues a frame and writes as much as the socket takes. Never blocks.
  void post(std::span<const std::byte> frame);
  /// Writes more, and returns whether the queue is empty.
  bool try_flush();
  /// Writes more, and returns the next frame if all of it has arrived.
  std::optional<Bytes> try_receive();

  void send(std::span<const std::byte> frame, Deadline deadline = {});
  void flush(Deadline deadline = {});
  Bytes receive(Deadline deadline = {});

  /// The socket. Wait until it is readable, or also writable while `has_queued()`.
  int descriptor() const noexcept;
  bool has_queued() const noexcept;

  const Address& peer() const noexcept;
  /// This side's numeric address on the route to the peer.
  Address local() const;

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace verbena::net
