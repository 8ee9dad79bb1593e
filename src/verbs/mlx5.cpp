#include "verbs/mlx5.hpp"

#include <cerrno>

namespace verbena::detail::mlx5 {

bool supports_dc(const Context&) { return false; }

ibv_qp* create_dc_qp(const Context&, ibv_qp_init_attr_ex&, QpType, std::uint64_t) {
  errno = EOPNOTSUPP;
  return nullptr;
}

}  // namespace verbena::detail::mlx5
