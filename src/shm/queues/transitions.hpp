#pragma once

#include <infiniband/verbs.h>

#include "shm/objects/context.hpp"

namespace verbena::shm {

/// The attributes of a queue pair after `ibv_modify_qp`. Refuses a transition that does not exist,
/// a mask that lacks an attribute or has one too many, and a value that the device cannot honour.
ibv_qp_attr after_transition(const Device& device, ibv_qp_type type, const ibv_qp_attr& current,
                             const ibv_qp_attr& changes, int mask);

}  // namespace verbena::shm
