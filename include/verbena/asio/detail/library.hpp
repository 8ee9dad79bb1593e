#pragma once

// Chooses between standalone Asio and Boost.Asio. Each gets an inline namespace of its own, so the
// source files of one program need not agree.

#include <utility>  // Some releases of Asio use it without including it.

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is part of a file name.
#ifdef VERBENA_BOOST_ASIO

#include <boost/asio/version.hpp>
#define VERBENA_ASIO_NAMESPACE with_boost_asio
#define VERBENA_ASIO_VERSION BOOST_ASIO_VERSION
#define VERBENA_ASIO_HEADER(name) <boost/asio/name.hpp>

#else

#include <asio/version.hpp>
#define VERBENA_ASIO_NAMESPACE with_asio
#define VERBENA_ASIO_VERSION ASIO_VERSION
#define VERBENA_ASIO_HEADER(name) <asio/name.hpp>

#endif
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

#if VERBENA_ASIO_VERSION < 102200
#error "Verbena needs Asio 1.22 or Boost 1.79 at least, for per-operation cancellation."
#endif

#include VERBENA_ASIO_HEADER(any_io_executor)
#include VERBENA_ASIO_HEADER(error)

namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

#ifdef VERBENA_BOOST_ASIO
namespace asio = ::boost::asio;
using ErrorCode = ::boost::system::error_code;
#else
namespace asio = ::asio;
using ErrorCode = ::asio::error_code;
#endif

using Executor = asio::any_io_executor;

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
