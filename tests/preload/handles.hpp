#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

namespace verbena::preload_test {

/// Owns what a C call returned, or throws its `errno`.
template <class T, class Release>
std::shared_ptr<T> own(T* made, Release release) {
  if (made == nullptr) throw std::system_error(errno, std::generic_category());
  return {made, release};
}

/// The `errno` of a call that reports failure as -1 or null, or zero.
inline int error_of(int result) { return result == 0 ? 0 : errno; }
inline int error_of(const void* result) { return result != nullptr ? 0 : errno; }

/// The embedded device and, in the guest, Soft-RoCE.
inline std::vector<std::string> device_names() {
  const auto list = own(ibv_get_device_list(nullptr), ibv_free_device_list);
  std::vector<std::string> names;
  for (ibv_device** device = list.get(); *device != nullptr; ++device) {
    const std::string name = ibv_get_device_name(*device);
    if (name == "shm0" || name == "rxe0") names.push_back(name);
  }
  return names;
}

inline std::shared_ptr<ibv_context> open_device(const std::string& name) {
  const auto list = own(ibv_get_device_list(nullptr), ibv_free_device_list);
  ibv_device** device = list.get();
  while (*device != nullptr && (*device)->name != name) ++device;
  errno = ENODEV;
  return own(*device != nullptr ? ibv_open_device(*device) : nullptr, ibv_close_device);
}

}  // namespace verbena::preload_test
