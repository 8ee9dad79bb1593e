#pragma once

#include <verbena/verbs/device.hpp>

namespace verbena::detail {

/// Fills what `options` leaves unset from the operator's variables. Throws if one is invalid.
ContextOptions with_environment(ContextOptions options);

}  // namespace verbena::detail
