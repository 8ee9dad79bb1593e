#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include <verbena/channel/options.hpp>

#include "group/mesh/mesh.hpp"
#include "group/mesh/scratch.hpp"

namespace verbena::group {

struct Member {
  Rank in_job;  ///< As the mesh knows it.
  Rank shown;   ///< As the user does, who may be in a subgroup.
};

/// Work that peers depend on, though this rank is not waiting for it: a split barrier.
class Errand {
 public:
  /// Does what the letters that have come allow. It does not poll.
  virtual void run() = 0;

 protected:
  ~Errand() = default;
};

/// A few words of each rank that the others access, for `Tally`. In a job that has one they last as
/// long as the mesh, since a late access to memory that has gone would end its queue pair.
struct Board {
  /// What different cores write stands apart.
  enum Word : std::size_t { counter = 0, released = 16, fetched = 32, releasing, words };

  /// Only on the embedded device are a rank's own atomics and its peers' sure to exclude each
  /// other.
  explicit Board(const ProtectionDomain& pd) {
    if (!pd.context().device().is_embedded()) return;
    own = pd.allocate<std::uint64_t>(words, Remote::write | Remote::atomic);
    std::ranges::fill(own, 0);
  }

  Buffer<std::uint64_t> own;  ///< Maybe empty.
  std::vector<RemoteSpan<std::uint64_t>> of_rank;
};

/// What a node, its subgroups and their barriers share.
struct JobState {
  JobState(const ProtectionDomain& pd, Rank rank, std::size_t size, ChannelOptions options)
      : channel_options(std::move(options)),
        probe_interval(channel_options.probe_interval_on(pd.context())),
        board(pd),
        mesh(pd, rank, size, channel_options) {}

  std::vector<Member> everyone() const {
    std::vector<Member> members(mesh.size());
    for (Rank rank = 0; rank < members.size(); ++rank) members[rank] = {rank, rank};
    return members;
  }

  void run_errands() {
    for (Errand* errand : errands) errand->run();
  }

  ChannelOptions channel_options;
  std::chrono::milliseconds probe_interval;
  std::vector<std::string> hostnames;  ///< By rank.
  /// Whether this host, and whether any host, has more ranks than cores for them.
  bool is_crowded_here = false;
  bool is_crowded_anywhere = false;
  std::size_t ranks_before_here = 0;  ///< How many lower ranks are on this host.
  std::vector<Errand*> errands;
  // These two outlive the queue pairs that use them.
  Board board;
  Scratch scratch;
  Mesh mesh;
};

}  // namespace verbena::group
