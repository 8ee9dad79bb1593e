#pragma once

#include <verbena/verbs/queue_pair.hpp>

#include "abi/common_line.hpp"

/// What only the embedded device offers the layers above. See `abi::ControlTable`.
namespace verbena::detail {

using abi::CommonLine;

/// The send flags that inline data of any length, or zero if the device has none.
unsigned long_inline_flags(const Context& context) noexcept;

/// Null if the device has none to give.
CommonLine* common_line(const Context& context, const RcQueuePair& queue_pair) noexcept;

}  // namespace verbena::detail
