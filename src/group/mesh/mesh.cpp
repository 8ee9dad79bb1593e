// Setting the mesh up, and all that is rare. The data path is in mesh_letters.cpp.

#include "group/mesh/mesh.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include <verbena/verbs/serialize.hpp>

#include "verbs/extensions.hpp"
#include "verbs/failure.hpp"

namespace verbena::group {
namespace {

constexpr std::chrono::milliseconds linger_time{100};
/// Letters may still come for this many of the teams that were last forgotten.
constexpr std::size_t remembered_teams = 16;

/// Deep queues are a little faster. Shallow ones let 2,000 peers fit in 6 MiB of locked memory.
std::uint32_t receive_depth_for(std::size_t ranks) {
  return static_cast<std::uint32_t>(std::clamp<std::size_t>(std::bit_floor(1024 / ranks), 8, 128));
}

}  // namespace

Mesh::Mesh(const ProtectionDomain& pd, Rank rank, std::size_t size, const ChannelOptions& options)
    : rank_(rank),
      receive_depth_(receive_depth_for(size)),
      send_depth_(std::min(receive_depth_ / 2, 16U)),
      long_inline_flags_(detail::long_inline_flags(pd.context())),
      pd_(pd.share()),
      events_(pd.context().create_completion_channel()),
      peers_(size) {
  // Each letter may have a parcel. Beside them go a probe and two accesses.
  QueuePairOptions queue_pair{.send_depth = 2 * send_depth_ + 3,
                              .receive_depth = receive_depth_,
                              .access = pd.context().device().is_embedded()
                                            ? Remote::write | Remote::atomic
                                            : Remote::write,
                              .mtu = options.queue_pair.mtu,
                              .ack_timeout = options.queue_pair.ack_timeout,
                              .retries = options.queue_pair.retries,
                              .route = options.queue_pair.route};
  const std::size_t requests = size * (queue_pair.send_depth + queue_pair.receive_depth);
  cq_ = pd.context().create_cq(static_cast<std::uint32_t>(requests), {.channel = &events_});
  const std::size_t bytes_each = (receive_depth_ + send_depth_) * Letter::wire_bytes;
  slots_ = pd.allocate(size * bytes_each);
  for (Rank peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    peers_[peer].prepared = pd.create_qp(cq_, queue_pair);
    peers_[peer].slots = slots_.slice(peer * bytes_each, bytes_each);
    peers_[peer].inline_bytes = peers_[peer].prepared.capacity().max_inline_data;
  }
}

Mesh::~Mesh() {
  if (is_inherited()) return;
  const auto has_letters = [](const Peer& peer) {
    return peer.settled != peer.posted && !peer.failure;
  };
  try {
    for (const Deadline end = linger_time; std::ranges::any_of(peers_, has_letters);) {
      if (end.expired()) break;
      if (!poll()) std::this_thread::yield();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the peers' probes will tell.
  }
}

void Mesh::connect(Rank peer, const Endpoint& remote) {
  peers_[peer].queue_pair = std::move(peers_[peer].prepared).handshake(remote);
  for (std::uint32_t index = 0; index < receive_depth_; ++index) {
    post_receive(id_of(peer, Work::receive, index));
  }
}

void Mesh::open_hatches() {
  for (Rank peer = 0; peer < size(); ++peer) {
    if (peer == rank_) continue;
    Peer& other = peers_[peer];
    other.hatch = {detail::common_line(pd_.context(), other.queue_pair), peer < rank_};
  }
}

void Mesh::file_notice(Rank from, Label label, std::span<const std::byte> payload) {
  ++notices_;
  if (label.kind() == Kind::quit) {
    quits_[label.team()].emplace_back(Quit{from}).letter.assign(label, payload);
  } else if (label.kind() == Kind::loss) {
    if (payload.size() == sizeof(Rank)) peers_[from].losses.push_back(deserialize<Rank>(payload));
  } else {
    auto& attended = peers_[from].attended;
    std::shift_right(attended.begin(), attended.end(), 1);
    attended.front() = label;
  }
}

bool Mesh::is_present(Rank peer, Label round) const noexcept {
  return std::ranges::contains(peers_[peer].attended, round.as(Kind::present));
}

bool Mesh::is_ahead(Rank peer, Label round) const noexcept {
  return std::ranges::any_of(peers_[peer].attended, [round](Label attended) {
    return attended.team() == round.team() && attended.is_after(round);
  });
}

std::span<const Mesh::Quit> Mesh::quits(TeamId team) const noexcept {
  const auto found = quits_.find(team);
  return found != quits_.end() ? found->second : std::span<const Quit>();
}

void Mesh::forget(TeamId team) {
  if (forgotten_.size() == remembered_teams) forgotten_.pop_front();
  forgotten_.push_back(team);
  for (const TeamId gone : forgotten_) quits_.erase(gone);
  for (Peer& peer : peers_) {
    peer.inbox.remove_if([this](const Letter& letter) {
      return std::ranges::contains(forgotten_, letter.label.team());
    });
  }
}

void Mesh::probe(Rank peer) {
  Peer& target = peers_[peer];
  if (target.failure || std::exchange(target.is_probed, true)) return;
  RcRequest<>().write({}, {}).id(id_of(peer, Work::probe)).post_on(target.queue_pair).check();
}

std::optional<Slice<const std::byte>> Mesh::as_inline(
    std::span<const std::byte> bytes) const noexcept {
  if (long_inline_flags_ == 0) return std::nullopt;
  // Any region will do, since inline data needs no key.
  return Slice<const std::byte>(
      RawSlice{reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), slots_.raw().region});
}

void Mesh::fail(Rank peer, Status status) {
  Peer& lost = peers_[peer];
  if (lost.failure) {
    // The flush of the receives may be reported before its cause.
    if (lost.failure == Status::flushed) lost.failure = status;
    return;
  }
  lost.failure = status;
  lost.backlog.clear();
  if (std::exchange(is_draining_, true)) return;
  while (take_completions()) {
  }
  is_draining_ = false;
}

void Mesh::report_loss(Rank rank) {
  std::vector<Rank>& reported = peers_[rank_].losses;
  if (std::ranges::contains(reported, rank)) return;
  reported.push_back(rank);
  const Bytes payload = serialize(rank);
  for (Rank peer = 0; peer < size(); ++peer) {
    if (peer != rank_ && peer != rank && is_ready(peer))
      send(peer, Label().as(Kind::loss), payload);
  }
}

Error Mesh::failure(Rank peer, Error::Details details) const {
  const Peer& lost = peers_[peer];
  const Error error =
      lost.queue_pair.error(lost.failure.value_or(Status::flushed), std::move(details));
  return {Errc::peer_lost, error.details()};
}

void Mesh::arm() {
  bool took_event = false;
  while (events_.try_wait()) took_event = true;
  if (took_event) {
    for (net::EventSet* sleeper : sleepers_) sleeper->set_alarm(std::chrono::seconds(0));
    sleepers_.clear();
  }
  if (const std::error_code error = cq_.arm()) detail::fail(error, "arming a completion queue", {});
}

void Mesh::add_sleeper(net::EventSet& sleeper) {
  if (!std::ranges::contains(sleepers_, &sleeper)) sleepers_.push_back(&sleeper);
}

}  // namespace verbena::group
