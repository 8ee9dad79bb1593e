#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <format>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "shm/device.hpp"
#include "shm/fabric/node.hpp"
#include "shm/objects/async_events.hpp"
#include "shm/system/refusal.hpp"

namespace verbena::shm {

class QueuePair;
struct XrcDomain;

inline constexpr std::uint8_t only_port = 1;
inline constexpr std::uint16_t only_lid = 1;
inline constexpr std::uint32_t most_sges = 32;
inline constexpr std::uint32_t most_cq_entries = (1U << 22) - 1;
inline constexpr std::size_t device_memory_bytes = 16U << 20;

struct Device : ibv_device {
  explicit Device(Settings wanted);

  /// Null for a gap in the table, or past its end.
  [[nodiscard]] const ibv_gid_entry* gid(std::uint32_t index) const noexcept;
  [[nodiscard]] std::uint32_t gid_table_size() const noexcept;
  [[nodiscard]] ibv_device_attr_ex attributes() const noexcept;
  [[nodiscard]] ibv_port_attr port_attributes() const noexcept;

  /// libibverbs keeps private fields behind an `ibv_device`. Code that reads them finds zeros.
  std::array<std::byte, 256> padding{};
  Settings settings;
  std::uint64_t guid;
  std::atomic<ibv_port_state> port_state;
  std::atomic<std::uint32_t> queue_pairs{0};
  std::atomic<std::uint64_t> pinned_bytes{0};
};

/// An open device. It lasts until it is closed and all that was made from it is destroyed.
class Context : public verbs_context {
 public:
  explicit Context(Device& opened);

  static Context& of(ibv_context* native) noexcept {
    return *static_cast<Context*>(verbs_get_ctx(native));
  }

  /// Tells the user why something failed, if the settings ask for that.
  template <class... Args>
  void explain(std::format_string<Args...> words, Args&&... args) const {
    if (settings.explain) [[unlikely]] {
      say(std::format(words, std::forward<Args>(args)...));
    }
  }

  /// Runs `function`. If it refuses, explains that, sets `errno` and returns it; else zero.
  template <class Function>
  int attempt(const char* call, Function function) const noexcept {
    return shm::attempt(function, [&](const char* why) { explain("{}: {}", call, why); });
  }

  void adopt(QueuePair& queue_pair);
  void disown(QueuePair& queue_pair);
  template <class Function>
  void for_each_queue_pair(Function function) {
    const std::lock_guard lock(mutex_);
    for (QueuePair* queue_pair : queue_pairs_) function(*queue_pair);
  }

  /// The XRC domain of a file, which those who open the same file share.
  std::shared_ptr<XrcDomain> xrc_domain_of(int file, int open_flags);

  Device& device;
  const Settings& settings = device.settings;
  std::shared_ptr<Node> node = Node::acquire();
  Acknowledgements acknowledgements;
  AsyncEvents events{acknowledgements};
  std::atomic<std::size_t> device_memory_in_use{0};
  std::weak_ptr<Context> self;
  std::mutex region_changes;
  /// Stands in for an inherited context when a forked child makes new objects from it.
  ibv_context* successor = nullptr;

 private:
  void say(std::string_view words) const noexcept;

  UniqueFd file_;
  std::mutex mutex_;
  std::vector<QueuePair*> queue_pairs_;  ///< Flat, since every deregistration goes through them.
  std::map<std::pair<dev_t, ino_t>, std::weak_ptr<XrcDomain>> xrc_domains_;
};

/// The base of everything that is made from a context.
class Resource {
 public:
  explicit Resource(ibv_context* native) : owner_(Context::of(native).self.lock()) {}
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

  [[nodiscard]] Context& owner() const noexcept { return *owner_; }
  [[nodiscard]] Node& node() const noexcept { return *owner_->node; }

  /// Refuses with `EBUSY` while other objects depend on this one.
  void require_unused() const;

 private:
  template <class>
  friend class Use;

  std::shared_ptr<Context> owner_;
  std::atomic<unsigned> users_{0};
};

/// A pointer, possibly null, that keeps a resource from being destroyed.
template <class T>
class Use {
 public:
  explicit Use(T* resource = nullptr) noexcept : resource_(resource) {
    if (resource_ != nullptr) ++resource_->users_;
  }
  Use(Use&& other) noexcept : resource_(std::exchange(other.resource_, nullptr)) {}
  Use& operator=(Use other) noexcept {
    std::swap(resource_, other.resource_);
    return *this;
  }
  ~Use() {
    if (resource_ != nullptr) --resource_->users_;
  }

  [[nodiscard]] T* get() const noexcept { return resource_; }
  T* operator->() const noexcept { return resource_; }
  T& operator*() const noexcept { return *resource_; }
  explicit operator bool() const noexcept { return resource_ != nullptr; }

 private:
  T* resource_;
};

/// Returns `object`, which may be null, unless it was made from another context than `context`.
template <class Native>
Native* from_context(const ibv_context* context, Native* object, const char* what) {
  if (object != nullptr && object->context != context) {
    refuse(EINVAL, "the {} belongs to another context, or to the parent process", what);
  }
  return object;
}

/// A share of a limited amount, held for as long as this lives.
template <class Count>
class Quota {
 public:
  Quota(std::atomic<Count>& used, Count amount, Count limit, const char* what)
      : used_(used), amount_(amount) {
    if (amount <= limit && used.fetch_add(amount) <= limit - amount) return;
    if (amount <= limit) used -= amount;
    refuse(ENOMEM, "the limit of {} {} would be passed", limit, what);
  }
  ~Quota() { used_ -= amount_; }
  Quota(const Quota&) = delete;
  Quota& operator=(const Quota&) = delete;

 private:
  std::atomic<Count>& used_;
  Count amount_;
};

}  // namespace verbena::shm
