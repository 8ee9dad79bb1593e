// Stands in for mlx5.cpp in a build without libmlx5, where no DC queue pair can be made.

#include <cerrno>

#include <verbena/verbs/extended_post.hpp>

#include "verbs/mlx5.hpp"

namespace verbena::detail {

bool mlx5::drives(const Context&) { return false; }

ibv_qp* mlx5::create_dc_qp(const Context&, ibv_qp_init_attr_ex&, QpType, std::uint64_t) {
  errno = EOPNOTSUPP;
  return nullptr;
}

void set_dc_address(ibv_qp_ex*, const AddressHandle&) noexcept {}

}  // namespace verbena::detail
