#pragma once

#include <optional>
#include <utility>

namespace verbena::shm {

/// A member that is made later than its owner, in place. Unlike a `std::optional`, it is known to
/// be there from the owner's state, not from a test beside each use.
template <class T>
class Late {
 public:
  template <class... Args>
  void emplace(Args&&... args) {
    value_.emplace(std::forward<Args>(args)...);
  }
  void reset() noexcept { value_.reset(); }

  explicit operator bool() const noexcept { return value_.has_value(); }
  // NOLINTBEGIN(bugprone-unchecked-optional-access)
  T* operator->() noexcept { return &*value_; }
  const T* operator->() const noexcept { return &*value_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

 private:
  std::optional<T> value_;
};

}  // namespace verbena::shm
