#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <system_error>
#include <tuple>

#include <verbena/asio/detail/attached.hpp>
#include <verbena/asio/detail/attempt.hpp>
#include <verbena/asio/token.hpp>

#include VERBENA_ASIO_HEADER(associated_allocator)
#include VERBENA_ASIO_HEADER(associated_cancellation_slot)
#include VERBENA_ASIO_HEADER(associated_executor)
#include VERBENA_ASIO_HEADER(async_result)
#include VERBENA_ASIO_HEADER(executor_work_guard)
#include VERBENA_ASIO_HEADER(post)
#include VERBENA_ASIO_HEADER(recycling_allocator)

/// Turns an attempt into an Asio operation.
namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

/// Where an operation runs: on an object of the user's. Another kind of venue may instead own its
/// subject, and make it in `open`.
template <class Subject>
struct Borrowed {
  Attached<Subject>* attached;

  const Executor& executor() const noexcept { return attached->executor(); }
  void open() const noexcept {}
  Attached<Subject>& operator*() const noexcept { return *attached; }
};

template <class Venue, class Attempt>
struct Job {
  Venue venue;
  Direction direction;
  const char* name;  ///< For errors.
  Attempt attempt;
};

/// What a handler is told of the exception in flight.
template <class Failure>
Failure current_failure() noexcept {
  if constexpr (std::same_as<Failure, std::exception_ptr>) {
    return std::current_exception();
  } else {
    try {
      throw;
    } catch (const std::system_error& error) {
      // In Boost, a code that has been a `std::error_code` no longer equals its old self.
      const ErrorCode aborted = asio::error::operation_aborted;
      return error.code() == std::error_code(aborted) ? aborted : ErrorCode(error.code());
    } catch (const std::bad_alloc&) {
      return asio::error::no_memory;
    } catch (...) {  // From a function of the user's, which cancels as it does in a scope.
      return make_error_code(Errc::cancelled);
    }
  }
}

/// `Results` is the attempt's result, or nothing if that is `void`.
template <class Venue, class Attempt, class Handler, class Failure, class... Results>
class Operation final : public Waiter {
  using HandlerExecutor = asio::associated_executor_t<Handler, Executor>;
  using HandlerAllocator = asio::associated_allocator_t<Handler, asio::recycling_allocator<void>>;
  using Traits =
      typename std::allocator_traits<HandlerAllocator>::template rebind_traits<Operation>;

  struct Destroy {
    void operator()(Operation* operation) const noexcept { operation->destroy(); }
  };
  using Owner = std::unique_ptr<Operation, Destroy>;

 public:
  static void launch(Handler handler, Job<Venue, Attempt> job, Deadline deadline) {
    if constexpr (requires { job.attempt.keep_deadline(deadline); }) {
      job.attempt.keep_deadline(std::exchange(deadline, Deadline::never()));
    }
    typename Traits::allocator_type allocator(allocator_of(handler));
    const auto free = [&](Operation* memory) { Traits::deallocate(allocator, memory, 1); };
    std::unique_ptr<Operation, decltype(free)> memory(Traits::allocate(allocator, 1), free);
    new (memory.get()) Operation(std::move(handler), std::move(job), deadline);
    submit(Owner(memory.release()));
  }

  bool start() noexcept override {
    return ends_or([this] { return attempt().start(subject()); });
  }

  bool test() noexcept override {
    return !attempt_ || ends_or([this] { return attempt().test() && succeed(); });
  }

  bool is_committed() noexcept override { return attempt_ && attempt().is_committed(subject()); }

  void withdraw(Withdrawal reason) noexcept override {
    if (!attempt_) return;
    const bool has_subject = reason != Withdrawal::destroyed;
    const bool was_committed = has_subject && is_committed();
    if (has_subject) ends_or([this] { return attempt().cancel(subject()) && succeed(); });
    if (!attempt_ && !failure_) return;
    ends_or([&]() -> bool { throw(*venue_).error(reason, name_, was_committed); });
  }

  void complete() override {
    const Executor executor = venue_.executor();  // The delivery may outrun this call.
    asio::post(executor, Delivery{Owner(this), this});
  }

  void destroy() noexcept override {
    // The handler may own the memory that this object lies in.
    [[maybe_unused]] const Handler last_to_go = free();
  }

 private:
  struct Delivery {
    using executor_type = HandlerExecutor;
    using allocator_type = HandlerAllocator;

    executor_type get_executor() const noexcept { return operation->work_.get_executor(); }
    allocator_type get_allocator() const noexcept { return allocator_of(operation->handler_); }
    void operator()() { owner.release()->deliver(); }

