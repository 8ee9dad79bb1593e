#pragma once

#include <concepts>
#include <memory>

#include <verbena/asio/detail/operation.hpp>

namespace verbena::inline VERBENA_ASIO_NAMESPACE {

/// What `AsyncChannel` and its like have in common. It owns a `Subject`, may be moved while
/// operations wait, and must not outlive its executor's context. Destroying it completes its
/// operations with `operation_aborted`, their memory quiet.
///
/// Thread safety: operations may be started and cancelled from any thread.
template <class Subject>
class AsyncObject {
 public:
  using executor_type = async_detail::Executor;

  /// An empty handle, which can only be assigned, tested for emptiness and destroyed.
  AsyncObject() noexcept = default;
  AsyncObject(const executor_type& executor, Subject subject)
      : attached_(std::make_unique<Attached>(executor, std::move(subject))) {}

  explicit operator bool() const noexcept { return attached_ != nullptr; }
  executor_type get_executor() const noexcept { return attached_->executor(); }

  /// For looking at the subject. Off the executor, use `apply` to look at what can change.
  const Subject* operator->() const noexcept { return &attached_->subject(); }

  /// Returns `function(Subject&)`, which may make calls that do not block while operations wait.
  template <std::invocable<Subject&> Function>
  auto apply(Function&& function) {
    const auto held = attached_->driver()->lock();
    attached_->stir();  // The turn that this queues waits for the lock.
    return function(attached_->subject());
  }

  /// Gives every operation terminal cancellation.
  void cancel() {
    const auto held = attached_->driver()->lock();
    attached_->clear(async_detail::Withdrawal::cancelled);
  }

 protected:
  using Direction = async_detail::Direction;
  using DefaultToken = async_detail::DefaultToken;

  template <async_detail::AttemptOn<Subject> Attempt, class Token>
  auto initiate(Direction direction, const char* name, Attempt attempt, Token&& token) {
    using Job = async_detail::Job<async_detail::Borrowed<Subject>, Attempt>;
    return async_detail::initiate(Job{{attached_.get()}, direction, name, std::move(attempt)},
                                  std::forward<Token>(token));
  }

  /// Repeats `call(Subject&)` until it returns true or a value.
  template <class Token, class Try>
  auto retry(Direction direction, const char* name, Token&& token, Try call) {
    return initiate(direction, name, async_detail::retry<Subject>(std::move(call)),
                    std::forward<Token>(token));
  }

 private:
  using Attached = async_detail::Attached<Subject>;

  std::unique_ptr<Attached> attached_;
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE
