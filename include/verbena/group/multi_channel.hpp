#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include <verbena/channel/poller.hpp>
#include <verbena/channel/prepared_channel.hpp>
#include <verbena/group/multi_scope.hpp>
#include <verbena/group/peer_span.hpp>

namespace verbena {

/// A `Channel` to each of several peers, numbered from zero, under one `Poller`. Each operation is
/// the channel's of the same name. An unknown peer throws `Errc::out_of_range`. A failure ends that
/// peer's channel alone, and `Error::rank()` gives the peer.
///
/// Thread safety: one thread at a time.
class MultiChannel {
 public:
  /// From channels that were made with `ChannelOptions::poller` naming `poller`. Each one's index
  /// becomes its rank and its token.
  MultiChannel(Poller poller, std::vector<Channel> channels);

  std::size_t size() const noexcept { return channels_.size(); }

  Channel& operator[](Rank peer) {
    if (peer >= size()) [[unlikely]] {
      throw_unknown(peer);
    }
    return channels_[peer];
  }
  /// Its events carry the peer as their token.
  Poller& poller() noexcept { return poller_; }

  // Blocking.

  void send(Rank peer, Slices from, Deadline deadline = {}, CallSite site = caller()) {
    (*this)[peer].send(from, deadline, site);
  }
  void send(Rank peer, Slices from, SendOptions options, Deadline deadline = {},
            CallSite site = caller()) {
    (*this)[peer].send(from, options, deadline, site);
  }
  Received receive(Rank peer, MutableSlices into = {}, Deadline deadline = {},
                   CallSite site = caller()) {
    return (*this)[peer].receive(into, deadline, site);
  }
  void write(Slices from, PeerBytes to, Deadline deadline = {}, CallSite site = caller()) {
    (*this)[to.peer()].write(from, to.span(), deadline, site);
  }
  void write(Slices from, PeerBytes to, SendOptions options, Deadline deadline = {},
             CallSite site = caller()) {
    (*this)[to.peer()].write(from, to.span(), options, deadline, site);
  }
  void read(MutableSlices into, PeerBytes from, Deadline deadline = {}, CallSite site = caller()) {
    (*this)[from.peer()].read(into, from.span(), deadline, site);
  }
  void read(MutableSlices into, PeerBytes from, ReadOptions options, Deadline deadline = {},
            CallSite site = caller()) {
    (*this)[from.peer()].read(into, from.span(), options, deadline, site);
  }
  std::uint64_t fetch_add(PeerSpan<std::uint64_t> target, std::uint64_t addend,
                          Deadline deadline = {}, CallSite site = caller()) {
    return (*this)[target.peer()].fetch_add(target.span(), addend, deadline, site);
  }
  std::uint64_t compare_swap(PeerSpan<std::uint64_t> target, std::uint64_t expected,
                             std::uint64_t desired, Deadline deadline = {},
                             CallSite site = caller()) {
    return (*this)[target.peer()].compare_swap(target.span(), expected, desired, deadline, site);
  }

  // Each of these is a scope around `MultiScope`'s call of the same name.

  void scatter_send(std::span<const PeerSend> items, Deadline deadline = {},
                    CallSite site = caller()) {
    const detail::Call call(poller_.reactor(), site);
    run_all(items, deadline);
  }
  std::vector<Received> gather_receive(std::span<const PeerReceive> items, Deadline deadline = {},
                                       CallSite site = caller()) {
    const detail::Call call(poller_.reactor(), site);
    return run_all(items, deadline);
  }
  void scatter_write(std::span<const PeerWrite> items, Deadline deadline = {},
                     CallSite site = caller()) {
    const detail::Call call(poller_.reactor(), site);
    run_all(items, deadline);
  }
  void gather_read(std::span<const PeerRead> items, Deadline deadline = {},
                   CallSite site = caller()) {
    const detail::Call call(poller_.reactor(), site);
    run_all(items, deadline);
  }
  void multicast(std::span<const Rank> peers, Slices from, Deadline deadline = {},
                 CallSite site = caller()) {
    const detail::Call call(poller_.reactor(), site);
    run_all(peers, from, deadline);
  }

  // Scoped.

  /// Runs `body(MultiScope&)`, waits for its requests, and returns what it returned. If it throws a
  /// peer's failure, the other peers' requests finish first; anything else cancels them.
  template <std::invocable<MultiScope&> Body>
  auto scope(Body&& body, Deadline deadline = {}, CallSite site = caller()) {
    return run_scope(body, deadline, [site](MultiScope& all) { all.wait(site); });
  }
  /// The same, but `body` must wait for its requests itself. Leaving one is an error.
  template <std::invocable<MultiScope&> Body>
  auto manual_scope(Body&& body, Deadline deadline = {}) {
    return run_scope(body, deadline, [](MultiScope& all) { all.expect_all_awaited(); });
  }

  // Unpolled. Dropping the handle cancels. These block, until the deadline, only if the queue is
  // full.

