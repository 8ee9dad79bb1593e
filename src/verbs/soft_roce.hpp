#pragma once

#include <verbena/verbs/context.hpp>

namespace verbena::detail {

inline bool is_soft_roce(const Context& context) noexcept {
  return context.attributes().vendor_id == 0xffffff;
}

}  // namespace verbena::detail
