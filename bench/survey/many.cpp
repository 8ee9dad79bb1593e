// Many peers of one process, and more ranks than cores.

#include <sched.h>

#include <atomic>
#include <ctime>
#include <format>
#include <numeric>

#include <verbena/verbena.hpp>

#include "bench/harness/partner.hpp"
#include "os/reserved_port.hpp"
#include "survey.hpp"

namespace verbena::bench {
namespace {

constexpr std::size_t small_bytes = 63;

/// Each side has `count` channels to the other, under one poller.
class Fan {
 public:
  Fan(const ProtectionDomain& pd, Partner& partner, std::size_t count)
      : partner_(partner),
        memory_(pd.allocate(count * 64, Remote::all)),
        theirs_(exchange_value(partner, memory_.remote())),
        peers_(connect(pd, partner, count)) {
    for (Rank peer = 0; peer < count; ++peer) {
      const PeerBytes there(peer, theirs_.slice(peer * 64, small_bytes));
      ranks_.push_back(peer);
      sends_.push_back({peer, slot(peer)});
      receives_.push_back({peer, slot(peer)});
      writes_.push_back({slot(peer), there});
      reads_.push_back({slot(peer), there});
    }
  }

  void time_all() {
    time_alone("scatter_write", [&] { peers_.scatter_write(writes_); });
    time_alone("gather_read", [&] { peers_.gather_read(reads_); });
    time_collective("scatter_send and gather_receive", [&] { peers_.scatter_send(sends_); });
    time_collective("multicast and gather_receive", [&] { peers_.multicast(ranks_, slot(0)); });

    for (const Rank peer : ranks_) arrivals_.push_back(peers_.post_receive(peer, slot(peer)));
    const auto by_event = [&] {
      while (true) {
        const Rank peer = static_cast<Rank>(peers_.poller().wait().value().token);
        if (arrivals_[peer].done()) return peer;
      }
    };
    const auto by_list = [&] { return static_cast<Rank>(peers_.wait_any(arrivals_).value()); };
    time_echo("Poller echo, one peer busy", 0, by_event);
    time_echo("Poller echo, each peer in turn", 1, by_event);
    time_echo("wait_any echo, one peer busy", 0, by_list);
    partner_.meet();
  }

 private:
  static MultiChannel connect(const ProtectionDomain& pd, Partner& partner, std::size_t count) {
    PreparedMultiChannel prepared(pd, count);
    std::vector<ChannelEndpoint> endpoints = prepared.endpoints();
    for (ChannelEndpoint& each : endpoints) each = exchange_value(partner, each);
    MultiChannel peers = std::move(prepared).handshake(endpoints);
    partner.meet();
    return peers;
  }

  Slice<std::byte> slot(Rank peer) { return memory_.slice(std::size_t{peer} * 64, small_bytes); }

  void report(std::string operation, double us, const Limit& limit) {
    if (!partner_.i_lead()) return;
    print({"MultiChannel", std::move(operation), "peers", us, limit, peers_.size()});
  }

  /// The time of `count` hops between the cores, one after the other.
  Limit hops(std::size_t count) {
    return {"cache lines", static_cast<double>(count) * partner_.cache_line_ns() / 1000};
  }

  void time_alone(std::string operation, const Step& step) {
    std::atomic<int> locked;
    std::vector<std::byte> copy(memory_.size());
    const auto bare = [&] {
      for (const Rank peer : ranks_)
        std::ranges::copy(slot(peer), &copy[std::size_t{peer} * 64]), ++locked;
    };
    if (partner_.i_lead())
      report(std::move(operation), typical_us(step), {"memcpy", typical_us(bare)});
    partner_.meet();
  }

  void time_collective(std::string operation, const Step& send) {
    const auto turn = [&] {
      if (partner_.i_lead()) send();
      peers_.gather_receive(receives_);
      if (!partner_.i_lead()) send();
    };
    const double us = typical_us(turn, partner_);
    report(std::move(operation), us, hops(2 * peers_.size()));
  }

  /// One round trip, with the next on the peer that is `stride` further on.
  void time_echo(std::string operation, Rank stride, const std::function<Rank()>& next_arrival) {
    Rank turn = 0;
    const auto echo = [&] {
      if (partner_.i_lead()) peers_.send(turn, slot(turn));
      const Rank peer = next_arrival();
      arrivals_[peer].wait();
      arrivals_[peer] = peers_.post_receive(peer, slot(peer));
      if (!partner_.i_lead()) peers_.send(peer, slot(peer));
      turn = static_cast<Rank>((turn + stride) % peers_.size());
    };
    for (std::size_t warmed = 0; warmed < peers_.size(); ++warmed) echo();
    const double us = typical_us(echo, partner_);
    report(std::move(operation), us, hops(2));
  }

