#pragma once

#include <verbena/verbs/device.hpp>
#include <verbena/verbs/endpoint.hpp>

#include "abi/control_table.hpp"

namespace verbena::detail {

/// The control-path calls for `device`: libibverbs' own, or the embedded device's.
const abi::ControlTable& control_table(const Device& device) noexcept;

Fabric fabric_of(const Device& device) noexcept;

}  // namespace verbena::detail
