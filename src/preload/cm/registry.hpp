#pragma once

#include <mutex>
#include <unordered_set>

namespace verbena::preload {

/// Guards every registry. Nothing else is locked while it is held, so `fork` can wait for it.
inline constinit std::mutex registry_mutex;

/// An object that the preload keeps a list of, mostly to tell it from one of the real library's.
template <class Own, class Native>
class Registered : public Native {
 public:
  /// Null unless `native` is the preload's. It is not dereferenced.
  static Own* find(Native* native) {
    const std::lock_guard lock(registry_mutex);
    return all().contains(native) ? static_cast<Own*>(native) : nullptr;
  }

  /// Needs `registry_mutex`. Never destroyed, since threads may outlive static destructors.
  static std::unordered_set<Native*>& all() {
    static auto& objects = *new std::unordered_set<Native*>;
    return objects;
  }

 private:
  friend Own;

  Registered() : Native{} {
    const std::lock_guard lock(registry_mutex);
    all().insert(this);
  }
  Registered(const Registered&) = delete;
  Registered& operator=(const Registered&) = delete;
  ~Registered() {
    const std::lock_guard lock(registry_mutex);
    all().erase(this);
  }
};

}  // namespace verbena::preload
