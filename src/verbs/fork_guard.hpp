#pragma once

#include <infiniband/verbs.h>

/// The kernel keeps a context's queue pairs running while any process has its descriptor or one of
/// its mappings. A forked child would so hide its parent's death from every peer, and could take
/// its parent's completions. These calls make a child let go of both.
namespace verbena::detail {

/// For a context of a kernel driver.
void keep_from_children(ibv_context* context);
/// `ibv_close_device`, for such a context.
int close_kept_context(ibv_context* context);

}  // namespace verbena::detail
