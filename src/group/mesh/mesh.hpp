#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <verbena/channel/options.hpp>
#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/request.hpp>

#include "group/mesh/hatch.hpp"
#include "group/mesh/letter.hpp"
#include "net/event_set.hpp"
#include "os/creator.hpp"

namespace verbena::group {

/// Stands for a letter that was sent, and for those to the same peer before it.
struct Ticket {
  Rank peer = 0;
  std::uint64_t number = 0;
};

/// Bulk data that is written just before a letter is sent.
struct Parcel {
  Slice<const std::byte> from;
  RemoteBytes to;
  /// `from` is from `Mesh::as_inline`.
  bool is_inline = false;
};

/// One queue pair to every other rank of a job, apart from the user's channels, which carries the
/// letters of all barriers and collectives. No call blocks: what cannot be posted yet is queued,
/// and what arrives is filed until someone asks for it. A timeout leaves the queue pairs alone,
/// so the survivors of a failure can still talk.
///
/// Thread safety: one thread at a time.
class Mesh {
 public:
  using Letters = std::list<Letter>;

  /// A peer's notice that it has left a team.
  struct Quit {
    Rank peer;
    Letter letter;
  };

  Mesh(const ProtectionDomain& pd, Rank rank, std::size_t size, const ChannelOptions& options);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  /// Gives the last letters a moment to leave.
  ~Mesh();

  Rank rank() const noexcept { return rank_; }
  std::size_t size() const noexcept { return peers_.size(); }
  const ProtectionDomain& pd() const noexcept { return pd_; }
  /// Whether this is a forked child, in which destructors must not speak for the parent.
  bool is_inherited() const noexcept { return !creator_.is_this_process(); }

  const Endpoint& endpoint(Rank peer) const noexcept { return peers_[peer].prepared.endpoint(); }
  void connect(Rank peer, const Endpoint& remote);
  /// Says that the peer has connected too. Until then, a letter could end the queue pair.
  void assume_ready(Rank peer) noexcept { peers_[peer].is_ready = true; }
  bool is_ready(Rank peer) const noexcept { return peers_[peer].is_ready; }

  /// Opens one to each peer that has been sent a letter, where the device allows.
  void open_hatches();
  Hatch& hatch(Rank peer) noexcept { return peers_[peer].hatch; }

  Ticket send(Rank peer, Label label, std::span<const std::byte> payload = {},
              const Parcel* parcel = nullptr);
  /// Whether the letter has arrived, or never will.
  bool is_settled(Ticket ticket) const noexcept {
    const Peer& peer = peers_[ticket.peer];
    return ticket.number <= peer.settled || peer.failure;
  }

  /// Posts a signalled request on the peer's memory, of which two may be outstanding. An immediate
  /// wakes the peer, and is then dropped.
  void access(Rank peer, RcRequest<>& request);
  /// Whether they have all completed, or never will.
  bool have_accesses_ended(Rank peer) const noexcept {
    return peers_[peer].accesses == 0 || has_failed(peer);
  }

  /// Whether all that was posted to the peer has completed, so that a parcel would start at once.
  bool is_idle(Rank peer) const noexcept {
    return is_settled({peer, peers_[peer].posted}) && have_accesses_ended(peer) &&
           (!peers_[peer].is_probed || has_failed(peer));
  }
  /// Any memory as the source of parcels, if the device can inline them. Such a parcel must go to
  /// an idle peer, and is done with its memory at once.
  std::optional<Slice<const std::byte>> as_inline(std::span<const std::byte> bytes) const noexcept;

  /// Files some of what has arrived, and returns whether anything happened.
  bool poll();
  /// What has come from the peer, oldest first, less notices.
  const Letters& inbox(Rank peer) const noexcept { return peers_[peer].inbox; }
  void discard(Rank peer, Letters::const_iterator letter) noexcept;

  /// Changes whenever a `present` or `quit` notice arrives.
  std::uint64_t notices() const noexcept { return notices_; }
  bool is_present(Rank peer, Label round) const noexcept;
  /// Whether the peer has said that it is present in a later round of the same team.
  bool is_ahead(Rank peer, Label round) const noexcept;
  std::span<const Quit> quits(TeamId team) const noexcept;
  /// Drops what has come for a team that is no more.
  void forget(TeamId team);

  /// Makes a dead peer fail, by a write of no bytes.
  void probe(Rank peer);
  /// Once it has, all that it sent before is in its inbox.
  bool has_failed(Rank peer) const noexcept { return peers_[peer].failure.has_value(); }
  /// Tells every peer, once, that the loss of `rank` has failed a round here.
  void report_loss(Rank rank);
  /// The ranks that the peer has reported so.
  std::span<const Rank> losses_of(Rank peer) const noexcept { return peers_[peer].losses; }
  Error failure(Rank peer, Error::Details details) const;

  /// Makes `descriptor` readable at the next completion. Poll again before sleeping.
  void arm();
  int descriptor() const noexcept { return events_.descriptor(); }
  /// Sets the sleeper's alarm if another caller's `arm` takes the event that it waits for.
  void add_sleeper(net::EventSet& sleeper);
  void remove_sleeper(net::EventSet& sleeper) noexcept { std::erase(sleepers_, &sleeper); }

 private:
  enum class Work : std::uint8_t { receive, letter, parcel, probe, access };

  struct Queued {
    Letter letter;
    std::optional<Parcel> parcel;
  };

  struct Peer {
    RcQueuePair queue_pair;
    Slice<std::byte> slots;  ///< For receives, and then for sends.
    std::uint64_t posted = 0;
    std::uint64_t settled = 0;
    std::size_t inline_bytes = 0;
    std::uint32_t accesses = 0;
    Hatch hatch;
    Letters inbox;
    std::list<Queued> backlog;
    std::optional<Status> failure;
    bool is_ready = false;
    bool is_probed = false;
    /// The last few rounds in which it said that it was present, newest first.
    std::array<Label, 4> attended{};
    std::vector<Rank> losses;
    PreparedQueuePair<QpType::rc> prepared;
  };

  static std::uint64_t id_of(Rank peer, Work work, std::uint32_t slot = 0) noexcept {
    return peer << 32 | static_cast<std::uint64_t>(work) << 16 | slot;
  }
  static Slice<std::byte> slot(const Peer& peer, std::size_t index, std::size_t bytes) noexcept {
    return peer.slots.sub_region_unchecked(index * Letter::wire_bytes, bytes);
  }

  void post(Rank to, Label label, std::span<const std::byte> payload, const Parcel* parcel);
  void post_receive(std::uint64_t id);
  void repost_receives();
  bool take_completions();
  void file(Rank from, const Completion& completion);
  void file_notice(Rank from, Label label, std::span<const std::byte> payload);
  void post_backlog(Rank to);
  void fail(Rank peer, Status status);

  Rank rank_;
  std::uint32_t receive_depth_;
  std::uint32_t send_depth_;  ///< In letters. A power of two.
  unsigned long_inline_flags_;
  bool is_draining_ = false;
  std::uint64_t notices_ = 0;
  std::vector<std::uint64_t> used_receives_;
  Letters spare_;
  RcRequest<> request_;
  ReceiveRequest<> receive_;
  ProtectionDomain pd_;
  CompletionChannel events_;
  CompletionQueue cq_;
  Buffer<std::byte> slots_;
  std::vector<Peer> peers_;
  std::map<TeamId, std::vector<Quit>> quits_;
  std::deque<TeamId> forgotten_;
  std::vector<net::EventSet*> sleepers_;
  os::Creator creator_;
};

}  // namespace verbena::group
