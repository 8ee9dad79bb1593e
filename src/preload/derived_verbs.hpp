#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

/// The libibverbs functions that the embedded device's table has no entry for, made from those
/// that it has. Signatures and error reports are libibverbs'.
namespace verbena::preload::derived {

/// `ibv_gid_type_sysfs`, which only libibverbs' private header declares.
enum class SysfsGidType : unsigned { ib_or_roce_v1, roce_v2 };

/// Whether `fd` is the `cmd_fd` of an embedded context of any process.
bool is_context_file(int fd);

int query_port(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* attributes);
int query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid);
int query_gid_type(ibv_context* context, std::uint8_t port, unsigned index, SysfsGidType* type);
ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t room,
                        std::uint32_t flags, std::size_t entry_bytes);
int get_pkey_index(ibv_context* context, std::uint8_t port, __be16 pkey);
ibv_mr* reg_mr_iova(ibv_pd* pd, void* memory, std::size_t bytes, std::uint64_t start, int access);
ibv_mr* reg_mr(ibv_pd* pd, void* memory, std::size_t bytes, int access);
ibv_ah* create_ah_from_wc(ibv_pd* pd, ibv_wc* completion, ibv_grh* grh, std::uint8_t port);

}  // namespace verbena::preload::derived
