#pragma once

#include <string_view>

#include <verbena/verbs/endpoint.hpp>

namespace verbena::detail {

/// Throws where the two endpoints show that no packet can pass between them. A device would
/// accept most such pairs, and report only a timeout on the first request.
void check_reachable(std::string_view operation, const Endpoint& local, const Endpoint& remote);

}  // namespace verbena::detail
