#pragma once

namespace verbena::abi {

/// The name of the empty memory file that is an embedded context's `cmd_fd`. Programs duplicate and
/// pass that descriptor to share a context, and by the name any process can tell what it is.
inline constexpr const char* context_file_name = "verbena-shm-context";

}  // namespace verbena::abi