    Owner owner;
    /// Survives a move: Asio may ask for the allocator in the very expression that moves this.
    const Operation* operation;
  };

  Operation(Handler handler, Job<Venue, Attempt> job, Deadline deadline)
      : Waiter(deadline),
        handler_(std::move(handler)),
        work_(asio::get_associated_executor(handler_, job.venue.executor())),
        venue_(std::move(job.venue)),
        attempt_(std::move(job.attempt)),
        name_(job.name),
        direction_(job.direction) {}

  static HandlerAllocator allocator_of(const Handler& handler) noexcept {
    return asio::get_associated_allocator(handler, asio::recycling_allocator<void>());
  }

  static void submit(Owner self) {
    if (self->ends_or([&] { return self->venue_.open(), false; })) {
      return self.release()->complete();
    }
    auto& attached = *self->venue_;
    const std::shared_ptr<Driver>& driver = attached.driver();
    if (auto slot = asio::get_associated_cancellation_slot(self->handler_); slot.is_connected()) {
      // Weak, since the signal may outlive the context.
      slot.assign(
          [weak = std::weak_ptr(driver), waiter = self.get()](asio::cancellation_type type) {
            const std::shared_ptr<Driver> driver = weak.lock();
            if (!driver) return;
            const auto held = driver->lock();
            driver->cancel(*waiter, type);
          });
    }
    const auto held = driver->lock();
    Lane& lane = attached.lane(self->direction_);
    driver->submit(lane, *self.release());
  }

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is there until the operation ends.
  Attempt& attempt() noexcept { return *attempt_; }
  auto& subject() noexcept { return (*venue_).subject(); }

  /// Returns what `step` does, or true if that throws, which ends the operation.
  template <class Step>
  bool ends_or(Step step) noexcept {
    try {
      return step();
    } catch (...) {
      failure_ = current_failure<Failure>();
      if constexpr (requires { attempt().result_of_failure(); }) {
        if (attempt_) std::get<0>(results_) = attempt().result_of_failure();
      }
      attempt_.reset();
      return true;
    }
  }

  bool succeed() {
    if constexpr (sizeof...(Results) == 0) {
      attempt().result();
    } else {
      std::get<0>(results_) = attempt().result();
    }
    attempt_.reset();
    return true;
  }

  Handler free() noexcept {
    Handler handler = std::move(handler_);
    typename Traits::allocator_type allocator(allocator_of(handler));
    this->~Operation();
    Traits::deallocate(allocator, this, 1);
    return handler;
  }

  /// Runs on the handler's executor, which is the only place where its slot may be touched.
  void deliver() {
    asio::get_associated_cancellation_slot(handler_).clear();
    auto arguments = std::tuple_cat(std::tuple(std::move(failure_)), std::move(results_));
    const auto work = std::move(work_);
    std::apply(free(), std::move(arguments));
  }

  Handler handler_;
  asio::executor_work_guard<HandlerExecutor> work_;
  Venue venue_;
  /// It shares state with the subject, so it goes when the operation ends, under the driver's lock.
  std::optional<Attempt> attempt_;
  const char* name_;
  Direction direction_;
  Failure failure_{};
  std::tuple<Results...> results_;
};

template <class... Results, class Venue, class Attempt, class Token>
auto initiate_with(Job<Venue, Attempt> job, Deadline deadline, Token&& token) {
  using Failure = FailureFor<std::decay_t<Token>, Results...>;
  return asio::async_initiate<Token, void(Failure, Results...)>(
      [](auto handler, Job<Venue, Attempt> job, Deadline deadline) {
        Operation<Venue, Attempt, decltype(handler), Failure, Results...>::launch(
            std::move(handler), std::move(job), deadline);
      },
      token, std::move(job), deadline);
}

/// The job owns all that it needs but the object and the user's memory, as it may start later.
template <class Venue, class Attempt, class Token>
auto initiate(Job<Venue, Attempt> job, Token&& token, Deadline deadline = {}) {
  if constexpr (std::convertible_to<Token, Deadline>) {
    return initiate(std::move(job), DefaultToken{}, token);
  } else if constexpr (is_within<std::decay_t<Token>>) {
    const Deadline sooner = std::min(deadline, token.deadline);
    return initiate(std::move(job), std::forward<Token>(token).token, sooner);
  } else if constexpr (std::is_void_v<typename Attempt::Result>) {
    return initiate_with<>(std::move(job), deadline, std::forward<Token>(token));
  } else {
    return initiate_with<typename Attempt::Result>(std::move(job), deadline,
                                                   std::forward<Token>(token));
  }
}

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
