// Workloads on MultiChannel and Node, in which the survivors of a death go on.

#include <cstring>
#include <numeric>

#include <verbena/group/node.hpp>

#include "faults/player.hpp"

namespace verbena::faults {
namespace {

/// Swaps bytes with every peer whose channel is open. One's failure must not harm the others.
void swap_with_all(Player& me, MultiChannel& channels, Round& round) {
  const bool one_sided = round.dice.one_in(2);
  std::vector<std::pair<Rank, Exchange>> exchanges;
  std::vector<PeerReceive> receives;
  std::vector<PeerSend> sends;
  std::vector<PeerWrite> writes;
  std::vector<PeerRead> reads;
  for (Rank peer = 0; peer < channels.size(); ++peer) {
    if (peer == me.rank) continue;
    if (const std::optional<Error>& why = channels[peer].error()) {
      me.judge(*why);
      continue;
    }
    const Exchange& x = exchanges.emplace_back(peer, me.exchange(peer, round)).second;
    receives.push_back({peer, x.in.slice(0, one_sided ? 0 : round.bytes)});
    sends.push_back({peer, x.out.slice(0, one_sided ? 0 : round.bytes)});
    if (!one_sided) continue;
    writes.push_back({x.out, {peer, x.there}});
    reads.push_back({x.in, {peer, x.there}});
  }
  if (exchanges.empty()) return nap();

  try {
    channels.scope(
        [&](MultiScope& scope) {
          scope.gather_receive(receives);
          scope.scatter_write(writes);
          scope.gather_read(reads);
          scope.scatter_send(sends);
          me.midway();
        },
        round.deadline);
  } catch (const Error& error) {
    me.judge(error);
  }
  for (const auto& [peer, x] : exchanges) {
    if (!channels[peer].is_open()) continue;
    me.require_equal(one_sided ? x.here : x.in, x.theirs, "what a peer sent or wrote");
    if (one_sided) me.require_equal(x.in, x.out, "what was written and read back");
  }
}

std::vector<Rank> ranks_below(std::size_t size) {
  std::vector<Rank> ranks(size);
  std::ranges::iota(ranks, Rank{0});
  return ranks;
}

void check_all_reduce(Player& me, Node& node, const Round& round) {
  // Element i of rank r is `first + i + r`.
  const std::uint64_t first = round.number << 32;
  std::vector<std::uint64_t> sums(round.bytes / sizeof first / 4);
  std::ranges::iota(sums, first + node.rank());
  node.all_reduce(sums, Reduce::sum, round.deadline);
  const std::size_t size = node.size();
  std::uint64_t expected = first * size + size * (size - 1) / 2;
  for (const std::uint64_t sum : sums) {
    if (sum != std::exchange(expected, expected + size)) me.require(false, "a sum is wrong");
  }
}

/// Nobody may leave a barrier before all have come, and so before they have begun its round.
void check_barrier(Player& me, const Node& node, const Round& round) {
  for (Rank rank = 0; node.size() == me.plan.ranks && rank < node.size(); ++rank) {
    me.require(me.board.seats[rank].round >= round.number, "a barrier let a rank through early");
  }
}

void call_collective(Player& me, Node& node, Barrier& barrier, Round& round, Bytes& all) {
  const auto block = [&](Rank rank) {
    return std::span(all).subspan(rank * round.bytes, round.bytes);
  };
  const auto bytes_of = [&](Rank rank) { return me.payload(rank, 0, round); };
  const auto mine = bytes_of(node.rank());
  switch (round.dice.below(7)) {
    case 0:
      node.barrier(round.deadline);
      return check_barrier(me, node, round);
    case 1:
      barrier.arrive(round.deadline);
      me.midway();
      barrier.wait();
      return check_barrier(me, node, round);
    case 2: {
      const Rank root = round.dice.below(node.size());
      if (node.rank() == root) std::copy(mine.begin(), mine.end(), all.begin());
      node.broadcast(block(0), root, round.deadline);
      return me.require_equal(block(0), bytes_of(root), "a broadcast");
    }
    case 3:
      node.all_gather(mine, std::span(all).first(node.size() * round.bytes), round.deadline);
      for (Rank rank = 0; rank < node.size(); ++rank) {
        me.require_equal(block(rank), bytes_of(rank), "an all-gather");
      }
      return;
    case 4:
      return me.require(node.exchange(node.rank(), round.deadline) == ranks_below(node.size()),
                        "an exchange is wrong");
    case 5:
      if (round.dice.one_in(8)) {
        Node subgroup = node.subgroup(ranks_below(node.size()), round.deadline);
        return check_all_reduce(me, subgroup, round);
      }
      [[fallthrough]];
    default:
      check_all_reduce(me, node, round);
  }
}

}  // namespace

void multi_channel_traffic(Player& me) {
  PreparedMultiChannel prepared(me.pd, me.plan.ranks, {.probe_interval = me.plan.probe_interval});
  std::vector<ChannelEndpoint> remotes;
  for (const auto& row : me.gather(prepared.endpoints())) remotes.push_back(row.at(me.rank));
  MultiChannel channels = std::move(prepared).handshake(remotes);
  me.meet();
  for (Rank peer = 0; peer < channels.size(); ++peer) channels[peer].assume_peer_ready();
  me.play([&](Round& round) { swap_with_all(me, channels, round); });
}

void node_traffic(Player& me) {
  const Plan& plan = me.plan;
  const bool has_deadlines = plan.needs_deadlines(Phase::set_up);
  Node node = Node::join(me.pd, {.rank = me.rank,
                                 .size = plan.ranks,
                                 .root = me.address_of(0),
                                 .secret = Player::secret(),
                                 .timeout = has_deadlines ? plan.timeout : std::chrono::hours(1),
                                 .channel = {.probe_interval = plan.probe_interval}});
  const auto algorithm = static_cast<BarrierAlgorithm>(Dice(plan.dice).below(4));
  Barrier barrier = node.make_barrier(algorithm);
  Bytes all(plan.ranks * plan.largest_bytes);

  const auto go_on_without_victim = [&] {
    std::vector<Rank> survivors = ranks_below(plan.ranks);
    std::erase(survivors, plan.victim);
    try {
      node = node.subgroup(survivors);
      barrier = node.make_barrier(algorithm);
      for (std::uint64_t number = 1; number <= 6; ++number) {
        Round round = me.round(number);
        call_collective(me, node, barrier, round, all);
      }
    } catch (const Error& error) {
      me.require(false, std::string("the survivors could not go on: ") + error.what());
    }
  };
  const auto surviving = [&](const auto& call) {
    try {
      call();
    } catch (const Error& error) {
      if (!plan.needs_deadlines(Phase::traffic)) {
        me.judge(error);
        go_on_without_victim();
      }
      me.guard(std::span(all).first(plan.largest_bytes));
      throw;
    }
  };
  me.play([&](Round& round) { surviving([&] { call_collective(me, node, barrier, round, all); }); },
          [&] { surviving([&] { node.barrier(me.deadline()); }); });
}

}  // namespace verbena::faults
