#pragma once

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

/// What a node, its subgroups and their barriers share.
struct JobState {
  JobState(const ProtectionDomain& pd, Rank rank, std::size_t size, ChannelOptions options)
      : channel_options(std::move(options)),
        probe_interval(channel_options.probe_interval_on(pd.context())),
        mesh(pd, rank, size, channel_options) {}

  std::vector<Member> everyone() const {
    std::vector<Member> members(mesh.size());
    for (Rank rank = 0; rank < members.size(); ++rank) members[rank] = {rank, rank};
    return members;
  }

  ChannelOptions channel_options;
  std::chrono::milliseconds probe_interval;
  std::vector<std::string> hostnames;  ///< By rank.
  /// Whether this host, and whether any host, has more ranks than cores for them.
  bool is_crowded_here = false;
  bool is_crowded_anywhere = false;
  std::size_t ranks_before_here = 0;  ///< How many lower ranks are on this host.
  std::vector<Errand*> errands;
  Scratch scratch;  ///< Outlives the queue pairs that use it.
  Mesh mesh;
};

}  // namespace verbena::group
