#pragma once

#include <memory>

#include "group/bootstrap/bootstrap.hpp"
#include "group/job_state.hpp"

namespace verbena::group {

/// Connects the mesh, in two rounds of `bootstrap`, which it ends as soon as it can.
std::shared_ptr<JobState> connect_job(const ProtectionDomain& pd,
                                      std::unique_ptr<Bootstrap> bootstrap,
                                      const ChannelOptions& options, Deadline deadline);

}  // namespace verbena::group
