// Does one kind of operation many times, through `Channel` or in plain verbs, for
// scripts/count-instructions to count. One thread drives both ends, so the counts repeat.

#include <array>
#include <functional>
#include <print>
#include <stdexcept>

#include <verbena/channel/prepared_channel.hpp>
#include <verbena/verbs/protection_domain.hpp>

namespace verbena::bench {
namespace {

constexpr std::uint32_t depth = 256;
constexpr std::uint64_t burst = 64;
constexpr std::uint64_t operations = 200 * burst;

struct Memory {
  ProtectionDomain pd = open("shm0").allocate_pd();
  Buffer<std::uint64_t> local = pd.allocate<std::uint64_t>(burst);
  Buffer<std::uint64_t> target = pd.allocate<std::uint64_t>(burst, Remote::all);
  RemoteSpan<std::uint64_t> remote = target.remote();
};

/// Each function does a burst of 8-byte operations, as a careful C programmer would: it patches one
/// request, inlines, signals only what it waits for, polls in batches and checks every status.
class PlainVerbs : Memory {
 public:
  PlainVerbs() {
    const QueuePairOptions options{.send_depth = depth, .receive_depth = depth};
    auto near = pd.create_qp(near_cq_, options);
    auto far = pd.create_qp(far_cq_, options);
    const Endpoint near_endpoint = near.endpoint();
    near_ = std::move(near).handshake(far.endpoint());
    far_ = std::move(far).handshake(near_endpoint);
  }

  template <ibv_wr_opcode opcode>
  void blocking() {
    for (std::uint64_t i = 0; i < burst; ++i) {
      if (opcode == IBV_WR_SEND) post_receive(i);
      post<opcode>(i, true);
      await(near_cq_, 1);
      if (opcode == IBV_WR_SEND) await(far_cq_, 1);
    }
  }

  template <ibv_wr_opcode opcode>
  void streamed() {
    for (std::uint64_t i = 0; opcode == IBV_WR_SEND && i < burst; ++i) post_receive(i);
    for (std::uint64_t i = 0; i < burst; ++i) post<opcode>(i, i == burst - 1);
    await(near_cq_, 1);
    if (opcode == IBV_WR_SEND) await(far_cq_, burst);
  }

 private:
  template <ibv_wr_opcode opcode>
  void post(std::uint64_t i, bool signal) {
    constexpr bool inlined = opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE;
    sge_.addr = local.raw().address + 8 * i;
    send_.wr_id = i;
    send_.opcode = opcode;
    send_.send_flags = (inlined ? IBV_SEND_INLINE : 0) | (signal ? IBV_SEND_SIGNALED : 0);
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      send_.wr.atomic = {remote.address() + 8 * i, 1, 0, remote.rkey()};
    } else if (opcode != IBV_WR_SEND) {
      send_.wr.rdma = {remote.address() + 8 * i, remote.rkey()};
    }
    ibv_send_wr* rejected;
    expect(ibv_post_send(near_.native(), &send_, &rejected) == 0);
  }

  void post_receive(std::uint64_t i) {
    receive_sge_.addr = target.raw().address + 8 * i;
    receive_.wr_id = i;
    ibv_recv_wr* rejected;
    expect(ibv_post_recv(far_.native(), &receive_, &rejected) == 0);
  }

  static void await(const CompletionQueue& cq, int count) {
    std::array<ibv_wc, 16> completions;
    while (count > 0) {
      const int found = ibv_poll_cq(cq.native(), completions.size(), completions.data());
      expect(found >= 0);
      for (int i = 0; i < found; ++i) expect(completions.data()[i].status == IBV_WC_SUCCESS);
      count -= found;
    }
  }

  static void expect(bool success) {
    if (!success) throw std::runtime_error("a verbs call failed");
  }

  CompletionQueue near_cq_ = pd.context().create_cq(2 * depth);
  CompletionQueue far_cq_ = pd.context().create_cq(2 * depth);
  RcQueuePair near_;
  RcQueuePair far_;
  ibv_sge sge_ = local.slice(0, 1).raw().sge();
  ibv_sge receive_sge_ = target.slice(0, 1).raw().sge();
  ibv_send_wr send_{.sg_list = &sge_, .num_sge = 1};
  ibv_recv_wr receive_{.sg_list = &receive_sge_, .num_sge = 1};
};

/// The same bursts, with checked slices.
class Channels : Memory {
 public:
  Channels() {
    PreparedChannel near(pd);
    PreparedChannel far(pd);
    const ChannelEndpoint near_endpoint = near.endpoint();
    near_ = std::move(near).handshake(far.endpoint());
    far_ = std::move(far).handshake(near_endpoint);
  }

  template <ibv_wr_opcode opcode>
  void blocking() {
    for (std::uint64_t i = 0; i < burst; ++i) {
      if constexpr (opcode == IBV_WR_SEND) {
        Pending<Received> arrival = far_.post_receive(target.slice(i, 1));
        near_.send(local.slice(i, 1));
        arrival.wait();
      } else {
        one_sided<opcode>(near_, i);
      }
    }
  }

  template <ibv_wr_opcode opcode>
  void streamed() {
    Scope near(near_);
    if constexpr (opcode == IBV_WR_SEND) {
      Scope far(far_);
      for (std::uint64_t i = 0; i < burst; ++i) far.receive(target.slice(i, 1));
      for (std::uint64_t i = 0; i < burst; ++i) near.send(local.slice(i, 1));
      near.wait();
      for (std::uint64_t i = 0; i < burst; ++i) far.next_received();
    } else {
      for (std::uint64_t i = 0; i < burst; ++i) one_sided<opcode>(near, i);
      near.wait();
    }
  }

 private:
  template <ibv_wr_opcode opcode>
  void one_sided(auto& through, std::uint64_t i) {
    if constexpr (opcode == IBV_WR_RDMA_WRITE) {
      through.write(local.slice(i, 1), remote[i]);
    } else if constexpr (opcode == IBV_WR_RDMA_READ) {
      through.read(local.slice(i, 1), remote[i]);
    } else {
      through.fetch_add(remote[i], 1);
    }
  }

  Channel near_;
  Channel far_;
};

/// Callgrind counts only inside this function, and writes a file each time that it returns.
extern "C" [[gnu::noinline]] void counted_bursts(const std::function<void()>& one_burst) {
  for (std::uint64_t done = 0; done < operations; done += burst) one_burst();
}

/// Prints the case's name, and how many requests it posted.
template <ibv_wr_opcode opcode>
void count_both_ways(const char* name) {
  const auto count = [](const std::function<void()>& one_burst) {
    for (std::uint32_t warm_up = 0; warm_up < depth; warm_up += burst) one_burst();
    counted_bursts(one_burst);
  };
  const std::uint64_t requests = opcode == IBV_WR_SEND ? 2 * operations : operations;
  PlainVerbs verbs;
  Channels channels;
  std::println("{}, blocking\t{}", name, requests);
  count([&] { verbs.blocking<opcode>(); });
  count([&] { channels.blocking<opcode>(); });
  std::println("{}, scoped\t{}", name, requests);
  count([&] { verbs.streamed<opcode>(); });
  count([&] { channels.streamed<opcode>(); });
}

}  // namespace
}  // namespace verbena::bench

int main() try {
  using verbena::bench::count_both_ways;
  count_both_ways<IBV_WR_SEND>("send or receive");
  count_both_ways<IBV_WR_RDMA_WRITE>("write");
  count_both_ways<IBV_WR_RDMA_READ>("read");
  count_both_ways<IBV_WR_ATOMIC_FETCH_AND_ADD>("fetch-add");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
