#include <verbena/group/multi_channel.hpp>

#include "channel/checked.hpp"

namespace verbena {

MultiScope::MultiScope(MultiChannel& channels, Deadline deadline)
    : channels_(channels), deadline_(deadline) {
  auto& spare = channels.spare_tables_;
  if (spare.empty()) {
    spare.reserve(spare.capacity() + 1);  // So that giving it back cannot fail.
    spare.push_back(std::make_unique<detail::ScopeTable>(
        detail::ScopeTable{.by_peer = std::vector<std::optional<Scope>>(channels.size())}));
  }
  table_ = std::move(spare.back());
  spare.pop_back();
}

MultiScope::~MultiScope() {
  for (const Rank peer : table_->used) table_->by_peer[peer].reset();
  table_->used.clear();
  channels_.spare_tables_.push_back(std::move(table_));
}

Reactor& MultiScope::reactor() const noexcept { return channels_.poller().reactor(); }

Scope& MultiScope::open(Rank peer) {
  Channel& channel = channels_[peer];
  table_->used.push_back(peer);
  return table_->by_peer[peer].emplace(channel, deadline_);
}

void MultiScope::check(const char* operation, Rank peer, const Slices& local,
                       std::optional<RemoteBytes> remote) const {
  const ProtectionDomain& pd = channels_[peer].pd();
  for (const RawSlice& slice : local) {
    if (slice.bytes == 0 || pd.owns(slice)) continue;
    checked::Ledger::expect_alive(slice);
    detail::throw_foreign_region(operation, slice);
  }
  if (remote && remote->size() < local.size_bytes()) {
    detail::throw_remote_too_short(operation, local.size_bytes(), remote->size());
  }
}

template <class Call>
void MultiScope::unless_failed(Rank peer, Call call) {
  try {
    call((*this)[peer]);
  } catch (const Error& error) {
    if (channels_[peer].is_open()) throw;
    if (!failure_) failure_ = error;
  }
}

void MultiScope::post_all(std::span<const PeerSend> items) {
  for (const PeerSend& item : items) check("send", item.peer, item.from);
  for (const PeerSend& item : items) {
    unless_failed(item.peer, [&](Scope& scope) { scope.send(item.from); });
  }
}

std::vector<Pending<Received>> MultiScope::post_all(std::span<const PeerReceive> items) {
  for (const PeerReceive& item : items) check("receive", item.peer, item.into);
  std::vector<Pending<Received>> handles(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    unless_failed(items[i].peer, [&](Scope& scope) { handles[i] = scope.receive(items[i].into); });
  }
  return handles;
}

void MultiScope::post_all(std::span<const PeerWrite> items) {
  for (const PeerWrite& item : items) check("write", item.to.peer(), item.from, item.to.span());
  for (const PeerWrite& item : items) {
    unless_failed(item.to.peer(), [&](Scope& scope) { scope.write(item.from, item.to.span()); });
  }
}

void MultiScope::post_all(std::span<const PeerRead> items) {
  for (const PeerRead& item : items) check("read", item.from.peer(), item.into, item.from.span());
  for (const PeerRead& item : items) {
    unless_failed(item.from.peer(), [&](Scope& scope) { scope.read(item.into, item.from.span()); });
  }
}

void MultiScope::post_all(std::span<const Rank> peers, Slices from, SendOptions options) {
  for (const Rank peer : peers) check("send", peer, from);
  for (const Rank peer : peers)
    unless_failed(peer, [&](Scope& scope) { scope.send(from, options); });
}

bool MultiScope::test_all() {
  const std::vector<Rank>& used = table_->used;
  for (const Rank peer : used) (*this)[peer].prompt();
  // One poll takes only so many completions, and there may be one for each peer.
  for (std::size_t polls = 0; polls < used.size() && reactor().poll();) ++polls;
  if (!std::ranges::all_of(used, [this](Rank peer) { return (*this)[peer].done(); })) return false;
  await_all();
  return true;
}

void MultiScope::settle() {
  const std::vector<Rank>& used = table_->used;
  // All completions are then on their way before the first is awaited.
  for (const Rank peer : used) (*this)[peer].prompt();
  std::size_t ended = 0;
  const auto all_ended = [&] {
    while (ended < used.size() && (*this)[used[ended]].done()) ++ended;
    return ended == used.size();
  };
  reactor().wait_until(all_ended, deadline_);
  for (const Rank peer : used) unless_failed(peer, [&](Scope& scope) { scope.wait(deadline_); });
}

void MultiScope::await_all() {
  settle();
  if (failure_) throw Error(*failure_);
}

void MultiScope::expect_all_awaited() {
  if (failure_) throw Error(*failure_);
  for (const Rank peer : table_->used) (*this)[peer].expect_all_awaited();
}

void MultiScope::outlast(const Error& error) {
  const std::optional<Rank> peer = error.rank();
  if (!peer || *peer >= channels_.size() || error.code() == Errc::cancelled) return;
  if (!channels_[*peer].is_open()) settle();
}

}  // namespace verbena
