// Both sides of the handshake, and the frames after it, on socket pairs.

#include <sys/socket.h>

#include <array>

#include "fuzz/fuzz.hpp"
#include "net/session.hpp"

namespace verbena::fuzz {
namespace {

using net::Cipher;
using net::Role;

enum class Opponent : std::uint8_t { stranger, wire, insider };

constexpr std::size_t frame_limit = 200;
constexpr std::size_t handshake_bytes = Cipher::hello_bytes + Cipher::tag_bytes;

const Secret& shared_secret() {
  static const Secret secret = Secret::from_text("the fuzzer's secret");
  return secret;
}

Role other(Role role) { return role == Role::client ? Role::server : Role::client; }

/// A session, and the far end of its socket.
class Side {
 public:
  explicit Side(Role role) : Side(role, socket_pair()) {}

  void feed(View bytes) {
    FUZZ_ASSERT(::send(far_.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
    advance();
  }

  void hang_up() {
    ::shutdown(far_.get(), SHUT_WR);
    advance();
    FUZZ_ASSERT(has_failed);
  }

  /// Up to `most` bytes of what it has sent.
  Bytes output(std::size_t most) {
    Bytes bytes(most);
    const ssize_t count = ::recv(far_.get(), bytes.data(), most, 0);
    bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    return bytes;
  }

  net::Session session;
  bool is_open = false;
  bool has_failed = false;
  std::vector<Bytes> frames;

 private:
  using Ends = std::array<os::UniqueFd, 2>;

  Side(Role role, Ends ends)
      : session(std::move(ends[0]), role, {shared_secret(), "fuzz", frame_limit}, {"peer", 1}),
        far_(std::move(ends[1])) {
    advance();
  }

  static Ends socket_pair() {
    std::array<int, 2> ends{};
    FUZZ_ASSERT(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    return {os::UniqueFd(ends[0]), os::UniqueFd(ends[1])};
  }

  void advance() {
    if (has_failed) return;
    has_failed = !unless_refused({Errc::protocol_violation, Errc::authentication_failed,
                                  Errc::message_too_large, Errc::peer_closed, Errc::peer_lost},
                                 [this] { return take_all(); });
  }

  bool take_all() {
    is_open = session.try_authenticate();
    while (auto frame = is_open ? session.try_receive() : std::nullopt) {
      FUZZ_ASSERT(frame->size() <= frame_limit);
      frames.push_back(*std::move(frame));
    }
    return is_open;
  }

  os::UniqueFd far_;
};

/// Someone without the secret sends what it likes. It never gets in, and a listener gives it
/// nothing to test guesses against.
bool meet_stranger(Role role, Choices input) {
  Side side(role);
  const std::size_t piece = input.get<std::uint8_t>() + 1U;
  while (!input.rest().empty() && !side.has_failed) side.feed(input.take(piece));
  const bool is_waiting = !side.has_failed;
  side.hang_up();
  FUZZ_ASSERT(!side.is_open);
  if (role == Role::server) {
    const Bytes sent = side.output(1000);
    Choices answer(sent);
    answer.take(Cipher::hello_bytes);
    FUZZ_ASSERT(std::ranges::count(answer.rest(), std::byte{0}) == std::ssize(answer.rest()));
  }
  return is_waiting;
}

/// Two honest sides, on a wire that cuts their bytes into pieces and may change one byte on its way
/// to `victim`. What lies before that byte arrives, and nothing from there on.
bool cross_wire(Role role, Choices input) {
  Side victim(role);
  Side sender(other(role));
  const std::size_t piece = input.get<std::uint8_t>() + 8U;
  const std::size_t place = input.get<std::uint16_t>();
  const auto mask = input.get<std::byte>();
  const std::size_t intact = mask == std::byte{0} ? SIZE_MAX : place;

  std::size_t carried = 0;
  const auto carry = [&] {
    for (bool moved = true; moved && !victim.has_failed;) {
      Bytes forth = sender.output(piece);
      if (place >= carried && place - carried < forth.size()) forth[place - carried] ^= mask;
      carried += forth.size();
      victim.feed(forth);
      const Bytes back = victim.output(handshake_bytes);
      sender.feed(back);
      moved = !forth.empty() || !back.empty();
    }
  };
  carry();
  FUZZ_ASSERT(victim.is_open == (intact >= handshake_bytes));
  if (!victim.is_open) return false;

  std::vector<Bytes> expected;
  std::size_t end = handshake_bytes;
  for (int count = 0; count < 8 && !input.rest().empty(); ++count) {
    const View frame = input.take(input.get<std::uint8_t>() % (frame_limit + 1));
    sender.session.post(frame);
    end += sizeof(std::uint32_t) + frame.size() + Cipher::tag_bytes;
    if (end <= intact) expected.emplace_back(frame.begin(), frame.end());
  }
  carry();
  victim.hang_up();
  FUZZ_ASSERT(victim.frames == expected);
  return end <= intact;
}

/// A holder of the secret announces any lengths. One over the limit is refused at once.
bool meet_insider(Role role, Choices input) {
  Side side(role);
  Cipher cipher(other(role), shared_secret(), "fuzz");
  side.feed(cipher.hello());
  cipher.agree(side.output(Cipher::hello_bytes), "peer");
  Bytes proof;
  cipher.seal({}, proof);
  side.feed(proof);
  FUZZ_ASSERT(side.is_open);

  for (int count = 0; count < 8 && !input.rest().empty(); ++count) {
    const auto length = input.get<std::uint32_t>();
    side.feed(serialize(length));
    FUZZ_ASSERT(side.has_failed == (length > frame_limit));
    const View frame = input.take(length);
    if (side.has_failed || frame.size() != length) return false;
    Bytes sealed;
    cipher.seal(frame, sealed);
    side.feed(sealed);
    FUZZ_ASSERT(std::ssize(side.frames) == count + 1);
    FUZZ_ASSERT(std::ranges::equal(side.frames.back(), frame));
  }
  return true;
}

bool run_handshake(View bytes) {
  Choices input(bytes);
  const auto opponent = static_cast<Opponent>(input.get<std::uint8_t>() % 3);
  const Role role = input.get<bool>() ? Role::server : Role::client;
  if (opponent == Opponent::stranger) return meet_stranger(role, input);
  return opponent == Opponent::wire ? cross_wire(role, input) : meet_insider(role, input);
}

std::vector<Bytes> handshake_seeds() {
  std::vector<Bytes> seeds;
  for (const Role role : {Role::client, Role::server}) {
    const auto against = [&](Opponent opponent) {
      return ByteWriter().put(opponent).put(role == Role::server);
    };
    const Cipher stranger(other(role), Secret::from_text("a guess"), "fuzz");
    const Bytes frame(20, std::byte{7});
    seeds.push_back(against(Opponent::stranger).put(char{6}).put_bytes(stranger.hello()).bytes());
    seeds.push_back(against(Opponent::wire).put(0U).put(char{20}).put_bytes(frame).bytes());
    seeds.push_back(against(Opponent::insider).put(20U).put_bytes(frame).put(0U).bytes());
  }
  return seeds;
}

}  // namespace

Target handshake_target() { return {"handshake", run_handshake, handshake_seeds}; }

}  // namespace verbena::fuzz