  [[nodiscard]] Pending<> post_send(Rank peer, Slices from, SendOptions options = {},
                                    Deadline deadline = {}, CallSite site = caller()) {
    return (*this)[peer].post_send(from, options, deadline, site);
  }
  [[nodiscard]] Pending<Received> post_receive(Rank peer, MutableSlices into = {},
                                               Deadline deadline = {}, CallSite site = caller()) {
    return (*this)[peer].post_receive(into, deadline, site);
  }
  [[nodiscard]] Pending<> post_write(Slices from, PeerBytes to, SendOptions options = {},
                                     Deadline deadline = {}, CallSite site = caller()) {
    return (*this)[to.peer()].post_write(from, to.span(), options, deadline, site);
  }
  [[nodiscard]] Pending<> post_read(MutableSlices into, PeerBytes from, ReadOptions options = {},
                                    Deadline deadline = {}, CallSite site = caller()) {
    return (*this)[from.peer()].post_read(into, from.span(), options, deadline, site);
  }
  [[nodiscard]] Pending<std::uint64_t> post_fetch_add(PeerSpan<std::uint64_t> target,
                                                      std::uint64_t addend,
                                                      ReadOptions options = {},
                                                      Deadline deadline = {},
                                                      CallSite site = caller()) {
    return (*this)[target.peer()].post_fetch_add(target.span(), addend, options, deadline, site);
  }
  [[nodiscard]] Pending<std::uint64_t> post_compare_swap(
      PeerSpan<std::uint64_t> target, std::uint64_t expected, std::uint64_t desired,
      ReadOptions options = {}, Deadline deadline = {}, CallSite site = caller()) {
    return (*this)[target.peer()].post_compare_swap(target.span(), expected, desired, options,
                                                    deadline, site);
  }

  /// The index of a `Pending` that has ended, so that its `wait` returns or throws at once. Ended
  /// ones take turns, and empty ones are passed over. It cancels nothing, and returns nothing at
  /// the deadline or if all are empty. Its cost grows with the list, unlike that of
  /// `poller().wait`.
  template <std::ranges::random_access_range Handles>
  std::optional<std::size_t> wait_any(Handles&& handles, Deadline deadline = {},
                                      CallSite site = caller()) {
    const detail::Call call(poller_.reactor(), site);
    const std::size_t count = std::ranges::size(handles);
    const auto has_ended = [&] {
      for (std::size_t tried = 0; tried < count; ++tried) {
        if (++last_ended_ >= count) last_ended_ = 0;
        if (handles[last_ended_] && handles[last_ended_].done()) return true;
      }
      return false;
    };
    poller_.reactor().poll();
    if (has_ended()) return last_ended_;
    if (std::ranges::none_of(handles, [](auto& handle) { return static_cast<bool>(handle); })) {
      return std::nullopt;
    }
    for (auto& handle : handles) {
      if (handle) handle.prompt();
    }
    Reactor& reactor = poller_.reactor();
    bool found = false;
    std::optional<std::uint64_t> looked_at;
    const auto has_news = [&] {
      return std::exchange(looked_at, reactor.progress()) != reactor.progress();
    };
    reactor.wait_until([&] { return found = found || (has_news() && has_ended()); }, deadline);
    return found ? std::optional(last_ended_) : std::nullopt;
  }

 protected:
  [[noreturn]] void throw_unknown(Rank peer) const;

 private:
  friend class MultiScope;

  void run_all(std::span<const PeerSend> items, Deadline deadline);
  std::vector<Received> run_all(std::span<const PeerReceive> items, Deadline deadline);
  void run_all(std::span<const PeerWrite> items, Deadline deadline);
  void run_all(std::span<const PeerRead> items, Deadline deadline);
  void run_all(std::span<const Rank> peers, Slices from, Deadline deadline);

  template <class Body, class Finish>
  auto run_scope(Body& body, Deadline deadline, Finish finish) {
    MultiScope scope(*this, deadline);
    try {
      if constexpr (std::is_void_v<std::invoke_result_t<Body&, MultiScope&>>) {
        body(scope);
        finish(scope);
      } else {
        auto result = body(scope);
        finish(scope);
        return result;
      }
    } catch (const Error& error) {
      scope.outlast(error);
      throw;
    }
  }

  Poller poller_;
  std::vector<Channel> channels_;
  std::vector<std::unique_ptr<detail::ScopeTable>> spare_tables_;
  std::size_t last_ended_ = 0;
};

/// The first step of connecting to several peers, for programs with a side channel of their own.
/// `Node::join` does all of it for the ranks of a job.
class PreparedMultiChannel {
 public:
  PreparedMultiChannel(const ProtectionDomain& pd, std::size_t peers, ChannelOptions options = {});

  /// Entry `i` is for peer `i`.
  std::vector<ChannelEndpoint> endpoints() const;

  /// Entry `i` is from peer `i`. As with `PreparedChannel`, the peers may not be ready yet.
  [[nodiscard]] MultiChannel handshake(std::span<const ChannelEndpoint> remotes) &&;

 private:
  Poller poller_;
  std::vector<PreparedChannel> channels_;
};

}  // namespace verbena
