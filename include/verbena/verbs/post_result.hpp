#pragma once

#include <system_error>

#include <verbena/error.hpp>

namespace verbena {

namespace detail {
[[noreturn]] void throw_post_failure(int error);
}

/// What a post did. `Native` is `ibv_send_wr` or `ibv_recv_wr`.
template <class Native>
class [[nodiscard]] PostResult {
 public:
  PostResult(int error, Native* rejected) noexcept : error_(error), rejected_(rejected) {}

  /// Whether the whole chain went in.
  explicit operator bool() const noexcept { return error_ == 0; }

  /// `ENOMEM` means that the queue is full.
  std::error_code error() const noexcept {
    return error_ == 0 ? std::error_code{} : errno_code(error_);
  }

  /// The first request of the chain that did not go in, or null. Those before it did.
  Native* rejected() const noexcept { return error_ == 0 ? nullptr : rejected_; }

  /// Throws `Error` unless the whole chain went in.
  void check() const {
    if (error_ != 0) [[unlikely]]
      detail::throw_post_failure(error_);
  }

 private:
  int error_;
  Native* rejected_;
};

}  // namespace verbena
