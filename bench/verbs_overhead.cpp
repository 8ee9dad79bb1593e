// Post-and-poll loops through verbs/ and in C (c_loop.c), for scripts/count-instructions to count.

#include <cstdio>
#include <functional>
#include <stdexcept>

#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/request.hpp>

#include "c_loop.h"

namespace verbena::bench::overhead {
namespace {

constexpr std::uint64_t operations = 10'000;

struct Loop {
  Loop() {
    auto prepared_near = pd.create_qp(near_cq);
    auto prepared_far = pd.create_qp(far_cq);
    const Endpoint near_endpoint = prepared_near.endpoint();
    near = std::move(prepared_near).handshake(prepared_far.endpoint());
    far = std::move(prepared_far).handshake(near_endpoint);
  }

  ProtectionDomain pd = open("shm0").allocate_pd();
  CompletionQueue near_cq = pd.context().create_cq(4);
  CompletionQueue far_cq = pd.context().create_cq(4);
  Buffer<std::uint64_t> local = pd.allocate<std::uint64_t>(64);
  Buffer<std::uint64_t> target = pd.allocate<std::uint64_t>(64, Remote::write);
  RcQueuePair near;
  RcQueuePair far;
};

inline bool succeeds(const CompletionQueue& cq, std::uint64_t id) {
  Completion done;
  while (true) {
    const Polled polled = cq.poll({&done, 1});
    if (!polled.empty()) return done.ok() && done.id() == id;
    if (polled.failed()) return false;
  }
}

[[gnu::noinline]] bool write(Loop& loop, std::uint64_t count) {
  RcRequest<> request;
  request.write(loop.local.slice(0, 1), loop.target.remote());
  for (std::uint64_t i = 0; i < count; ++i) {
    if (!request.id(i).post_on(loop.near) || !succeeds(loop.near_cq, i)) return false;
  }
  return true;
}

[[gnu::noinline]] bool send(Loop& loop, std::uint64_t count) {
  RcRequest<> send;
  ReceiveRequest<> receive;
  send.send(loop.local.slice(0, 1));
  receive.receive(loop.target.slice(0, 1));
  for (std::uint64_t i = 0; i < count; ++i) {
    if (!receive.id(i).post_on(loop.far) || !send.id(i).post_on(loop.near) ||
        !succeeds(loop.far_cq, i) || !succeeds(loop.near_cq, i)) {
      return false;
    }
  }
  return true;
}

/// Unlike the C loop, this checks the bounds of both sides.
[[gnu::noinline]] bool write_fresh(Loop& loop, std::uint64_t count, std::uint64_t words) {
  const Slice<std::uint64_t> local = loop.local;
  const RemoteSpan<std::uint64_t> remote = loop.target.remote();
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::uint64_t word = i % words;
    if (!RcRequest<>().write(local.slice(word, 1), remote[word]).id(i).post_on(loop.near) ||
        !succeeds(loop.near_cq, i)) {
      return false;
    }
  }
  return true;
}

/// Callgrind counts only inside this function, and writes a file each time that it returns.
extern "C" [[gnu::noinline]] void counted_loop(const std::function<bool()>& run) {
  if (!run()) throw std::runtime_error("a verbs call failed");
}

void compare(const char* name, const std::function<bool()>& in_c,
             const std::function<bool()>& in_verbena) {
  std::printf("%s\t%lu\n", name, operations);
  in_c();  // Warms up the device.
  counted_loop(in_c);
  counted_loop(in_verbena);
}

}  // namespace
}  // namespace verbena::bench::overhead

int main() try {
  using namespace verbena::bench::overhead;
  Loop loop;
  const c_loop in_c{loop.near.native(), loop.far.native(), loop.local.slice(0, 1).raw().sge(),
                    loop.target.slice(0, 1).raw().sge(), loop.target.remote().rkey()};
  const std::uint64_t words = loop.local.size();
  compare(
      "write, one request reused", [&] { return c_loop_write(&in_c, operations) == 0; },
      [&] { return write(loop, operations); });
  compare(
      "send and receive, reused", [&] { return c_loop_send(&in_c, operations) == 0; },
      [&] { return send(loop, operations); });
  compare(
      "write, built anew", [&] { return c_loop_write_fresh(&in_c, operations, words) == 0; },
      [&] { return write_fresh(loop, operations, words); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
