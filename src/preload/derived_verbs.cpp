#include "preload/derived_verbs.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <format>
#include <string>

#include "abi/context_file.hpp"
#include "shm/device.hpp"

namespace verbena::preload::derived {
namespace {

using shm::control_table;

int gid_entry(ibv_context* context, std::uint32_t port, std::uint32_t index, ibv_gid_entry& entry) {
  return control_table().query_gid_ex(context, port, index, &entry, 0, sizeof entry);
}

/// The older calls report a gap in the table as an entry of zeros, and failure as -1.
int gid_entry_or_zeros(ibv_context* context, std::uint8_t port, std::uint32_t index,
                       ibv_gid_entry& entry) {
  entry = {};
  const int error = gid_entry(context, port, index, entry);
  if (error == 0 || error == ENODATA) return 0;
  errno = error;
  return -1;
}

}  // namespace

bool is_context_file(int fd) {
  std::array<char, 64> target{};
  const std::string link = std::format("/proc/self/fd/{}", fd);
  return ::readlink(link.c_str(), target.data(), target.size() - 1) > 0 &&
         target.data() == std::format("/memfd:{} (deleted)", abi::context_file_name);
}

int query_port(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* attributes) {
  constexpr std::size_t size_of_old_struct = offsetof(ibv_port_attr, port_cap_flags2);
  return verbs_get_ctx(context)->query_port(
      context, port, reinterpret_cast<ibv_port_attr*>(attributes), size_of_old_struct);
}

int query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
  ibv_gid_entry entry;
  const int result = gid_entry_or_zeros(context, port, static_cast<std::uint32_t>(index), entry);
  if (result == 0) *gid = entry.gid;
  return result;
}

int query_gid_type(ibv_context* context, std::uint8_t port, unsigned index, SysfsGidType* type) {
  ibv_gid_entry entry;
  const int result = gid_entry_or_zeros(context, port, index, entry);
  *type =
      entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? SysfsGidType::roce_v2 : SysfsGidType::ib_or_roce_v1;
  return result;
}

ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t room,
                        std::uint32_t flags, std::size_t entry_bytes) {
  if (flags != 0 || entry_bytes < sizeof *entries) return -EINVAL;
  auto* next = reinterpret_cast<std::byte*>(entries);
  std::size_t count = 0;
  ibv_port_attr attributes;
  for (std::uint8_t port = 1; ibv_query_port(context, port, &attributes) == 0; ++port) {
    for (int index = 0; index < attributes.gid_tbl_len; ++index) {
      ibv_gid_entry entry;
      if (gid_entry(context, port, static_cast<std::uint32_t>(index), entry) != 0) continue;
      if (count++ == room) return -EINVAL;
      std::memset(next, 0, entry_bytes);
      std::memcpy(next, &entry, sizeof entry);
      next += entry_bytes;
    }
  }
  return static_cast<ssize_t>(count);
}

int get_pkey_index(ibv_context* context, std::uint8_t port, __be16 pkey) {
  __be16 entry = 0;
  for (int index = 0; control_table().query_pkey(context, port, index, &entry) == 0; ++index) {
    if (entry == pkey) return index;
  }
  return -1;
}

ibv_mr* reg_mr_iova(ibv_pd* pd, void* memory, std::size_t bytes, std::uint64_t start, int access) {
  return control_table().reg_mr_iova2(pd, memory, bytes, start, static_cast<unsigned>(access));
}

ibv_mr* reg_mr(ibv_pd* pd, void* memory, std::size_t bytes, int access) {
  return reg_mr_iova(pd, memory, bytes, reinterpret_cast<std::uintptr_t>(memory), access);
}

ibv_ah* create_ah_from_wc(ibv_pd* pd, ibv_wc* completion, ibv_grh* grh, std::uint8_t port) {
  ibv_ah_attr path;
  if (control_table().init_ah_from_wc(pd->context, port, completion, grh, &path) != 0) {
    return nullptr;
  }
  return control_table().create_ah(pd, &path);
}

}  // namespace verbena::preload::derived
