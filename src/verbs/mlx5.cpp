#include "verbs/mlx5.hpp"

#include <infiniband/mlx5dv.h>

#include <cerrno>

#include <verbena/verbs/extended_post.hpp>

namespace verbena::detail {

bool mlx5::drives(const Context& context) { return mlx5dv_is_supported(context.native()->device); }

ibv_qp* mlx5::create_dc_qp(const Context& context, ibv_qp_init_attr_ex& attributes, QpType type,
                           std::uint64_t access_key) {
  if (!drives(context)) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  mlx5dv_qp_init_attr vendor{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC};
  if (type == QpType::dc_target) {
    vendor.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
    vendor.dc_init_attr.dct_access_key = access_key;
  } else {
    vendor.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
  }
  return mlx5dv_create_qp(context.native(), &attributes, &vendor);
}

void set_dc_address(ibv_qp_ex* qp, const AddressHandle& to) noexcept {
  mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), to.native(), to.qp_number(), to.key());
}

}  // namespace verbena::detail
