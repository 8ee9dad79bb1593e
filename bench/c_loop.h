#pragma once

#include <infiniband/verbs.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Two connected queue pairs, and an 8-byte word on each side.
struct c_loop {
  struct ibv_qp* near;
  struct ibv_qp* far;
  struct ibv_sge local;
  struct ibv_sge target;
  uint32_t rkey;
};

/// Each does `count` operations one at a time, and returns 0 if all succeeded.
int c_loop_write(const struct c_loop* loop, uint64_t count);
int c_loop_send(const struct c_loop* loop, uint64_t count);
/// Builds its request anew each time, for the next of `words` words on both sides.
int c_loop_write_fresh(const struct c_loop* loop, uint64_t count, uint64_t words);

#ifdef __cplusplus
}
#endif
