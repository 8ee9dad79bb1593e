#pragma once

#include <concepts>
#include <optional>
#include <type_traits>
#include <utility>

#include <verbena/asio/detail/library.hpp>

namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

/// One operation on a `Subject`, in steps that do not block. `start` is repeated until it returns
/// true, and then `test` likewise; either fails by throwing. It is committed while giving it up
/// would have lasting effects. `cancel` leaves its memory quiet, as destruction does, and returns
/// whether it had succeeded after all.
///
/// It may also have `result_of_failure()`, for a handler that gets an error, and
/// `keep_deadline(deadline)`, to do its own timing.
template <class A, class Subject>
concept AttemptOn = requires(A attempt, Subject& subject) {
  { attempt.start(subject) } -> std::same_as<bool>;
  { attempt.test() } -> std::same_as<bool>;
  { attempt.result() } -> std::same_as<typename A::Result>;
  { attempt.is_committed(subject) } -> std::same_as<bool>;
  { attempt.cancel(subject) } -> std::same_as<bool>;
};

/// A base for attempts that do all of their work in `start`.
struct EndsInStart {
  using Result = void;

  bool test() const noexcept { return true; }
  void result() const noexcept {}
};

/// Repeats a call like `try_accept`, which has no effect until it returns true or a value.
template <class Subject, class Try>
class Retry : public EndsInStart {
  using Outcome = std::invoke_result_t<Try&, Subject&>;

  static auto unwrap(Outcome& outcome) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `start` has returned true.
    if constexpr (!std::same_as<Outcome, bool>) return *std::move(outcome);
  }

 public:
  using Result = decltype(unwrap(std::declval<Outcome&>()));

  explicit Retry(Try call) : call_(std::move(call)) {}

  bool start(Subject& subject) { return static_cast<bool>(outcome_ = call_(subject)); }
  Result result() { return unwrap(outcome_); }
  bool is_committed(const Subject& /*subject*/) const noexcept { return false; }
  bool cancel(Subject& /*subject*/) const noexcept { return static_cast<bool>(outcome_); }

 private:
  Try call_;
  Outcome outcome_{};
};

template <class Subject, class Try>
Retry<Subject, Try> retry(Try call) {
  return Retry<Subject, Try>(std::move(call));
}

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
