#pragma once

#include <concepts>
#include <exception>
#include <type_traits>

#include <verbena/asio/detail/library.hpp>
#include <verbena/deadline.hpp>

#include VERBENA_ASIO_HEADER(use_awaitable)
#include VERBENA_ASIO_HEADER(use_future)

#if !defined(ASIO_HAS_CO_AWAIT) && !defined(BOOST_ASIO_HAS_CO_AWAIT)
#error "Asio has not found coroutines. Define ASIO_HAS_CO_AWAIT and ASIO_HAS_STD_COROUTINE."
#endif

/// Every asynchronous operation ends in a parameter `token`, which is one of:
///
/// - nothing, to `co_await` it;
/// - a `Deadline`, or what converts to one, to `co_await` it for that long;
/// - any Asio completion token, bare or in `within(deadline, token)`.
///
/// It completes with `void(Failure)` or `void(Failure, Result)`. `Failure` is a
/// `std::exception_ptr` to an `Error` for tokens that throw and handlers that ask for one, and
/// otherwise an error code.
namespace verbena::inline VERBENA_ASIO_NAMESPACE {

template <class Token>
struct Within {
  Deadline deadline;
  Token token;
};

/// Gives an operation a deadline, at which it is cancelled and fails with `Errc::timeout`.
template <class Token>
Within<std::decay_t<Token>> within(Deadline deadline, Token&& token) {
  return {deadline, std::forward<Token>(token)};
}

namespace async_detail {

using DefaultToken = asio::use_awaitable_t<>;

/// Keeps a token parameter from taking the optional argument before it.
template <class Token, class Options>
concept NotThe = !std::convertible_to<Token, Options>;

template <class Token>
inline constexpr bool is_within = false;
template <class Token>
inline constexpr bool is_within<Within<Token>> = true;

/// Whether the token turns failures into exceptions.
template <class Token>
inline constexpr bool throws = false;
template <class Ex>
inline constexpr bool throws<asio::use_awaitable_t<Ex>> = true;
template <class Allocator>
inline constexpr bool throws<asio::use_future_t<Allocator>> = true;

template <class Token, class... Results>
constexpr bool wants_exception() {
  if constexpr (requires { typename Token::target_type; }) {  // From `bind_executor` or the like.
    return wants_exception<typename Token::target_type, Results...>();
  } else if constexpr (throws<Token>) {
    return true;
  } else if constexpr (std::invocable<Token, ErrorCode, Results...>) {
    return false;
  } else {
    return std::invocable<Token, std::exception_ptr, Results...>;
  }
}

template <class Token, class... Results>
using FailureFor =
    std::conditional_t<wants_exception<Token, Results...>(), std::exception_ptr, ErrorCode>;

}  // namespace async_detail
}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE
