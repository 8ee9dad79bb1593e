#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include <verbena/verbs/context.hpp>
#include <verbena/verbs/qp_type.hpp>

/// DC, which only libmlx5 offers. In a build without that library, no device supports it.
namespace verbena::detail::mlx5 {

/// Whether the device is one of that library's.
bool drives(const Context& context);

/// Null, with `errno` set, on failure.
ibv_qp* create_dc_qp(const Context& context, ibv_qp_init_attr_ex& attributes, QpType type,
                     std::uint64_t access_key);

}  // namespace verbena::detail::mlx5
