#pragma once

/// Verbena's operations as Asio asynchronous operations. It uses standalone Asio, or Boost.Asio if
/// `VERBENA_BOOST_ASIO` is defined.

#include <verbena/asio/barrier.hpp>
#include <verbena/asio/channel.hpp>
#include <verbena/asio/connect.hpp>
#include <verbena/asio/messenger.hpp>
#include <verbena/asio/token.hpp>
