#include <format>
#include <map>
#include <numeric>
#include <variant>

#include <verbena/group/node.hpp>

#include "group/barrier_state.hpp"
#include "group/collectives.hpp"
#include "group/fingerprint.hpp"
#include "group/join.hpp"
#include "group/tally.hpp"
#include "verbs/failure.hpp"

namespace verbena {
namespace group {

struct NodeState {
  using OwnBarrier = std::variant<BarrierState, Tally>;

  /// The members are shown by their index. Only the node that joins the job may have its `Tally`.
  NodeState(std::shared_ptr<JobState> shared, std::uint64_t id, const std::vector<Member>& members,
            bool has_tally = false)
      : job(std::move(shared)),
        team(job, id, members),
        barrier(has_tally ? OwnBarrier(std::in_place_type<Tally>, job, next_id("tally", members))
                          : OwnBarrier(std::in_place_type<BarrierState>, job,
                                       next_id("own barrier", members), members,
                                       BarrierAlgorithm::automatic)) {}

  /// Members reach the same id without talking, and whatever else they have made with others.
  std::uint64_t next_id(std::string_view purpose, std::span<const Member> members) {
    Fingerprint print = Fingerprint().add(team.id()).add(purpose);
    for (const Member& member : members) print.add(member.in_job);
    const std::uint64_t earlier = made[print.value()]++;
    return print.add(earlier).value();
  }

  std::vector<Member> members_of(std::vector<Rank> ranks, const char* operation) const {
    const auto refuse = [operation](Errc code, std::string cause) {
      detail::fail(code, operation, std::move(cause));
    };
    std::ranges::sort(ranks);
    if (!ranks.empty() && ranks.back() >= team.size()) {
      refuse(Errc::out_of_range,
             std::format("there is no rank {} in a group of {}", ranks.back(), team.size()));
    }
    if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
      refuse(Errc::invalid_argument, std::format("rank {} is listed twice", *twice));
    }
    if (!std::ranges::binary_search(ranks, team.index())) {
      refuse(Errc::invalid_argument, std::format("this rank, {}, is not listed", team.index()));
    }
    std::vector<Member> members;
    members.reserve(ranks.size());
    for (const Rank rank : ranks) members.push_back(team.members()[rank]);
    return members;
  }

  std::map<std::uint64_t, std::uint64_t> made;  ///< How many teams of each kind and membership.
  std::shared_ptr<JobState> job;
  Team team;
  OwnBarrier barrier;
  std::vector<std::size_t> bounds;
  std::size_t broadcasts = 0;
};

}  // namespace group

namespace {

using group::Fingerprint;
using group::Member;

constexpr std::uint64_t most_exchanged_bytes = std::uint64_t{4} << 30;
/// A root need not wait for its receivers, so this many broadcasts end in a meeting, which bounds
/// the letters that a slow rank holds.
constexpr std::size_t broadcasts_per_meeting = 64;

enum class Call : std::uint64_t { connect, broadcast, all_gather, all_reduce, exchange };

std::uint64_t signature(Call call, std::size_t bytes = 0, std::uint64_t detail = 0) {
  return Fingerprint().add(bytes ^ (detail << 3 | static_cast<std::uint64_t>(call)) << 36).value();
}

/// Returns once every member has called it.
void meet(group::Team& team) {
  std::array<std::byte, 1> token{};
  group::all_reduce(team, token, detail::Reduction::of<std::uint8_t>(Reduce::max));
}

/// Gathers blocks of one size, of which this member's is in place.
void gather_blocks(group::NodeState& node, std::span<std::byte> all) {
  node.bounds.resize(node.team.size() + 1);
  for (std::size_t i = 0; i < node.bounds.size(); ++i) {
    node.bounds[i] = all.size() / node.team.size() * i;
  }
  group::all_gather(node.team, all, node.bounds);
}

void check_device(const Context& context, const std::string& wanted, Rank rank) {
  if (wanted.empty()) return;
  const auto is_ours = [&](const FoundPort& found) {
    return found.device.name() == context.device().name() &&
           found.port.number == context.port_number();
  };
  if (std::ranges::any_of(find_ports(DeviceFilter::parse(wanted)), is_ours)) return;
  detail::fail(Errc::invalid_argument, group::join_operation,
               std::format("the hosts file gives rank {} the device {}, but the domain is on {}",
                           rank, wanted, context.name()),
               "Call Node::join without a domain, or correct the file.");
}

}  // namespace

