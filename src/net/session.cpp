#include "net/session.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <format>
#include <limits>

namespace verbena::net {
namespace {

using Length = std::uint32_t;

}  // namespace

LinkOptions with_secret(LinkOptions options) {
  if (!options.secret) options.secret = Secret::load();
  return options;
}

Session::Session(os::UniqueFd socket, Role role, const LinkOptions& options, Address peer)
    : socket_(std::move(socket)),
      role_(role),
      peer_(std::move(peer)),
      max_frame_bytes_(
          std::min<std::size_t>(options.max_frame_bytes, std::numeric_limits<Length>::max())),
      cipher_(role, options.secret.value(),  // NOLINT(bugprone-unchecked-optional-access)
              options.purpose) {
  if (role == Role::client) queue(cipher_.hello());
}

bool Session::try_authenticate() {
  // The handshake's few bytes always fit in a new socket's buffer, so nobody waits for room.
  try_flush();
  if (stage_ == Stage::hello && try_hello()) stage_ = Stage::proof;
  if (stage_ == Stage::proof && try_proof()) stage_ = Stage::open;
  return stage_ == Stage::open;
}

bool Session::try_hello() {
  const bool whole = fill(Cipher::hello_bytes);
  cipher_.check_hello({input_.data(), filled_}, to_string(peer_));
  if (!whole) return false;
  cipher_.agree(input_, to_string(peer_));
  filled_ = 0;
  // The client proves itself first, so whoever merely connects gets nothing to guess against.
  if (role_ == Role::client) {
    cipher_.seal({}, output_);
  } else {
    queue(cipher_.hello());
  }
  try_flush();
  return true;
}

bool Session::try_proof() {
  if (!fill(Cipher::tag_bytes)) return false;
  filled_ = 0;
  const bool proved = cipher_.open(input_).has_value();
  if (role_ == Role::server) {
    if (proved) {
      cipher_.seal({}, output_);
    } else {
      queue(Bytes(Cipher::tag_bytes));  // A proof that fails tells the client what is wrong.
    }
    try_flush();
  }
  if (!proved) throw cipher_.wrong_secret(to_string(peer_));
  return true;
}

void Session::queue(std::span<const std::byte> plain) { output_.append_range(plain); }

void Session::post(std::span<const std::byte> frame) {
  if (frame.size() > max_frame_bytes_) {
    throw error(Errc::message_too_large, std::format("a frame of {} bytes is over the limit of {}",
                                                     frame.size(), max_frame_bytes_));
  }
  queue(serialize(static_cast<Length>(frame.size())));
  cipher_.seal(frame, output_);
  try_flush();
}

bool Session::try_flush() {
  while (written_ < output_.size()) {
    const ssize_t count =
        ::send(socket_.get(), &output_[written_], output_.size() - written_, MSG_NOSIGNAL);
    if (count < 0) {
      if (errno == EAGAIN) return false;
      throw broken(errno);
    }
    written_ += static_cast<std::size_t>(count);
  }
  output_.clear();
  written_ = 0;
  return true;
}

std::optional<Bytes> Session::try_receive() {
  try_flush();
  if (!fill(sizeof(Length))) return std::nullopt;
  const std::size_t length = ByteReader(input_).get<Length>();
  if (length > max_frame_bytes_) {
    throw error(Errc::message_too_large,
                std::format("it announced a frame of {} bytes, over the limit of {}", length,
                            max_frame_bytes_));
  }
  if (!fill(sizeof(Length) + length + Cipher::tag_bytes)) return std::nullopt;
  auto frame = cipher_.open(std::span(input_).subspan(sizeof(Length)));
  if (!frame) throw error(Errc::authentication_failed, "a frame was changed on its way");
  filled_ = 0;
  return frame;
}

bool Session::fill(std::size_t count) {
  if (filled_ < count) input_.resize(count);
  while (filled_ < count) {
    const ssize_t got = ::recv(socket_.get(), &input_[filled_], count - filled_, 0);
    if (got < 0) {
      if (errno == EAGAIN) return false;
      throw broken(errno);
    }
    if (got == 0) {
      if (filled_ == 0) throw error(Errc::peer_closed, "it closed the connection");
      if (stage_ == Stage::hello) cipher_.check_hello({input_.data(), filled_}, to_string(peer_));
      throw error(Errc::peer_lost, "it closed the connection in the middle of a message");
    }
    filled_ += static_cast<std::size_t>(got);
  }
  return true;
}

Error Session::error(std::error_code code, std::string cause, std::string remedy) const {
  return {code,
          {.operation = stage_ == Stage::open ? "exchange" : "handshake",
           .peer = to_string(peer_),
           .cause = std::move(cause),
           .remedy = std::move(remedy)}};
}

Error Session::broken(int error_number) const {
  return error(Errc::peer_lost, errno_code(error_number).message(),
               "The peer has exited, or the network between the hosts has failed.");
}

}  // namespace verbena::net
