#include <verbena/verbs/extended_poll.hpp>

#include "verbs/state.hpp"

namespace verbena {

DeviceClock::DeviceClock(const Context& context) : context_(context.share()) {
  context.require(Feature::timestamps);
}

DeviceTime DeviceClock::now() const {
  ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  detail::check(ibv_query_rt_values_ex(context_.native(), &values), "reading a device's clock",
                context_);
  // Drivers put the count of ticks in a timespec, most of them all in `tv_nsec`.
  return DeviceTime{static_cast<std::uint64_t>(values.raw_clock.tv_sec) * 1'000'000'000 +
                    static_cast<std::uint64_t>(values.raw_clock.tv_nsec)};
}

std::chrono::nanoseconds DeviceClock::between(DeviceTime earlier, DeviceTime later) const noexcept {
  const ibv_device_attr_ex& device = context_.extended_attributes();
  const std::uint64_t ticks =
      (static_cast<std::uint64_t>(later) - static_cast<std::uint64_t>(earlier)) &
      device.completion_timestamp_mask;
  const std::uint64_t per_millisecond = device.hca_core_clock;
  return std::chrono::nanoseconds(ticks / per_millisecond * 1'000'000 +
                                  ticks % per_millisecond * 1'000'000 / per_millisecond);
}

ExtendedPoll::ExtendedPoll(const CompletionQueue& cq)
    : cq_(cq.share()), stamped_(cq.state()->timestamps) {
  if (!cq.state()->extended) {
    detail::fail(Errc::invalid_argument, "starting an extended poll",
                 "the completion queue does not allow it",
                 "Create it with CompletionQueueOptions::extended or timestamps.");
  }
}

}  // namespace verbena