Node Node::join(const ProtectionDomain& pd, const JoinOptions& options) {
  return join_in(pd.share(), options);
}

Node Node::join(const JoinOptions& options) { return join_in({}, options); }

Node Node::join_in(ProtectionDomain pd, const JoinOptions& options) {
  const Deadline deadline = options.timeout;
  group::Job found = group::find_job(options);
  if (pd) {
    check_device(pd.context(), found.device, found.bootstrap->rank());
  } else {
    pd = open(found.device).allocate_pd();
  }
  if (pd.context().device().is_iwarp()) {
    detail::fail(Errc::unsupported, group::join_operation,
                 pd.context().name() + " is an iWARP device, which connects through rdma_cm only",
                 "Make channels with connect and Listener, and a MultiChannel of those.");
  }
  const auto job = group::connect_job(pd, std::move(found.bootstrap), options.channel, deadline);
  const bool has_tally = group::Tally::suits(*job);
  if (!has_tally) job->board.own = {};
  auto state =
      std::make_unique<group::NodeState>(job, Fingerprint().value(), job->everyone(), has_tally);
  Node node = connect(std::move(state), group::join_operation, deadline);
  group::spread_out(*job);
  // A swap needs both ranks to be running.
  if (!job->is_crowded_here) job->mesh.open_hatches();
  return node;
}

Node Node::connect(std::unique_ptr<group::NodeState> state, const char* operation,
                   Deadline deadline) {
  group::Team& team = state->team;
  std::optional<MultiChannel> channels;
  team.round(operation, signature(Call::connect), deadline, [&] {
    PreparedMultiChannel prepared(state->job->mesh.pd(), team.size(), state->job->channel_options);
    std::vector<ChannelEndpoint> endpoints = prepared.endpoints();
    for (Rank peer = 0; peer < team.size(); ++peer) {
      if (peer != team.index()) send_letters(team, {peer, serialize(endpoints[peer])});
    }
    Bytes theirs(ChannelEndpoint::serialized_bytes);
    for (Rank peer = 0; peer < team.size(); ++peer) {
      if (peer == team.index()) continue;
      receive_letters(team, {peer, theirs});
      endpoints[peer] = deserialize<ChannelEndpoint>(theirs);
    }
    channels = std::move(prepared).handshake(endpoints);
    meet(team);
  });
  MultiChannel& all = channels.value();  // NOLINT(bugprone-unchecked-optional-access)
  for (Rank peer = 0; peer < team.size(); ++peer) {
    all[peer].set_peer(team.name(peer), peer);
    all[peer].assume_peer_ready();
  }
  return {std::move(all), std::move(state)};
}

Node::Node(MultiChannel channels, std::unique_ptr<group::NodeState> state) noexcept
    : MultiChannel(std::move(channels)), rank_(state->team.index()), state_(std::move(state)) {}
Node::Node(Node&&) noexcept = default;
Node& Node::operator=(Node&&) noexcept = default;
Node::~Node() = default;

const ProtectionDomain& Node::pd() const noexcept { return state_->job->mesh.pd(); }

const std::string& Node::hostname(Rank rank) const {
  if (rank >= size()) throw_unknown(rank);
  return state_->job->hostnames[state_->team.members()[rank].in_job];
}

void Node::barrier(Deadline deadline) {
  std::visit([deadline](auto& barrier) { barrier.arrive_and_wait(deadline); }, state_->barrier);
}

