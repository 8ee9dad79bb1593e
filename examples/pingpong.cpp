// Ping-pong over RC, UC or UD, on the verbs layer alone.
//
//   pingpong rc|uc|ud listen|connect HOST:PORT [BYTES [ROUNDS]]
//
// The other side may be this program, or rdma-core's ibv_rc_pingpong, ibv_uc_pingpong or
// ibv_ud_pingpong with the same -s and -n. The listener echoes, and the other side checks the echo.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include <verbena/verbena.hpp>

#include "pingpong_exchange.hpp"

namespace vb = verbena;
using namespace std::chrono_literals;

namespace {

struct Settings {
  bool listens = false;
  vb::Address address;
  std::uint32_t bytes = 1024;
  std::uint32_t rounds = 1000;
};

/// One side. UC and UD drop a message that finds no receive, so one is always posted ahead.
template <vb::QpType Type>
class Player {
 public:
  explicit Player(const Settings& settings) : bytes_(settings.bytes) {
    Exchange exchange(settings.address, settings.listens);
    // The MTU is not exchanged, so use the one that rdma-core's programs default to.
    auto created = pd_.create_qp<Type>(sent_, arrived_, {.mtu = vb::Mtu::bytes_1024});

    // The listener speaks last, once it is ready for the first message.
    if (!settings.listens) exchange.tell(created.endpoint());
    const vb::Endpoint peer = exchange.hear(Type);
    if constexpr (is_datagram) {
      qp_ = std::move(created);
      peer_ = qp_.address(peer);
      request_.to(peer_);
    } else {
      qp_ = std::move(created).handshake(peer);
    }
    post_receive();
    if (settings.listens) exchange.tell(qp_.endpoint());
    exchange.finish();
  }

  vb::Slice<std::byte> outbox() { return outbox_; }

  void send() {
    request_.send(outbox_).post_on(qp_).check();
    await(sent_, "send");
  }

  /// The next message stays valid until this side sends, since the peer waits for that.
  vb::Slice<std::byte> receive() {
    const vb::Completion done = await(arrived_, "receive");
    post_receive();
    if constexpr (is_datagram) return vb::Datagram(done, inbox_).payload();
    return inbox_.slice(0, done.bytes());
  }

 private:
  static constexpr bool is_datagram = Type == vb::QpType::ud;

  void post_receive() { vb::ReceiveRequest<>().receive(inbox_).post_on(qp_).check(); }

  vb::Completion await(const vb::CompletionQueue& cq, const char* operation) const {
    const vb::Completion done = cq.wait_one(30s);
    if (!done.ok()) throw qp_.error(done, {.operation = operation});
    return done;
  }

  std::uint32_t bytes_;
  vb::ProtectionDomain pd_ = vb::open().allocate_pd();
  vb::CompletionChannel wakeups_ = pd_.context().create_completion_channel();
  vb::CompletionQueue sent_ = pd_.context().create_cq(1);
  vb::CompletionQueue arrived_ = pd_.context().create_cq(1, {.channel = &wakeups_});
  vb::Buffer<std::byte> outbox_ = pd_.allocate(bytes_);
  vb::Buffer<std::byte> inbox_ = pd_.allocate(bytes_ + (is_datagram ? vb::grh_bytes : 0));
  vb::AddressHandle peer_;
  vb::QueuePair<Type> qp_;
  vb::SendRequest<Type> request_;
};

template <vb::QpType Type>
void play(const Settings& settings) {
  Player<Type> player(settings);
  const auto start = std::chrono::steady_clock::now();
  for (std::uint32_t round = 0; round < settings.rounds; ++round) {
    if (settings.listens) {
      std::ranges::copy(player.receive(), player.outbox().begin());
      player.send();
    } else {
      std::ranges::fill(player.outbox(), static_cast<std::byte>(round));
      player.send();
      if (!std::ranges::equal(player.receive(), player.outbox())) {
        throw std::runtime_error("the echo differs from the message");
      }
    }
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::printf("%u round trips of %u bytes, %.2f us each\n", settings.rounds, settings.bytes,
              time.count() / settings.rounds);
}

std::uint32_t positive_number(const std::string& text) {
  const bool digits = text.size() <= 9 && text.find_first_not_of("0123456789") == text.npos;
  const unsigned long number = digits && !text.empty() ? std::stoul(text) : 0;
  if (number == 0) throw std::invalid_argument("BYTES and ROUNDS are from 1 to 999999999");
  return static_cast<std::uint32_t>(number);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const char* usage = "usage: pingpong rc|uc|ud listen|connect HOST:PORT [BYTES [ROUNDS]]";
  if (words.size() < 3 || words.size() > 5 || (words[1] != "listen" && words[1] != "connect")) {
    throw std::invalid_argument(usage);
  }
  Settings settings{words[1] == "listen", words[2]};
  if (words.size() > 3) settings.bytes = positive_number(words[3]);
  if (words.size() > 4) settings.rounds = positive_number(words[4]);

  if (words[0] == "rc") {
    play<vb::QpType::rc>(settings);
  } else if (words[0] == "uc") {
    play<vb::QpType::uc>(settings);
  } else if (words[0] == "ud") {
    play<vb::QpType::ud>(settings);
  } else {
    throw std::invalid_argument(usage);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
