#include "unchecked_half.hpp"

#include "support/device.hpp"

namespace verbena::test::unchecked {

bool is_on() { return is_checked; }
std::size_t size_of_core() { return sizeof(detail::ChannelCore); }
Pending<Received> post_receive(Channel& channel, MutableSlices into) {
  return channel.post_receive(into);
}
Received wait(Pending<Received>& arrival) { return arrival.wait(patience); }
void destroy(Buffer<int>& buffer) { buffer = {}; }

}  // namespace verbena::test::unchecked
