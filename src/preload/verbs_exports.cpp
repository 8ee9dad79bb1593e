// Every libibverbs function that takes a device or an object made from one. A function that is
// missing here would hand an embedded object to the real library, which would crash on it.

#include <infiniband/verbs.h>

#include <cerrno>
#include <vector>

#include "abi/async_event.hpp"
#include "preload/derived_verbs.hpp"
#include "preload/joined_list.hpp"
#include "preload/options.hpp"
#include "preload/real.hpp"
#include "shm/device.hpp"

// The header's macros of these names choose among the functions.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace verbena::preload {
namespace {

bool is_embedded(ibv_device* device) { return shm::owns(device); }
bool is_embedded(ibv_context* context) { return context != nullptr && shm::owns(context->device); }
bool is_embedded(ibv_async_event* event) { return is_embedded(abi::context_of(*event)); }
bool is_embedded(int command_fd) { return derived::is_context_file(command_fd); }
bool is_embedded(auto* object) { return is_embedded(object->context); }

/// Stands for a call whose feature the embedded device does not have, and returns `failure`.
template <auto failure>
struct Lacking {
  static constexpr auto result = failure;
};
template <auto failure>
constexpr Lacking<failure> lacking;

template <auto result>
constexpr auto always = [](auto...) { return result; };

constexpr auto never_imported = [](auto*) {};

/// Makes the call `name` on the device that `object` belongs to.
template <auto* exported, class Embedded, class... Args>
auto dispatch(const char* name, Embedded embedded, auto object, Args... args)
    -> decltype(exported(object, args...)) {
  if (!is_embedded(object)) return real<exported>(name)(object, args...);
  if constexpr (requires { Embedded::result; }) {
    explain(name, "the embedded device does not have this feature");
    errno = EOPNOTSUPP;
    return Embedded::result;
  } else {
    return embedded(object, args...);
  }
}

const abi::ControlTable& table() noexcept { return shm::control_table(); }

}  // namespace
}  // namespace verbena::preload

using namespace verbena::preload;

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  std::vector<ibv_device*> embedded;
  if (!is_in_librdmacm(__builtin_return_address(0))) embedded = embedded_devices();
  return join_lists<ibv_device>(embedded, VERBENA_REAL(ibv_get_device_list)(nullptr),
                                VERBENA_REAL(ibv_free_device_list), count);
}

void ibv_free_device_list(ibv_device** list) {
  free_joined_list(list, VERBENA_REAL(ibv_free_device_list));
}

// Devices and contexts.

const char* ibv_get_device_name(ibv_device* device) {
  return dispatch<ibv_get_device_name>(
      __func__, [](ibv_device* own) -> const char* { return own->name; }, device);
}
int ibv_get_device_index(ibv_device* device) {
  return dispatch<ibv_get_device_index>(__func__, always<-1>, device);
}
__be64 ibv_get_device_guid(ibv_device* device) {
  return dispatch<ibv_get_device_guid>(__func__, table().get_device_guid, device);
}
ibv_context* ibv_open_device(ibv_device* device) {
  return dispatch<ibv_open_device>(__func__, table().open_device, device);
}
ibv_context* ibv_import_device(int command_fd) {
  return dispatch<ibv_import_device>(__func__, lacking<nullptr>, command_fd);
}
int ibv_close_device(ibv_context* context) {
  return dispatch<ibv_close_device>(__func__, table().close_device, context);
}
int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  return dispatch<ibv_query_device>(__func__, table().query_device, context, attributes);
}
int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* attributes) {
  return dispatch<ibv_query_port>(__func__, derived::query_port, context, port, attributes);
}
int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  return dispatch<ibv_query_gid>(__func__, derived::query_gid, context, port, index, gid);
}
int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index,
                       derived::SysfsGidType* type) {
  return dispatch<ibv_query_gid_type>(__func__, derived::query_gid_type, context, port, index,
                                      type);
}
int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                      uint32_t flags, size_t entry_bytes) {
  return dispatch<_ibv_query_gid_ex>(__func__, table().query_gid_ex, context, port, index, entry,
                                     flags, entry_bytes);
}
ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room,
                             uint32_t flags, size_t entry_bytes) {
  return dispatch<_ibv_query_gid_table>(__func__, derived::query_gid_table, context, entries, room,
                                        flags, entry_bytes);
}
int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey) {
  return dispatch<ibv_query_pkey>(__func__, table().query_pkey, context, port, index, pkey);
}
int ibv_get_pkey_index(ibv_context* context, uint8_t port, __be16 pkey) {
  return dispatch<ibv_get_pkey_index>(__func__, derived::get_pkey_index, context, port, pkey);
}
int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return dispatch<ibv_get_async_event>(__func__, table().get_async_event, context, event);
}
void ibv_ack_async_event(ibv_async_event* event) {
  dispatch<ibv_ack_async_event>(__func__, table().ack_async_event, event);
}

