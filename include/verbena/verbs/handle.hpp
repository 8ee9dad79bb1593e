#pragma once

#include <memory>
#include <utility>

namespace verbena::detail {

/// What every owning handle has. `State` holds the verbs object and its parents, and destroys the
/// object when the last handle or child lets go.
///
/// A default-constructed or moved-from handle is empty: it can be tested, assigned and destroyed.
template <class Native, class State>
class Handle {
 public:
  Handle() noexcept = default;
  Handle(std::shared_ptr<State> state, Native* native) noexcept
      : native_(native), state_(std::move(state)) {}
  Handle(Handle&& other) noexcept
      : native_(std::exchange(other.native_, nullptr)), state_(std::move(other.state_)) {}
  Handle& operator=(Handle&& other) noexcept {
    native_ = std::exchange(other.native_, nullptr);
    state_ = std::move(other.state_);
    return *this;
  }

  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// The libibverbs object, which stays this handle's to destroy.
  Native* native() const noexcept { return native_; }

  /// For the library's own use.
  const std::shared_ptr<State>& state() const noexcept { return state_; }

  friend bool operator==(const Handle& a, const Handle& b) noexcept { return a.state_ == b.state_; }

 private:
  Native* native_ = nullptr;
  std::shared_ptr<State> state_;
};

}  // namespace verbena::detail
