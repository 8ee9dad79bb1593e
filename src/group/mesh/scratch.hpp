#pragma once

#include <array>
#include <cstddef>
#include <list>
#include <optional>

#include "group/mesh/mesh.hpp"

namespace verbena::group {

/// The registered memory through which large messages are pipelined. It is allocated on first use,
/// and serves every peer, so its size depends on neither the message nor the job.
class Scratch {
 public:
  static constexpr std::size_t chunk_bytes = std::size_t{128} << 10;
  static constexpr std::size_t chunks = 4;

  /// Where chunks wait until the device has sent them.
  struct Staging {
    Buffer<std::byte> memory;
    std::array<Ticket, chunks> tickets{};
  };

  /// Where a peer writes chunks. After a failure that peer may write still, so the landing stays
  /// promised to it, and is neither used nor freed, until it is known to have stopped.
  struct Landing {
    struct Promise {
      Rank peer;
      TeamId team;
    };

    Buffer<std::byte> memory;
    RemoteBytes remote;
    std::optional<Promise> promise;
  };

  Staging& staging(const Mesh& mesh);
  /// After a failure, chunks may leave late or never, so what holds them is set aside until then.
  void retire_staging(const Mesh& mesh) noexcept;

  /// The caller drops the promise when all that it granted has landed.
  Landing& promise_landing(const Mesh& mesh, Landing::Promise promise);
  void review_promises(const Mesh& mesh) noexcept;

 private:
  std::list<Staging> staging_;  ///< One at most.
  std::list<Staging> retired_;
  std::list<Landing> landings_;
};

}  // namespace verbena::group