// Memory.

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return dispatch<ibv_alloc_pd>(__func__, table().alloc_pd, context);
}
int ibv_dealloc_pd(ibv_pd* pd) {
  return dispatch<ibv_dealloc_pd>(__func__, table().dealloc_pd, pd);
}
ibv_mr* ibv_reg_mr(ibv_pd* pd, void* memory, size_t bytes, int access) {
  return dispatch<ibv_reg_mr>(__func__, derived::reg_mr, pd, memory, bytes, access);
}
ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* memory, size_t bytes, uint64_t start, int access) {
  return dispatch<ibv_reg_mr_iova>(__func__, derived::reg_mr_iova, pd, memory, bytes, start,
                                   access);
}
ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* memory, size_t bytes, uint64_t start, unsigned access) {
  return dispatch<ibv_reg_mr_iova2>(__func__, table().reg_mr_iova2, pd, memory, bytes, start,
                                    access);
}
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t bytes, uint64_t start, int fd,
                          int access) {
  return dispatch<ibv_reg_dmabuf_mr>(__func__, table().reg_dmabuf_mr, pd, offset, bytes, start, fd,
                                     access);
}
int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* memory, size_t bytes, int access) {
  return dispatch<ibv_rereg_mr>(__func__, table().rereg_mr, mr, flags, pd, memory, bytes, access);
}
int ibv_dereg_mr(ibv_mr* mr) { return dispatch<ibv_dereg_mr>(__func__, table().dereg_mr, mr); }
ibv_pd* ibv_import_pd(ibv_context* context, uint32_t handle) {
  return dispatch<ibv_import_pd>(__func__, lacking<nullptr>, context, handle);
}
ibv_mr* ibv_import_mr(ibv_pd* pd, uint32_t handle) {
  return dispatch<ibv_import_mr>(__func__, lacking<nullptr>, pd, handle);
}
ibv_dm* ibv_import_dm(ibv_context* context, uint32_t handle) {
  return dispatch<ibv_import_dm>(__func__, lacking<nullptr>, context, handle);
}
void ibv_unimport_pd(ibv_pd* pd) { dispatch<ibv_unimport_pd>(__func__, never_imported, pd); }
void ibv_unimport_mr(ibv_mr* mr) { dispatch<ibv_unimport_mr>(__func__, never_imported, mr); }
void ibv_unimport_dm(ibv_dm* dm) { dispatch<ibv_unimport_dm>(__func__, never_imported, dm); }

// Completions.

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return dispatch<ibv_create_comp_channel>(__func__, table().create_comp_channel, context);
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return dispatch<ibv_destroy_comp_channel>(__func__, table().destroy_comp_channel, channel);
}
ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* tag, ibv_comp_channel* channel,
                      int vector) {
  return dispatch<ibv_create_cq>(__func__, table().create_cq, context, entries, tag, channel,
                                 vector);
}
int ibv_resize_cq(ibv_cq* cq, int entries) {
  return dispatch<ibv_resize_cq>(__func__, table().resize_cq, cq, entries);
}
int ibv_destroy_cq(ibv_cq* cq) {
  return dispatch<ibv_destroy_cq>(__func__, table().destroy_cq, cq);
}
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** tag) {
  return dispatch<ibv_get_cq_event>(__func__, table().get_cq_event, channel, cq, tag);
}
void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  dispatch<ibv_ack_cq_events>(__func__, table().ack_cq_events, cq, count);
}

// Queues.

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  return dispatch<ibv_create_srq>(__func__, table().create_srq, pd, attributes);
}
int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
  return dispatch<ibv_modify_srq>(__func__, table().modify_srq, srq, attributes, mask);
}
int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  return dispatch<ibv_query_srq>(__func__, table().query_srq, srq, attributes);
}
int ibv_destroy_srq(ibv_srq* srq) {
  return dispatch<ibv_destroy_srq>(__func__, table().destroy_srq, srq);
}
ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return dispatch<ibv_create_qp>(__func__, table().create_qp, pd, attributes);
}
ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return dispatch<ibv_qp_to_qp_ex>(__func__, table().qp_to_qp_ex, qp);
}
int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return dispatch<ibv_modify_qp>(__func__, table().modify_qp, qp, attributes, mask);
}
int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  return dispatch<ibv_query_qp>(__func__, table().query_qp, qp, attributes, mask, initial);
}
int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode opcode, uint32_t flags) {
  return dispatch<ibv_query_qp_data_in_order>(__func__, always<0>, qp, opcode, flags);
}
int ibv_destroy_qp(ibv_qp* qp) {
  return dispatch<ibv_destroy_qp>(__func__, table().destroy_qp, qp);
}
int ibv_set_ece(ibv_qp* qp, ibv_ece* options) {
  return dispatch<ibv_set_ece>(__func__, lacking<EOPNOTSUPP>, qp, options);
}
int ibv_query_ece(ibv_qp* qp, ibv_ece* options) {
  return dispatch<ibv_query_ece>(__func__, lacking<EOPNOTSUPP>, qp, options);
}
int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return dispatch<ibv_attach_mcast>(__func__, lacking<EOPNOTSUPP>, qp, gid, lid);
}
int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return dispatch<ibv_detach_mcast>(__func__, lacking<EOPNOTSUPP>, qp, gid, lid);
}

// Addresses.

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* path) {
  return dispatch<ibv_create_ah>(__func__, table().create_ah, pd, path);
}
int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* completion, ibv_grh* grh,
                        ibv_ah_attr* path) {
  return dispatch<ibv_init_ah_from_wc>(__func__, table().init_ah_from_wc, context, port, completion,
                                       grh, path);
}
ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* completion, ibv_grh* grh, uint8_t port) {
  return dispatch<ibv_create_ah_from_wc>(__func__, derived::create_ah_from_wc, pd, completion, grh,
                                         port);
}
int ibv_destroy_ah(ibv_ah* ah) {
  return dispatch<ibv_destroy_ah>(__func__, table().destroy_ah, ah);
}
int ibv_resolve_eth_l2_from_gid(ibv_context* context, ibv_ah_attr* path,
                                uint8_t mac[ETHERNET_LL_SIZE], uint16_t* vlan) {
  return dispatch<ibv_resolve_eth_l2_from_gid>(__func__, lacking<-EOPNOTSUPP>, context, path, mac,
                                               vlan);
}

}  // extern "C"