  Partner& partner_;
  Buffer<std::byte> memory_;
  RemoteBytes theirs_;
  MultiChannel peers_;
  std::vector<Rank> ranks_;
  std::vector<PeerSend> sends_;
  std::vector<PeerReceive> receives_;
  std::vector<PeerWrite> writes_;
  std::vector<PeerRead> reads_;
  std::vector<Pending<Received>> arrivals_;
};

/// Of all this process's threads. With more processes than cores, the clock would time the others.
double processor_us_of(const Step& step) {
  const std::clock_t start = std::clock();
  step();
  return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

/// One listener, whose peers are processes that sleep between its calls.
void time_server(std::size_t count) {
  const os::ReservedPort port;
  const Address address("127.0.0.1", port.number());
  const Secret secret = Secret::from_text(Secret::generate_text());
  const auto client = [&](std::size_t) {
    Channel channel = connect(open("shm0").allocate_pd(), address,
                              {.secret = secret, .if_absent = IfAbsent::retry});
    while (!channel.receive().immediate) channel.send({});
  };
  const auto server = [&] {
    const ProtectionDomain pd = open("shm0").allocate_pd();
    const Poller poller(pd);
    Listener listener(pd, address, {.channel = {.poller = poller}, .secret = secret});
    std::vector<Channel> channels;
    const auto time = [&](std::string operation, const Step& step) {
      const double kib = memory_kib();
      const double us = processor_us_of(step);
      print({"Listener", std::move(operation), "processes", us, {}, count, memory_kib() - kib});
    };
    const auto call_all = [&] {
      for (Channel& channel : channels) channel.send({});
      for (Channel& channel : channels) channel.receive();
    };
    time("accept", [&] {
      while (channels.size() < count) channels.push_back(listener.accept());
    });
    time("first round trip", call_all);
    time("round trip", call_all);
    time("destroy", [&] {
      for (Channel& channel : channels) channel.send({}, {.immediate = 0});
      channels.clear();
    });
  };
  in_processes(1, [&](std::size_t) { in_processes(count, client, server); });
}

/// A counter in shared memory, on which ranks wait by yielding.
class BareBarrier {
 public:
  explicit BareBarrier(std::size_t ranks) : ranks_(ranks) {}

  void arrive_and_wait() {
    const std::atomic_ref arrived(*reinterpret_cast<std::uint64_t*>(page_.bytes().data()));
    goal_ += ranks_;
    for (++arrived; arrived < goal_;) ::sched_yield();
  }

 private:
  Pages page_{sizeof(std::uint64_t), Pages::Sharing::with_children};
  std::size_t ranks_;
  std::uint64_t goal_ = 0;
};

void time_collectives(Node& node, BareBarrier& bare) {
  const std::size_t ranks = node.size();
  const auto agree = [&](std::uint64_t value) {
    return node.broadcast(std::span(&value, 1), 0), value;
  };
  /// Each rank must at least run once, and copy what it gets.
  const auto time = [&](std::string operation, std::span<std::byte> result, const Step& step) {
    const std::vector<std::byte> source(result.size());
    const double us = typical_us(step, agree);
    const double bare_us = typical_us(
        [&] {
          std::ranges::copy(source, result.begin());
          bare.arrive_and_wait();
        },
        agree);
    if (node.rank() != 0) return;
    print({"Node",
           std::move(operation),
           std::format("{} ranks", ranks),
           us,
           {"yield and memcpy", bare_us}});
  };

  time("barrier", {}, [&] { node.barrier(); });
  time("exchange", {}, [&] { node.exchange(node.rank()); });
  for (const std::size_t size : {63U, 1000U, 70'001U}) {
    std::vector<std::uint8_t> mine(size);
    std::vector<std::uint8_t> all(size * ranks);
    const auto my_bytes = std::as_writable_bytes(std::span(mine));
    Rank root = 0;
    time(std::format("broadcast {} B", size), my_bytes, [&] {
      node.broadcast(mine, root);
      root = static_cast<Rank>((root + 1) % ranks);
    });
    time(std::format("all_reduce {} B", size), my_bytes, [&] { node.all_reduce(mine); });
    time(std::format("all_gather {} B", size), std::as_writable_bytes(std::span(all)),
         [&] { node.all_gather(mine, all); });
  }
}

void time_job(std::size_t ranks, bool with_collectives) {
  const os::ReservedPort port;
  const Secret secret = Secret::from_text(Secret::generate_text());
  BareBarrier bare(ranks);
  in_processes(ranks, [&](std::size_t index) {
    const ProtectionDomain pd = open("shm0").allocate_pd();
    std::optional<Node> node;
    std::optional<Node> subgroup;
    // The mean over the ranks, each of which has ten times the peers in a job ten times as large.
    const auto time = [&](std::string operation, const Step& step) {
      const double kib = memory_kib();
      bare.arrive_and_wait();
      std::array costs{processor_us_of(step), 0.0};
      node->barrier();
      costs[1] = memory_kib() - kib;
      node->all_reduce(costs);
      const auto count = static_cast<double>(ranks);
      if (index != 0) return;
      print({"Node", std::move(operation), "ranks", costs[0] / count, {}, ranks, costs[1] / count});
    };
    std::vector<Rank> all(ranks);
    std::ranges::iota(all, 0);
    time("join, for each rank", [&] {
      node = Node::join(pd, {.rank = static_cast<Rank>(index),
                             .size = ranks,
                             .root = Address("127.0.0.1", port.number()),
                             .secret = secret});
    });
    time("subgroup, for each rank", [&] { subgroup = node->subgroup(all); });
    time("destroy, for each rank", [&] { subgroup.reset(); });
    if (with_collectives) time_collectives(*node, bare);
    node->barrier();
  });
}

}  // namespace

void survey_peers() {
  for (const std::size_t count : {1U, 5U, 50U, 500U}) {
    in_pair([&](const ProtectionDomain& pd, Partner& partner) {
      Fan(pd, partner, count).time_all();
      time_asio_peers(pd, partner, count);
    });
  }
  for (const std::size_t count : {50U, 500U}) time_server(count);
}

void survey_ranks() {
  for (const std::size_t ranks : {3U, 30U}) time_job(ranks, true);
  for (const std::size_t ranks : {10U, 100U}) time_job(ranks, false);
}

}  // namespace verbena::bench
