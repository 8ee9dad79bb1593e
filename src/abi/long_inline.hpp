#pragma once

namespace verbena::abi {

/// A send flag of the embedded device, beside `IBV_SEND_INLINE`: the data may have any length. The
/// post mostly copies it straight to the peer, and takes a snapshot only if the request must wait.
inline constexpr unsigned send_long_inline = 1U << 30;

}  // namespace verbena::abi
