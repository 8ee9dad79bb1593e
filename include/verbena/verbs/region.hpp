#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

/// What peers may do. Combine with `|`.
enum class Remote : unsigned {
  none = 0,
  read = IBV_ACCESS_REMOTE_READ,
  write = IBV_ACCESS_REMOTE_WRITE,
  atomic = IBV_ACCESS_REMOTE_ATOMIC,
  read_write = read | write,
  all = read | write | atomic,
};

constexpr Remote operator|(Remote a, Remote b) noexcept {
  return static_cast<Remote>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr Remote operator&(Remote a, Remote b) noexcept {
  return static_cast<Remote>(static_cast<unsigned>(a) & static_cast<unsigned>(b));
}
constexpr bool allows(Remote granted, Remote wanted) noexcept {
  return (granted & wanted) == wanted;
}

struct RegionOptions {
  Remote remote = Remote::none;
  /// Memory windows may be bound to it.
  bool windows = false;
  /// Lets the device reorder its PCIe writes. Ignored where the kernel or the device cannot.
  bool relaxed_ordering = false;
  /// Pages are faulted in as the device touches them, not pinned. Needs the device's support.
  bool on_demand = false;
  /// Further `ibv_access_flags`, passed on as they are.
  unsigned native_access = 0;
};

namespace detail {

struct RegionState;

/// One registration, without a type.
class Registration {
 public:
  Registration() noexcept = default;
  Registration(std::shared_ptr<RegionState> state, RawSlice whole) noexcept
      : whole_(whole), state_(std::move(state)) {}
  Registration(Registration&& other) noexcept
      : whole_(std::exchange(other.whole_, {})), state_(std::move(other.state_)) {}
  Registration& operator=(Registration&& other) noexcept {
    whole_ = std::exchange(other.whole_, {});
    state_ = std::move(other.state_);
    return *this;
  }

  const RawSlice& raw() const noexcept { return whole_; }
  ibv_mr* native() const noexcept;
  Remote rights() const noexcept;
  RemoteBytes remote() const;
  void revoke();

 private:
  RawSlice whole_;
  std::shared_ptr<RegionState> state_;
};

template <class Owner, class T>
class HostMemory;

/// Gives whatever owns registered memory the calls of a slice, refusing them on a temporary.
/// `Owner` has `raw()`.
template <class Owner, class T>
class SliceSource {
 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;

  std::size_t size() const noexcept { return all().size(); }
  std::size_t size_bytes() const noexcept { return all().size_bytes(); }
  bool empty() const noexcept { return all().empty(); }

  Slice<T> all() & noexcept { return Slice<T>(static_cast<Owner&>(*this).raw()); }
  Slice<const T> all() const& noexcept {
    return Slice<const T>(static_cast<const Owner&>(*this).raw());
  }

  Slice<T> slice(std::size_t offset, std::size_t count) & { return all().slice(offset, count); }
  Slice<T> slice(std::size_t offset) & { return all().slice(offset); }
  Slice<const T> slice(std::size_t offset, std::size_t count) const& {
    return all().slice(offset, count);
  }
  Slice<const T> slice(std::size_t offset) const& { return all().slice(offset); }

  auto sub_region(std::size_t offset_bytes, std::size_t bytes) & noexcept {
    return all().sub_region(offset_bytes, bytes);
  }
  auto sub_region(std::size_t offset_bytes) & noexcept { return all().sub_region(offset_bytes); }
  auto sub_region(std::size_t offset_bytes, std::size_t bytes) const& noexcept {
    return all().sub_region(offset_bytes, bytes);
  }
  auto sub_region(std::size_t offset_bytes) const& noexcept {
    return all().sub_region(offset_bytes);
  }

  auto bytes() & noexcept { return all().bytes(); }
  auto bytes() const& noexcept { return all().bytes(); }

  // A slice of a temporary would dangle.
  void all() const&& = delete;
  void slice(std::size_t, std::size_t = 0) const&& = delete;
  void sub_region(std::size_t, std::size_t = 0) const&& = delete;
  void bytes() const&& = delete;

 private:
  friend Owner;
  friend HostMemory<Owner, T>;
  SliceSource() = default;
};

/// Adds the calls of a contiguous range, for memory that the CPU can reach.
template <class Owner, class T>
class HostMemory : public SliceSource<Owner, T> {
 public:
  T* data() noexcept { return this->all().data(); }
  const T* data() const noexcept { return this->all().data(); }
  T* begin() noexcept { return data(); }
  const T* begin() const noexcept { return data(); }
  T* end() noexcept { return data() + this->size(); }
  const T* end() const noexcept { return data() + this->size(); }
  T& operator[](std::size_t index) { return this->all()[index]; }
  const T& operator[](std::size_t index) const { return this->all()[index]; }

 private:
  friend Owner;
  HostMemory() = default;
};

/// A registration of `T`s, with the calls of `Access`.
template <class T, template <class, class> class Access>
class BasicRegion : public Access<BasicRegion<T, Access>, T> {
 public:
  BasicRegion() noexcept = default;
  explicit BasicRegion(Registration registration) noexcept
      : registration_(std::move(registration)) {}

  /// What to hand to a peer. Throws if the region grants no remote rights.
  RemoteSpan<std::remove_const_t<T>> remote() const& {
    const RemoteBytes span = registration_.remote();
    return {span.address(), this->size(), span.rkey()};
  }
  void remote() const&& = delete;

  Remote rights() const noexcept { return registration_.rights(); }

  /// Ends every peer's access, through windows too. The contents stay, and so do slices, which
  /// pick up a new local key. No local request may be using the region, and a reusable request
  /// must be given its slices again.
  void revoke() { registration_.revoke(); }

  /// Null for a region of no bytes. `revoke` changes it.
  ibv_mr* native() const noexcept { return registration_.native(); }
  const RawSlice& raw() const noexcept { return registration_.raw(); }

 private:
  Registration registration_;
};

}  // namespace detail

/// The caller's memory, registered. It is a contiguous range, and stands wherever a slice of all
/// of it would. Destroying it ends all access by the device; the memory must live until then.
///
/// Thread safety: any call from any thread, but `revoke` not during another use.
template <Transferable T>
using Region = detail::BasicRegion<T, detail::HostMemory>;

/// A region that owns its memory, and frees it after deregistering it.
template <Transferable T>
using Buffer = Region<T>;

/// Registered memory that the CPU cannot reach: a dma-buf, or memory on the device.
/// It gives slices for requests, but no elements.
using OpaqueRegion = detail::BasicRegion<std::byte, detail::SliceSource>;

}  // namespace verbena
