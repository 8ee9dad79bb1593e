#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <verbena/channel/scope.hpp>
#include <verbena/group/peer_span.hpp>

namespace verbena {

class MultiChannel;

struct PeerSend {
  Rank peer;
  Slice<const std::byte> from;
};
struct PeerReceive {
  Rank peer;
  Slice<std::byte> into;
};
struct PeerWrite {
  Slice<const std::byte> from;
  PeerBytes to;
};
struct PeerRead {
  Slice<std::byte> into;
  PeerBytes from;
};

namespace detail {

/// Kept between scopes, so that one costs no allocation and no more than the peers that it uses.
struct ScopeTable {
  std::vector<std::optional<Scope>> by_peer;
  std::vector<Rank> used;
};

}  // namespace detail

/// A `Scope` over many peers. When one of them fails, the requests to the others run to their end
/// or to the deadline before `wait` throws. Destroying it cancels what is unfinished, which ends
/// those channels alone.
///
/// Thread safety: one thread at a time, together with its `MultiChannel`, which must not move.
class MultiScope {
 public:
  explicit MultiScope(MultiChannel& channels, Deadline deadline = {});
  MultiScope(const MultiScope&) = delete;
  MultiScope& operator=(const MultiScope&) = delete;
  ~MultiScope();

  /// This scope's part for one peer, with all of `Scope`'s calls.
  Scope& operator[](Rank peer) {
    if (peer < table_->by_peer.size()) {
      if (auto& scope = table_->by_peer[peer]) return *scope;
    }
    return open(peer);
  }

  Pending<> send(Rank peer, Slices from, SendOptions options = {}, CallSite site = caller()) {
    return (*this)[peer].send(from, options, site);
  }
  Pending<Received> receive(Rank peer, MutableSlices into = {}, CallSite site = caller()) {
    return (*this)[peer].receive(into, site);
  }
  Pending<> write(Slices from, PeerBytes to, SendOptions options = {}, CallSite site = caller()) {
    return (*this)[to.peer()].write(from, to.span(), options, site);
  }
  Pending<> read(MutableSlices into, PeerBytes from, ReadOptions options = {},
                 CallSite site = caller()) {
    return (*this)[from.peer()].read(into, from.span(), options, site);
  }
  Pending<std::uint64_t> fetch_add(PeerSpan<std::uint64_t> target, std::uint64_t addend,
                                   ReadOptions options = {}, CallSite site = caller()) {
    return (*this)[target.peer()].fetch_add(target.span(), addend, options, site);
  }
  Pending<std::uint64_t> compare_swap(PeerSpan<std::uint64_t> target, std::uint64_t expected,
                                      std::uint64_t desired, ReadOptions options = {},
                                      CallSite site = caller()) {
    return (*this)[target.peer()].compare_swap(target.span(), expected, desired, options, site);
  }

  // These check every item before they post the first. A peer that has failed is passed over, and
  // left for `wait` to report.

  void scatter_send(std::span<const PeerSend> items, CallSite site = caller()) {
    const detail::Call call(reactor(), site);
    post_all(items);
  }
  /// Returns a handle for each item. That of a peer which was passed over is empty.
  std::vector<Pending<Received>> gather_receive(std::span<const PeerReceive> items,
                                                CallSite site = caller()) {
    const detail::Call call(reactor(), site);
    return post_all(items);
  }
  void scatter_write(std::span<const PeerWrite> items, CallSite site = caller()) {
    const detail::Call call(reactor(), site);
    post_all(items);
  }
  void gather_read(std::span<const PeerRead> items, CallSite site = caller()) {
    const detail::Call call(reactor(), site);
    post_all(items);
  }
  /// One send to each of `peers`.
  void multicast(std::span<const Rank> peers, Slices from, SendOptions options = {},
                 CallSite site = caller()) {
    const detail::Call call(reactor(), site);
    post_all(peers, from, options);
  }

  /// Waits for every request so far, and then throws the first failure.
  void wait(CallSite site = caller()) {
    const detail::Call call(reactor(), site);
    await_all();
  }
  /// The same without blocking: returns whether all have ended.
  [[nodiscard]] bool test(CallSite site = caller()) {
    const detail::Call call(reactor(), site);
    return test_all();
  }
  /// Throws `Errc::cancelled` if the end of some request was never asked for.
  void expect_all_awaited();

 private:
  friend class MultiChannel;

  [[gnu::pure]] Reactor& reactor() const noexcept;
  void post_all(std::span<const PeerSend> items);
  std::vector<Pending<Received>> post_all(std::span<const PeerReceive> items);
  void post_all(std::span<const PeerWrite> items);
  void post_all(std::span<const PeerRead> items);
  void post_all(std::span<const Rank> peers, Slices from, SendOptions options);
  void await_all();
  bool test_all();
  Scope& open(Rank peer);
  void check(const char* operation, Rank peer, const Slices& local,
             std::optional<RemoteBytes> remote = {}) const;
  template <class Call>
  void unless_failed(Rank peer, Call call);
  void settle();
  /// If `error` is a peer's failure, lets the others finish.
  void outlast(const Error& error);

  MultiChannel& channels_;
  Deadline deadline_;
  std::unique_ptr<detail::ScopeTable> table_;
  std::optional<Error> failure_;
};

}  // namespace verbena
