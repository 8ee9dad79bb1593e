// Each rank has an endpoint for each peer, so all-gathering them would move O(n^3) bytes. Instead
// the bootstrap carries only those of a star around rank 0, which then deals out the rest over it.

#include "group/join.hpp"

#include <sched.h>
#include <sys/utsname.h>

#include <format>

#include "group/card.hpp"
#include "group/mesh/transfer.hpp"

namespace verbena::group {
namespace {

Bytes own_card(const JobState& job) {
  const Mesh& mesh = job.mesh;
  utsname names{};
  ::uname(&names);
  cpu_set_t cpus;
  // It fails only on a host with more CPUs than the set holds.
  if (::sched_getaffinity(0, sizeof cpus, &cpus) != 0) std::memset(&cpus, 0xff, sizeof cpus);
  std::vector<Endpoint> star;
  for (Rank peer = 0; peer < mesh.size(); ++peer) {
    if ((peer == 0) != (mesh.rank() == 0)) star.push_back(mesh.endpoint(peer));
  }
  Card card{names.nodename, cpus, std::move(star)};
  if (!job.board.own.empty()) card.board = job.board.own.remote();
  return card.encode();
}

void survey_hosts(JobState& job, std::span<const Card> cards) {
  struct Load {
    int ranks = 0;
    cpu_set_t cpus{};
  };
  std::map<std::string_view, Load> loads;
  for (const Card& card : cards) {
    job.hostnames.push_back(card.hostname);
    Load& load = loads[card.hostname];
    if (&card == &cards[job.mesh.rank()])
      job.ranks_before_here = static_cast<std::size_t>(load.ranks);
    ++load.ranks;
    CPU_OR(&load.cpus, &load.cpus, &card.cpus);
  }
  for (const auto& [hostname, load] : loads) {
    if (load.ranks <= CPU_COUNT(&load.cpus)) continue;
    job.is_crowded_anywhere = true;
    job.is_crowded_here |= hostname == cards[job.mesh.rank()].hostname;
  }
}

void connect_peer(JobState& job, Rank peer, const Endpoint& remote) {
  try {
    job.mesh.connect(peer, remote);
  } catch (const Error& error) {
    Error::Details details = error.details();
    details.operation = "connect";
    details.peer = std::format("rank {} ({})", peer, job.hostnames[peer]);
    details.rank = peer;
    throw Error(error.code(), std::move(details));
  }
}

/// A row has an endpoint for each rank but 0. Its owner's own entry is blank.
std::size_t row_bytes(const Team& team) { return (team.size() - 1) * Endpoint::serialized_bytes; }

void deal_endpoints(Team& team) {
  constexpr std::size_t entry = Endpoint::serialized_bytes;
  std::vector<Bytes> rows(team.size() - 1, Bytes(row_bytes(team)));
  for (Rank peer = 1; peer < team.size(); ++peer) receive_letters(team, {peer, rows[peer - 1]});
  for (Rank peer = 1; peer < team.size(); ++peer) {
    ByteWriter column;
    for (const Bytes& row : rows)
      column.put_bytes(std::span(row).subspan((peer - 1) * entry, entry));
    send_letters(team, {peer, column.bytes()});
  }
}

void connect_dealt_endpoints(Team& team) {
  const Mesh& mesh = team.job().mesh;
  ByteWriter row;
  for (Rank peer = 1; peer < team.size(); ++peer) {
    row.put(peer == mesh.rank() ? Endpoint{} : mesh.endpoint(peer));
  }
  send_letters(team, {0, row.bytes()});
  Bytes column(row_bytes(team));
  receive_letters(team, {0, column});
  // Ranks start at different peers, so that they do not all call on the same one at once.
  for (std::size_t step = 1; step < team.size(); ++step) {
    const Rank peer = (mesh.rank() + step) % team.size();
    if (peer == 0) continue;
    const auto entry = std::span(column).subspan((peer - 1) * Endpoint::serialized_bytes);
    connect_peer(team.job(), peer, ByteReader(entry).get<Endpoint>());
  }
}

/// A barrier on the star.
void meet_at_root(Team& team) {
  std::array<std::byte, 1> token{};
  if (team.index() != 0) return transfer(team, {0, token}, {0, token});
  for (Rank peer = 1; peer < team.size(); ++peer) receive_letters(team, {peer, token});
  for (Rank peer = 1; peer < team.size(); ++peer) send_letters(team, {peer, token});
}

}  // namespace

std::shared_ptr<JobState> connect_job(const ProtectionDomain& pd,
                                      std::unique_ptr<Bootstrap> bootstrap,
                                      const ChannelOptions& options, Deadline deadline) {
  const Rank self = bootstrap->rank();
  const std::size_t size = bootstrap->size();
  auto job = std::make_shared<JobState>(pd, self, size, options);

  std::vector<Card> cards;
  for (const Bytes& card : bootstrap->all_gather(own_card(*job), deadline)) {
    cards.push_back(Card::decode(card, cards.size(), size));
    job->board.of_rank.push_back(cards.back().board);
  }
  survey_hosts(*job, cards);
  for (Rank peer = 0; peer < size; ++peer) {
    if ((peer == 0) == (self == 0)) continue;
    connect_peer(*job, peer, cards[peer].star.at(peer == 0 ? self - 1 : 0));
    job->mesh.assume_ready(peer);  // As it will be after the next round.
  }
  bootstrap->all_gather({}, deadline);
  bootstrap.reset();

  Team team(job, 1, job->everyone());
  team.round(join_operation, 0, deadline, [&] {
    self == 0 ? deal_endpoints(team) : connect_dealt_endpoints(team);
    meet_at_root(team);
  });
  for (Rank peer = 0; peer < size; ++peer) job->mesh.assume_ready(peer);
  return job;
}

void spread_out(const JobState& job) noexcept {
  cpu_set_t allowed;
  if (!job.is_crowded_here || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  // In blocks, since neighbours exchange the most in the collectives.
  const auto cores = static_cast<std::size_t>(CPU_COUNT(&allowed));
  const auto ranks_here = std::ranges::count(job.hostnames, job.hostnames[job.mesh.rank()]);
  std::size_t skip = job.ranks_before_here * cores / static_cast<std::size_t>(ranks_here);
  std::size_t cpu = 0;
  while (!CPU_ISSET(cpu, &allowed) || skip-- != 0) ++cpu;
  cpu_set_t one{};
  CPU_SET(cpu, &one);
  ::sched_setaffinity(0, sizeof one, &one);
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace verbena::group
