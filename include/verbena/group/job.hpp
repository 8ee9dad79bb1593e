#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <verbena/channel/options.hpp>
#include <verbena/group/hosts.hpp>
#include <verbena/net/secret.hpp>
#include <verbena/verbs/serialize.hpp>

namespace verbena {

/// Takes this rank's bytes and returns every rank's, in rank order, once all have called it. Their
/// lengths differ.
using AllGather = std::function<std::vector<Bytes>(std::span<const std::byte> mine)>;

/// How the ranks of a job find each other. What is left unset comes from the environment, so under
/// a launcher the defaults will do. The first of these that is present is used: `all_gather`,
/// `hosts`, `root`, `VERBENA_HOSTS`, `VERBENA_ROOT`, torchrun's variables, PMIx.
struct JoinOptions {
  /// By default `VERBENA_RANK`, else torchrun's `RANK`.
  std::optional<Rank> rank;
  /// By default the number of hosts, else `VERBENA_SIZE`, else torchrun's `WORLD_SIZE`.
  std::optional<std::size_t> size;

  /// A side channel of your own. `join` calls it twice, and cannot interrupt it.
  AllGather all_gather;
  Hosts hosts;
  /// Where rank 0 listens.
  std::optional<Address> root;

  /// Ranks with different names never meet. By default `VERBENA_JOB`.
  std::string job;
  /// By default `Secret::load()`.
  std::optional<Secret> secret;
  /// How long to wait for the other ranks.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);

  /// For the channel to each rank. The queue pairs of the barriers and collectives take their
  /// route, MTU and retries from here too.
  ChannelOptions channel;
};

}  // namespace verbena
