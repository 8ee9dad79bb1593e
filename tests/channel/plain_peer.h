#pragma once

#include <infiniband/verbs.h>

/// What plain_peer.c and its test tell each other.
struct plain_endpoint {
  union ibv_gid gid;
  uint32_t qp_number;
  uint32_t psn;
  uint16_t lid;
};
