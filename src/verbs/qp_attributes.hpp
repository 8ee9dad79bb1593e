#pragma once

// What is passed to the driver to create a queue pair and to bring it up.

#include <infiniband/verbs.h>

#include <cstdint>
#include <vector>

#include "verbs/state.hpp"

namespace verbena::detail {

struct QueuePairAttributes {
  ibv_qp_init_attr_ex extended{};

  /// `operations` are `ibv_qp_create_send_ops_flags`.
  void allow_extended_post(std::uint64_t operations) noexcept;

  /// By the plain call where that is enough. Null, with `errno` set, on failure.
  ibv_qp* create(const Context& context, QpType type, std::uint32_t dc_key);
};

/// One call of `ibv_modify_qp`.
struct Transition {
  ibv_qp_attr attributes;
  int mask;
};

/// The codes that `ibv_qp_attr::timeout` and `min_rnr_timer` take.
std::uint8_t encode_ack_timeout(std::chrono::nanoseconds timeout);
std::uint8_t encode_rnr_delay(std::chrono::microseconds delay);

/// From reset to init.
Transition transition_to_init(const QueuePairState& qp, std::uint16_t pkey_index);

/// From init to the state in which `qp.type` works, given `qp.remote` and `qp.path`.
std::vector<Transition> transitions_to_ready(const QueuePairState& qp);

/// `route`, with what it leaves unset taken from `defaults`. Throws if a value is out of range.
Route resolve_route(const Route& defaults, const Route& route);

/// The way from a port with the address `source` to `to`.
ibv_ah_attr address_vector(const Port& port, const GidEntry& source, const Endpoint& to,
                           const Route& route);

/// Throws `Errc::invalid_argument` unless `value` is at most `limit`.
void check_at_most(std::string_view operation, std::string_view option, std::int64_t value,
                   std::int64_t limit, std::string_view whose_limit);

}  // namespace verbena::detail
