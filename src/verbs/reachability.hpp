#pragma once

#include <string_view>

#include <verbena/verbs/completion.hpp>
#include <verbena/verbs/context.hpp>
#include <verbena/verbs/endpoint.hpp>

namespace verbena::detail {

/// Throws where the two endpoints show that no packet can pass between them. A device would
/// accept most such pairs, and report only a timeout on the first request.
void check_reachable(std::string_view operation, const Endpoint& local, const Endpoint& remote);

/// Asks the device. False if that cannot be done.
bool is_port_down(const Context& context);

/// Whether a request failed because nothing reaches the peer. Where a NIC retries what its port
/// cannot send, Soft-RoCE flushes it.
inline bool means_no_path(Status status, const Context& context) {
  return status == Status::retry_exceeded || (status == Status::flushed && is_port_down(context));
}

}  // namespace verbena::detail
