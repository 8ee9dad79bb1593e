#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include <verbena/net/link.hpp>

#include "net/cipher.hpp"
#include "os/unique_fd.hpp"

namespace verbena::net {

/// `options`, with the user's secret if they have none.
LinkOptions with_secret(LinkOptions options);

/// Either side of the protocol on one connected socket: the handshake, then frames. No call blocks.
/// It never reads past the current frame, so a frame that waits keeps the socket readable.
class Session {
 public:
  /// `options` must hold a secret.
  Session(os::UniqueFd socket, Role role, const LinkOptions& options, Address peer);

  /// Returns whether both sides have proved the secret. Call it again when the socket is readable.
  bool try_authenticate();
  bool has_greeted() const noexcept { return stage_ != Stage::hello; }

  void post(std::span<const std::byte> frame);
  bool try_flush();
  std::optional<Bytes> try_receive();

  int descriptor() const noexcept { return socket_.get(); }
  bool has_queued() const noexcept { return !output_.empty(); }
  const Address& peer() const noexcept { return peer_; }

  Error error(std::error_code code, std::string cause, std::string remedy = {}) const;

 private:
  enum class Stage { hello, proof, open };

  bool try_hello();
  bool try_proof();
  void queue(std::span<const std::byte> plain);
  /// Reads until `input_` holds `count` bytes, and returns whether it does.
  bool fill(std::size_t count);
  Error broken(int error_number) const;

  os::UniqueFd socket_;
  Role role_;
  Address peer_;
  std::size_t max_frame_bytes_;
  Cipher cipher_;
  Stage stage_ = Stage::hello;
  Bytes input_;
  std::size_t filled_ = 0;
  Bytes output_;
  std::size_t written_ = 0;
};

}  // namespace verbena::net
