#pragma once

#include <infiniband/verbs.h>

#include <string_view>
#include <vector>

namespace verbena::preload {

/// The embedded devices, set up as the environment says.
std::vector<ibv_device*> embedded_devices();

/// Says on standard error why `call` failed, if the environment asks for that.
void explain(std::string_view call, std::string_view why);

}  // namespace verbena::preload
