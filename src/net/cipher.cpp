#include "net/cipher.hpp"

#include <sodium.h>

#include <algorithm>
#include <cstring>
#include <format>

namespace verbena::net {
namespace {

constexpr std::uint8_t version = 1;
constexpr std::size_t version_offset = 5;
constexpr std::size_t nonce_offset = 6;

static_assert(Cipher::tag_bytes == crypto_aead_chacha20poly1305_ietf_ABYTES);

std::array<char, nonce_offset> preamble(Role role) {
  return {'V', 'B', 'N', 'A', static_cast<char>(role), version};
}

Role opposite(Role role) { return role == Role::client ? Role::server : Role::client; }

unsigned char* raw(std::byte* bytes) { return reinterpret_cast<unsigned char*>(bytes); }
const unsigned char* raw(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}

[[noreturn]] void refuse_hello(const std::string& peer, std::string cause, std::string remedy) {
  throw Error(Errc::protocol_violation, {.operation = "handshake",
                                         .peer = peer,
                                         .cause = std::move(cause),
                                         .remedy = std::move(remedy)});
}

[[noreturn]] void refuse_stranger(const std::string& peer) {
  refuse_hello(peer, "it does not speak Verbena's protocol", "Check the address and the port.");
}

}  // namespace

Cipher::Cipher(Role role, const Secret& secret, std::string purpose)
    : role_(role), secret_(secret), purpose_(std::move(purpose)) {
  std::memcpy(hello_.data(), preamble(role).data(), nonce_offset);
  ::randombytes_buf(&hello_[nonce_offset], hello_bytes - nonce_offset);
}

Cipher::~Cipher() {
  ::sodium_memzero(&out_, sizeof out_);
  ::sodium_memzero(&in_, sizeof in_);
}

void Cipher::check_hello(std::span<const std::byte> start, const std::string& peer) const {
  if (start.empty()) return;
  const std::size_t known = std::min(start.size(), version_offset);
  if (std::memcmp(start.data(), preamble(opposite(role_)).data(), known) != 0) {
    refuse_stranger(peer);
  }
  if (start.size() > version_offset && start[version_offset] != std::byte{version}) {
    refuse_hello(peer,
                 std::format("it speaks version {} of the protocol, and this side version {}",
                             static_cast<int>(start[version_offset]), version),
                 "Use the same release of Verbena on both sides.");
  }
}

void Cipher::agree(std::span<const std::byte> theirs, const std::string& peer) {
  check_hello(theirs, peer);
  if (theirs.size() != hello_bytes) refuse_stranger(peer);
  // Each direction's key covers both hellos, its sender's first.
  const auto key = [this](std::span<const std::byte> first, std::span<const std::byte> second) {
    return secret_.derive(purpose_, ByteWriter().put_bytes(first).put_bytes(second).bytes());
  };
  out_.key = key(hello_, theirs);
  in_.key = key(theirs, hello_);
}

void Cipher::seal(std::span<const std::byte> message, Bytes& out) {
  const std::size_t start = out.size();
  out.resize(start + message.size() + tag_bytes);
  ::crypto_aead_chacha20poly1305_ietf_encrypt(raw(&out[start]), nullptr, raw(message.data()),
                                              message.size(), nullptr, 0, nullptr,
                                              out_.counter.data(), out_.key.data());
  ::sodium_increment(out_.counter.data(), out_.counter.size());
}

std::optional<Bytes> Cipher::open(std::span<const std::byte> sealed) {
  if (sealed.size() < tag_bytes) return std::nullopt;
  Bytes message(sealed.size() - tag_bytes);
  if (::crypto_aead_chacha20poly1305_ietf_decrypt(raw(message.data()), nullptr, nullptr,
                                                  raw(sealed.data()), sealed.size(), nullptr, 0,
                                                  in_.counter.data(), in_.key.data()) != 0) {
    return std::nullopt;
  }
  ::sodium_increment(in_.counter.data(), in_.counter.size());
  return message;
}

Error Cipher::wrong_secret(const std::string& peer) const {
  return {Errc::authentication_failed,
          {.operation = "handshake",
           .peer = peer,
           .cause = "the two sides have different secrets, or belong to different jobs",
           .remedy = std::format("This side's secret came from {}. Copy ~/.verbena-secret to every "
                                 "host, or set VERBENA_SECRET to the same text on each.",
                                 secret_.origin())}};
}

}  // namespace verbena::net
