#pragma once

#include <memory>

#include "group/bootstrap/bootstrap.hpp"
#include "group/job_state.hpp"

namespace verbena::group {

/// Connects the mesh, in two rounds of `bootstrap`, which it ends as soon as it can.
std::shared_ptr<JobState> connect_job(const ProtectionDomain& pd,
                                      std::unique_ptr<Bootstrap> bootstrap,
                                      const ChannelOptions& options, Deadline deadline);

/// The wake-ups of a join pull a crowded host's ranks onto a few cores, and the kernel is slow to
/// move threads that yield. This moves the thread to its share of them once, and binds it to none.
void spread_out(const JobState& job) noexcept;

}  // namespace verbena::group
