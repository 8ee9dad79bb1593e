#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

#include "abi/common_line.hpp"

namespace verbena::abi {

/// The control-path calls that libibverbs exports as functions, with its signatures and its ways
/// of reporting errors. There are two instances: libibverbs' own and the embedded device's.
///
/// Calls that <infiniband/verbs.h> defines inline need no entry. They already dispatch through the
/// `ibv_context` and `verbs_context` that either device fills in: the whole data path,
/// `ibv_query_port`, `ibv_query_device_ex`, `ibv_create_cq_ex`, windows, device memory and XRC.
/// Two of them are traps: for plain attributes, `ibv_create_qp_ex` and `ibv_create_srq_ex` call
/// libibverbs' own `ibv_create_qp` and `ibv_create_srq`. Use `create_qp` and `create_srq` then.
struct ControlTable {
  decltype(&::ibv_get_device_guid) get_device_guid;
  decltype(&::ibv_open_device) open_device;
  decltype(&::ibv_close_device) close_device;
  decltype(&::ibv_query_device) query_device;
  decltype(&::_ibv_query_gid_ex) query_gid_ex;
  decltype(&::ibv_query_pkey) query_pkey;
  decltype(&::ibv_get_async_event) get_async_event;
  decltype(&::ibv_ack_async_event) ack_async_event;

  decltype(&::ibv_alloc_pd) alloc_pd;
  decltype(&::ibv_dealloc_pd) dealloc_pd;
  decltype(&::ibv_reg_mr_iova2) reg_mr_iova2;
  decltype(&::ibv_reg_dmabuf_mr) reg_dmabuf_mr;
  decltype(&::ibv_rereg_mr) rereg_mr;
  decltype(&::ibv_dereg_mr) dereg_mr;

  decltype(&::ibv_create_comp_channel) create_comp_channel;
  decltype(&::ibv_destroy_comp_channel) destroy_comp_channel;
  decltype(&::ibv_create_cq) create_cq;
  decltype(&::ibv_resize_cq) resize_cq;
  decltype(&::ibv_destroy_cq) destroy_cq;
  decltype(&::ibv_get_cq_event) get_cq_event;
  decltype(&::ibv_ack_cq_events) ack_cq_events;

  decltype(&::ibv_create_srq) create_srq;
  decltype(&::ibv_modify_srq) modify_srq;
  decltype(&::ibv_query_srq) query_srq;
  decltype(&::ibv_destroy_srq) destroy_srq;

  decltype(&::ibv_create_qp) create_qp;
  decltype(&::ibv_qp_to_qp_ex) qp_to_qp_ex;
  decltype(&::ibv_modify_qp) modify_qp;
  decltype(&::ibv_query_qp) query_qp;
  decltype(&::ibv_destroy_qp) destroy_qp;

  decltype(&::ibv_create_ah) create_ah;
  decltype(&::ibv_init_ah_from_wc) init_ah_from_wc;
  decltype(&::ibv_destroy_ah) destroy_ah;

  /// Page-aligned, zeroed memory of the kind that the device moves fastest once it is registered.
  /// Returns null and sets `errno` on failure.
  void* (*allocate)(std::size_t bytes);
  /// Takes what `allocate` returned and was given, after every region in it was deregistered.
  void (*deallocate)(void* memory, std::size_t bytes);
  /// A number that changes whenever a poll of the queue has served a peer, or moved a long message
  /// on, which makes no completion. It never changes on a device that serves them by itself.
  std::uint32_t (*served_by_polls)(ibv_cq* queue);
  /// Whether the device knows the flag in long_inline.hpp.
  bool (*has_long_inline)(ibv_context* context);
  /// The line of an RC queue pair that has reached its peer, or null if the device has none to
  /// give. It lasts until this queue pair is reset or destroyed, whatever becomes of the other.
  CommonLine* (*common_line)(ibv_qp* queue_pair);
};

}  // namespace verbena::abi
