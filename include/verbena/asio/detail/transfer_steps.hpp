#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include <verbena/asio/detail/library.hpp>
#include <verbena/channel/channel.hpp>

/// The kinds of `Steps` that a `Transfer` takes.
namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

/// A copy of a list of slices, which is only borrowed. One slice needs no allocation.
template <class Byte>
class SliceList {
 public:
  explicit SliceList(const BasicSlices<Byte>& slices) : only_(slices.front()) {
    if (slices.size() < 2) return;
    several_.reserve(slices.size());
    for (const RawSlice& slice : slices) several_.emplace_back(slice);
  }

  std::span<const Slice<Byte>> view() const noexcept {
    return several_.empty() ? std::span(&only_, 1) : std::span(several_);
  }

 private:
  Slice<Byte> only_;
  std::vector<Slice<Byte>> several_;
};

/// A write is a request for each of the device's longest messages, and for each slice at worst.
inline std::size_t most_requests(const Channel& channel, Slices local) {
  return local.size() + local.size_bytes() / channel.max_message_bytes();
}

/// One write or read: `Byte` is const for a write. A long list of slices goes in several steps.
template <class Byte, class Options>
class OneSidedSteps {
 public:
  OneSidedSteps(const BasicSlices<Byte>& local, RemoteBytes remote, Options options)
      : local_(local), remote_(remote), options_(options) {}

  void check(const Channel& channel, CallSite site) {
    if constexpr (std::is_const_v<Byte>) {
      channel.check_write(local_.view(), remote_, site);
    } else {
      channel.check_read(local_.view(), remote_, site);
    }
    slices_per_step_ = (channel.send_depth() + 1) / 2;
  }
  bool empty() const noexcept { return added_ == local_.view().size(); }
  std::size_t cost(const Channel& channel) const { return most_requests(channel, next()); }

  void add_next(ChannelBatch& batch, CallSite site) {
    const BasicSlices<Byte> part = next();
    added_ += part.size();
    const Options options = empty() ? options_ : Options{.fence = options_.fence};
    if constexpr (std::is_const_v<Byte>) {
      batch.write(part, remote_, options, site);
    } else {
      batch.read(part, remote_, options, site);
    }
    remote_ = remote_.sub_region_unchecked(part.size_bytes(), remote_.size() - part.size_bytes());
  }

 private:
  std::span<const Slice<Byte>> next() const noexcept {
    const auto rest = local_.view().subspan(added_);
    return rest.first(std::min(rest.size(), slices_per_step_));
  }

  SliceList<Byte> local_;
  RemoteBytes remote_;
  Options options_;
  std::size_t slices_per_step_ = 1;
  std::size_t added_ = 0;
};

/// A list of `WriteItem`s or `ReadItem`s.
template <class Item>
struct ItemSteps {
  static constexpr bool writes = std::same_as<Item, WriteItem>;

  void check(const Channel& channel, CallSite site) const {
    for (const auto& [local, remote] : items) {
      if constexpr (writes) {
        channel.check_write(local, remote, site);
      } else {
        channel.check_read(local, remote, site);
      }
    }
  }
  bool empty() const noexcept { return items.empty(); }
  std::size_t cost(const Channel& channel) const {
    const auto& [local, remote] = items.front();
    return most_requests(channel, local);
  }
  void add_next(ChannelBatch& batch, CallSite site) {
    const auto& [local, remote] = items.front();
    if constexpr (writes) {
      batch.write(local, remote, {}, site);
    } else {
      batch.read(local, remote, {}, site);
    }
    items = items.subspan(1);
  }

  std::span<const Item> items;
};

/// The user's own: `add(batch, index)` for each index below `count`.
template <class Add>
struct IndexedSteps {
  void check(const Channel& /*channel*/, CallSite /*site*/) const noexcept {}
  bool empty() const noexcept { return next == count; }
  std::size_t cost(const Channel& /*channel*/) const noexcept { return 1; }
  void add_next(ChannelBatch& batch, CallSite /*site*/) { add(batch, next++); }

  Add add;
  std::size_t count;
  std::size_t next = 0;
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
