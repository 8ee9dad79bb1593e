#pragma once

#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include <verbena/channel/message.hpp>
#include <verbena/group/barrier.hpp>
#include <verbena/group/job.hpp>
#include <verbena/group/multi_channel.hpp>
#include <verbena/group/reduce.hpp>
#include <verbena/verbs/protection_domain.hpp>

namespace verbena {

namespace group {
struct NodeState;
}

namespace detail {

/// Any host memory, registered or not: a vector, an array, a span, a buffer or a slice.
template <class Range>
concept Elements = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                   Transferable<std::ranges::range_value_t<Range>>;

template <Elements Range>
auto span_of(Range& range) {
  expect_cpu_readable(range);
  return std::span(std::ranges::data(range), std::ranges::size(range));
}

}  // namespace detail

/// One rank of a job, with a channel to every rank, itself included.
///
/// Every rank must call the collectives, from `broadcast` to `share`, in the same order and with
/// the same sizes. They take any memory, registered or not. They and the barriers have queue pairs
/// of their own, so nothing on a channel can hold them up. A deadline or a failure throws at every
/// rank that is waiting, leaves the output unspecified, and poisons the node's collectives. Its
/// channels and barriers go on, and so does `subgroup`.
///
/// Thread safety: one thread at a time, together with its barriers and subgroups.
class Node : public MultiChannel {
 public:
  /// Finds the other ranks as `options` say, and returns when all are connected.
  static Node join(const ProtectionDomain& pd, const JoinOptions& options = {});
  /// The same in a new domain, on this rank's device in the hosts file, or else on the best one.
  static Node join(const JoinOptions& options = {});

  Node(Node&&) noexcept;
  Node& operator=(Node&&) noexcept;
  ~Node();

  Rank rank() const noexcept { return rank_; }
  const ProtectionDomain& pd() const noexcept;
  const std::string& hostname(Rank rank) const;

  /// Waits for all ranks, at a barrier of the node's own.
  void barrier(Deadline deadline = {});

  /// A barrier for `ranks`, which include this one, in any order. Only they call this, and nothing
  /// is sent: each one's nth barrier for the same ranks is the same barrier.
  Barrier make_barrier(std::vector<Rank> ranks,
                       BarrierAlgorithm algorithm = BarrierAlgorithm::automatic);
  /// For all ranks.
  Barrier make_barrier(BarrierAlgorithm algorithm = BarrierAlgorithm::automatic);

  /// Gives every rank the contents of `root`'s `data`.
  template <detail::Elements Range>
  void broadcast(Range&& data, Rank root, Deadline deadline = {}) {
    broadcast_bytes(std::as_writable_bytes(detail::span_of(data)), root, deadline);
  }

  /// Fills `all`, which is `size()` times as long as `mine`, with every rank's `mine` in rank
  /// order. The two may overlap.
  template <detail::Elements In, detail::Elements Out>
    requires std::same_as<std::ranges::range_value_t<In>, std::ranges::range_value_t<Out>>
  void all_gather(const In& mine, Out&& all, Deadline deadline = {}) {
    all_gather_bytes(std::as_bytes(detail::span_of(mine)),
                     std::as_writable_bytes(detail::span_of(all)), deadline);
  }

  /// Replaces each element by its reduction over all ranks. All ranks get the same result, and so
  /// does another run on the same hosts.
  template <detail::Elements Range>
    requires Reducible<std::remove_reference_t<std::ranges::range_reference_t<Range>>>
  void all_reduce(Range&& data, Reduce operation = Reduce::sum, Deadline deadline = {}) {
    all_reduce_bytes(std::as_writable_bytes(detail::span_of(data)),
                     detail::Reduction::of<std::ranges::range_value_t<Range>>(operation), deadline);
  }
  template <Reducible T>
  [[nodiscard]] T all_reduce(T value, Reduce operation = Reduce::sum, Deadline deadline = {}) {
    all_reduce(std::span(&value, 1), operation, deadline);
    return value;
  }

  /// Every rank's value, in rank order. Their serialized sizes may differ, up to 4 GiB in all.
  template <Serializable T>
  std::vector<T> exchange(const T& mine, Deadline deadline = {}) {
    std::vector<T> all;
    all.reserve(size());
    for (const Bytes& bytes : exchange_bytes(serialize(mine), deadline)) {
      all.push_back(deserialize<T>(bytes));
    }
    return all;
  }

  /// Every rank's remote span, each tagged with its owner.
  template <class T>
  std::vector<PeerSpan<T>> share(RemoteSpan<T> mine, Deadline deadline = {}) {
    return exchange(PeerSpan<T>(rank(), mine), deadline);
  }

  /// A new node for `ranks`, which include this one and are numbered from 0 in ascending order.
  /// Only they call this, and it needs no other rank to be alive. It has fresh channels, barrier
  /// and collectives, whatever has ended here. This node is unchanged, and may be destroyed.
  [[nodiscard]] Node subgroup(std::vector<Rank> ranks, Deadline deadline = {});

 private:
  Node(MultiChannel channels, std::unique_ptr<group::NodeState> state) noexcept;
  /// `pd` may be empty.
  static Node join_in(ProtectionDomain pd, const JoinOptions& options);
  static Node connect(std::unique_ptr<group::NodeState> state, const char* operation,
                      Deadline deadline);

  void broadcast_bytes(std::span<std::byte> data, Rank root, Deadline deadline);
  void all_gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all,
                        Deadline deadline);
  void all_reduce_bytes(std::span<std::byte> data, detail::Reduction reduction, Deadline deadline);
  std::vector<Bytes> exchange_bytes(std::span<const std::byte> mine, Deadline deadline);

  Rank rank_;
  std::unique_ptr<group::NodeState> state_;
};

}  // namespace verbena
