#pragma once

/// The variables through which `verbena run` hands its options to the preload, in the program and
/// in all its descendants. Each is absent, or holds a whole number.
namespace verbena::preload::environment {

inline constexpr const char* roce = "VERBENA_RUN_ROCE";  ///< 1 or 0.
inline constexpr const char* mtu_bytes = "VERBENA_RUN_MTU";
inline constexpr const char* max_inline_bytes = "VERBENA_RUN_MAX_INLINE";
inline constexpr const char* delay_microseconds = "VERBENA_RUN_DELAY_US";
inline constexpr const char* fail_after = "VERBENA_RUN_FAIL_AFTER";
inline constexpr const char* explain = "VERBENA_RUN_EXPLAIN";  ///< 1 or 0.

inline constexpr unsigned most_inline_bytes = 1024;
inline constexpr unsigned longest_delay_microseconds = 60'000'000;

}  // namespace verbena::preload::environment
