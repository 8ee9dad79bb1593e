#include "verbs/extensions.hpp"

#include "abi/long_inline.hpp"
#include "verbs/state.hpp"

namespace verbena::detail {

unsigned long_inline_flags(const Context& context) noexcept {
  const bool is_offered = calls(context).has_long_inline(context.native());
  return is_offered ? IBV_SEND_INLINE | abi::send_long_inline : 0;
}

CommonLine* common_line(const Context& context, const RcQueuePair& queue_pair) noexcept {
  return calls(context).common_line(queue_pair.native());
}

}  // namespace verbena::detail
