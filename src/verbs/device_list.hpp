#pragma once

#include <string>

#include <verbena/verbs/device.hpp>
#include <verbena/verbs/endpoint.hpp>

#include "abi/control_table.hpp"

namespace verbena::detail {

/// The control-path calls for `device`: libibverbs' own, or the embedded device's.
const abi::ControlTable& control_table(const Device& device) noexcept;

Fabric fabric_of(const Device& device) noexcept;

/// What an embedded device has to say of this thread's last call, which failed with `error`. Empty
/// if nothing, as for other devices. It is given once.
std::string take_shortage(int error);

}  // namespace verbena::detail