Barrier Node::make_barrier(std::vector<Rank> ranks, BarrierAlgorithm algorithm) {
  std::vector<Member> members = state_->members_of(std::move(ranks), "making a barrier");
  const std::uint64_t id = state_->next_id("barrier", members);
  return Barrier(
      std::make_unique<group::BarrierState>(state_->job, id, std::move(members), algorithm));
}

Barrier Node::make_barrier(BarrierAlgorithm algorithm) {
  std::vector<Rank> ranks(size());
  std::ranges::iota(ranks, Rank{0});
  return make_barrier(std::move(ranks), algorithm);
}

Node Node::subgroup(std::vector<Rank> ranks, Deadline deadline) {
  constexpr const char* operation = "making a subgroup";
  std::vector<Member> members = state_->members_of(std::move(ranks), operation);
  const std::uint64_t id = state_->next_id("subgroup", members);
  // First a meeting in this node's numbering, so that an error names a rank as the caller did.
  group::Team roll(state_->job, Fingerprint().add(id).value(), members);
  roll.round(operation, signature(Call::connect), deadline, [&] { meet(roll); });
  for (std::size_t index = 0; index < members.size(); ++index) members[index].shown = index;
  return connect(std::make_unique<group::NodeState>(state_->job, id, members), operation, deadline);
}

void Node::broadcast_bytes(std::span<std::byte> data, Rank root, Deadline deadline) {
  if (root >= size()) throw_unknown(root);
  group::Team& team = state_->team;
  team.round("broadcast", signature(Call::broadcast, data.size(), root), deadline, [&] {
    group::broadcast(team, data, root);
    if (++state_->broadcasts % broadcasts_per_meeting == 0) meet(team);
  });
}

void Node::all_gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all,
                            Deadline deadline) {
  if (all.size() != mine.size() * size()) {
    detail::fail(Errc::invalid_argument, "all-gather",
                 std::format("{} ranks give {} bytes each, but the output has {}", size(),
                             mine.size(), all.size()));
  }
  state_->team.round("all-gather", signature(Call::all_gather, all.size()), deadline, [&] {
    if (!mine.empty()) std::memmove(&all[rank_ * mine.size()], mine.data(), mine.size());
    gather_blocks(*state_, all);
  });
}

void Node::all_reduce_bytes(std::span<std::byte> data, detail::Reduction reduction,
                            Deadline deadline) {
  const std::uint64_t kind = std::uint64_t{reduction.element_bytes} << 4 |
                             static_cast<std::uint64_t>(reduction.number) << 2 |
                             static_cast<std::uint64_t>(reduction.operation);
  group::Team& team = state_->team;
  team.round("all-reduce", signature(Call::all_reduce, data.size(), kind), deadline,
             [&] { group::all_reduce(team, data, reduction); });
}

std::vector<Bytes> Node::exchange_bytes(std::span<const std::byte> mine, Deadline deadline) {
  group::Team& team = state_->team;
  std::vector<Bytes> values;
  bool is_too_large = false;
  team.round("exchange", signature(Call::exchange), deadline, [&] {
    std::vector<std::size_t> bounds(size() + 1);
    bounds[rank_ + 1] = mine.size();
    gather_blocks(*state_, std::as_writable_bytes(std::span(bounds).subspan(1)));
    for (Rank rank = 0; rank < size(); ++rank) {
      is_too_large = bounds[rank + 1] > most_exchanged_bytes - bounds[rank];
      if (is_too_large) return;
      bounds[rank + 1] += bounds[rank];
    }
    Bytes all(bounds.back());
    os::copy(all.data() + bounds[rank_], mine);
    group::all_gather(team, all, bounds);
    for (Rank rank = 0; rank < size(); ++rank) {
      values.emplace_back(all.data() + bounds[rank], all.data() + bounds[rank + 1]);
    }
  });
  if (is_too_large) {
    detail::fail(Errc::message_too_large, "exchange", "the values are over 4 GiB in all",
                 "Use all_gather, which has no limit.");
  }
  return values;
}

}  // namespace verbena
