#include <format>

#include <verbena/group/multi_channel.hpp>

#include "verbs/failure.hpp"

namespace verbena {

MultiChannel::MultiChannel(Poller poller, std::vector<Channel> channels)
    : poller_(std::move(poller)), channels_(std::move(channels)) {
  for (Rank peer = 0; peer < size(); ++peer) {
    Channel& channel = channels_[peer];
    if (!channel || &channel.reactor() != &poller_.reactor()) {
      detail::fail(Errc::invalid_argument, "making a MultiChannel",
                   std::format("channel {} is empty, or is not the poller's", peer),
                   "Make every channel with ChannelOptions::poller.");
    }
    channel.set_peer(channel.peer(), peer);
    channel.set_token(peer);
  }
}

void MultiChannel::throw_unknown(Rank peer) const {
  detail::fail(Errc::out_of_range, "addressing a peer",
               std::format("there is no peer {}: there are {}, numbered from 0", peer, size()));
}

void MultiChannel::run_all(std::span<const PeerSend> items, Deadline deadline) {
  scope([&](MultiScope& all) { all.scatter_send(items); }, deadline);
}

std::vector<Received> MultiChannel::run_all(std::span<const PeerReceive> items, Deadline deadline) {
  auto handles = scope([&](MultiScope& all) { return all.gather_receive(items); }, deadline);
  std::vector<Received> results;
  results.reserve(handles.size());
  for (Pending<Received>& handle : handles) results.push_back(handle.wait());
  return results;
}

void MultiChannel::run_all(std::span<const PeerWrite> items, Deadline deadline) {
  scope([&](MultiScope& all) { all.scatter_write(items); }, deadline);
}

void MultiChannel::run_all(std::span<const PeerRead> items, Deadline deadline) {
  scope([&](MultiScope& all) { all.gather_read(items); }, deadline);
}

void MultiChannel::run_all(std::span<const Rank> peers, Slices from, Deadline deadline) {
  scope([&](MultiScope& all) { all.multicast(peers, from); }, deadline);
}

PreparedMultiChannel::PreparedMultiChannel(const ProtectionDomain& pd, std::size_t peers,
                                           ChannelOptions options)
    : poller_(pd) {
  options.poller = poller_;
  channels_.reserve(peers);
  for (Rank peer = 0; peer < peers; ++peer) {
    options.peer = std::format("peer {}", peer);
    options.rank = peer;
    channels_.emplace_back(pd, options);
  }
}

std::vector<ChannelEndpoint> PreparedMultiChannel::endpoints() const {
  std::vector<ChannelEndpoint> all(channels_.size());
  std::ranges::transform(channels_, all.begin(), &PreparedChannel::endpoint);
  return all;
}

MultiChannel PreparedMultiChannel::handshake(std::span<const ChannelEndpoint> remotes) && {
  if (remotes.size() != channels_.size()) {
    detail::fail(
        Errc::invalid_argument, "handshake",
        std::format("there are {} endpoints for {} peers", remotes.size(), channels_.size()));
  }
  std::vector<Channel> channels;
  channels.reserve(remotes.size());
  for (Rank peer = 0; peer < remotes.size(); ++peer) {
    channels.push_back(std::move(channels_[peer]).handshake(remotes[peer]));
  }
  return {std::move(poller_), std::move(channels)};
}

}  // namespace verbena
