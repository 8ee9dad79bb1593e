#pragma once

#include <memory>
#include <optional>

#include <verbena/asio/detail/service.hpp>
#include <verbena/error.hpp>

namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

/// What differs between the things that can be waited on. Each specialization has:
///
///     static Source source(Subject&);
///     static Error::Details peer(const Subject&);  // Only `peer` and `rank` count.
template <class Subject>
struct SubjectTraits;

/// Operations in different directions do not wait for each other.
enum class Direction { out, in };

/// A subject, such as a `Channel`, and its place in a driver. It does not move.
template <class Subject>
class Attached {
 public:
  Attached(const Executor& executor, Subject subject)
      : executor_(executor), subject_(std::move(subject)), service_(Service::of(executor)) {
    const Source source = SubjectTraits<Subject>::source(this->subject());
    descriptor_ = source.descriptor;
    identity_ = source.identity;
    driver_ = service_.attach(executor, source);
    const auto held = driver_->lock();
    driver_->enrol(identity_, lanes_);
  }
  Attached(const Attached&) = delete;
  Attached& operator=(const Attached&) = delete;

  /// The subject goes first, so that it can take leave of its peer: a cancellation would look like
  /// a crash.
  ~Attached() {  // NOLINT(bugprone-exception-escape): only for want of memory to post a handler.
    const auto held = driver_->lock();
    service_.detach(descriptor_);
    driver_->forget(identity_);
    subject_.reset();
    clear(Withdrawal::destroyed);
  }

  const Executor& executor() const noexcept { return executor_; }
  const std::shared_ptr<Driver>& driver() const noexcept { return driver_; }

  // These need the driver's lock.

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only the destructor empties it.
  Subject& subject() noexcept { return *subject_; }
  Lane& lane(Direction direction) noexcept { return lanes_[static_cast<std::size_t>(direction)]; }
  void clear(Withdrawal reason) {
    for (Lane& lane : lanes_) driver_->clear(lane, reason);
  }
  void stir() {
    for (Lane& lane : lanes_) driver_->stir(lane);
  }

  /// What an operation fails with when it has been withdrawn.
  Error error(Withdrawal reason, const char* operation, bool was_committed) {
    const ErrorCode aborted = asio::error::operation_aborted;
    if (reason == Withdrawal::destroyed) {
      return {aborted, {.operation = operation, .cause = "its object was destroyed"}};
    }
    Error::Details details = SubjectTraits<Subject>::peer(subject());
    details.operation = operation;
    if constexpr (requires { subject().is_open(); }) {
      if (was_committed && !subject().is_open()) {
        details.remedy =
            "It was under way and could not be withdrawn, so the connection has ended.";
      }
    }
    if (reason == Withdrawal::cancelled) {
      details.cause = "it was cancelled";
      return {aborted, std::move(details)};
    }
    if constexpr (requires { subject().timeout_error(); }) return subject().timeout_error();
    details.cause = "it had not finished by the deadline";
    return {Errc::timeout, std::move(details)};
  }

 private:
  Executor executor_;
  std::optional<Subject> subject_;
  Service& service_;
  int descriptor_ = -1;
  const void* identity_ = nullptr;
  std::shared_ptr<Driver> driver_;
  Lanes lanes_;
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
