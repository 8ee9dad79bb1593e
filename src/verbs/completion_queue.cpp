#include <algorithm>
#include <format>
#include <thread>
#include <utility>

#include <verbena/verbs/completion_queue.hpp>

#include "verbs/descriptor.hpp"
#include "verbs/qp_attributes.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view creating = "creating a completion queue";
constexpr std::string_view waiting = "waiting for a completion";

/// About what it costs to sleep and be woken.
constexpr auto spin_time = 20us;
constexpr auto longest_nap = 1ms;

ibv_cq* create_native(const Context& context, detail::CompletionQueueState& cq,
                      std::uint32_t capacity, std::uint32_t vector) {
  if (!cq.extended) {
    return detail::calls(context).create_cq(context.native(), static_cast<int>(capacity), &cq,
                                            cq.channel.native(), static_cast<int>(vector));
  }
  context.require(cq.timestamps ? Feature::timestamps : Feature::extended_poll);
  ibv_cq_init_attr_ex attributes{capacity, &cq, cq.channel.native(), vector, IBV_WC_STANDARD_FLAGS};
  if (cq.timestamps) attributes.wc_flags |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  return ibv_cq_ex_to_cq(ibv_create_cq_ex(context.native(), &attributes));
}

}  // namespace

detail::CompletionQueueState::~CompletionQueueState() {
  if (channel) --channel.state()->queues;
}

CompletionChannel Context::create_completion_channel() const {
  const abi::ControlTable& calls = state()->calls;
  auto channel = std::make_shared<detail::CompletionChannelState>(
      share(), detail::own(calls.create_comp_channel(native()), calls.destroy_comp_channel,
                           "creating a completion channel", *this));
  detail::set_nonblocking(channel->native->fd);
  return detail::make_handle<CompletionChannel>(std::move(channel));
}

CompletionQueue Context::create_cq(std::uint32_t capacity,
                                   const CompletionQueueOptions& options) const {
  detail::check_at_most(creating, "the capacity", capacity, attributes().max_cqe, device().name());
  detail::check_at_most(creating, "the vector", options.vector, native()->num_comp_vectors - 1,
                        device().name());
  auto cq = std::make_shared<detail::CompletionQueueState>();
  cq->context = share();
  cq->tag = options.tag;
  cq->extended = options.extended || options.timestamps;
  cq->timestamps = options.timestamps;
  if (options.channel != nullptr) {
    detail::check_same_context(*options.channel, *this, creating, "the completion channel");
    cq->channel = options.channel->share();
    ++cq->channel.state()->queues;
  }
  cq->native = detail::own(create_native(*this, *cq, std::max(capacity, 1U), options.vector),
                           state()->calls.destroy_cq, creating, *this);
  return detail::make_handle<CompletionQueue>(std::move(cq));
}

std::uint64_t CompletionQueue::tag() const noexcept { return state()->tag; }
const Context& CompletionQueue::context() const noexcept { return state()->context; }
const CompletionChannel& CompletionQueue::channel() const noexcept { return state()->channel; }

void CompletionQueue::resize(std::uint32_t capacity) const {
  constexpr std::string_view resizing = "resizing a completion queue";
  detail::check_at_most(resizing, "the capacity", capacity, context().attributes().max_cqe,
                        context().device().name());
  detail::check(detail::calls(context()).resize_cq(native(), static_cast<int>(capacity)), resizing,
                context());
}

Polled CompletionQueue::wait(std::span<Completion> into, Deadline deadline) const {
  if (into.empty()) detail::fail(Errc::invalid_argument, waiting, "there is no room to put one");
  Deadline stop_spinning = spin_time;
  std::uint32_t served = detail::served_by_polls(*this);
  Deadline::Clock::duration nap = spin_time;
  bool armed = false;
  while (true) {
    const Polled polled = poll(into);
    if (polled.failed()) {
      detail::fail(errno_code(EIO), waiting,
                   std::format("the queue on {} is broken", context().name()),
                   "It has probably overrun. Make it as large as the queues that report to it.");
    }
    if (!polled.empty() || deadline.expired()) return polled;
    if (!stop_spinning.expired()) continue;
    if (const auto now = detail::served_by_polls(*this); std::exchange(served, now) != now) {
      stop_spinning = spin_time;
      continue;
    }

    if (!channel() || channel().state()->queues > 1) {
      std::this_thread::sleep_for(std::min(nap, deadline.remaining()));
      nap = std::min<decltype(nap)>(2 * nap, longest_nap);
    } else if (!armed) {
      detail::check(arm().value(), waiting, context());
      armed = true;  // Polls once more before it sleeps.
    } else {
      armed = !channel().wait(deadline);
    }
  }
}

Completion CompletionQueue::wait_one(Deadline deadline) const {
  Completion completion;
  if (wait({&completion, 1}, deadline).empty()) {
    detail::fail(Errc::timeout, waiting,
                 std::format("none came on {} before the deadline", context().name()),
                 "The requests are still posted, and their memory is still in use.");
  }
  return completion;
}

std::optional<CompletionQueue> CompletionChannel::try_wait() const {
  const Context& context = state()->context;
  const abi::ControlTable& calls = detail::calls(context);
  while (true) {
    ibv_cq* fired = nullptr;
    void* owner = nullptr;
    if (calls.get_cq_event(native(), &fired, &owner) != 0) {
      const int error = errno;
      if (error == EAGAIN) return std::nullopt;
      if (error == EINTR) continue;
      detail::fail_call(error, "taking a completion event", context.name());
    }
    // Until the acknowledgement, a thread that is destroying the queue waits, so `owner` is valid.
    auto cq = static_cast<detail::CompletionQueueState*>(owner)->weak_from_this().lock();
    calls.ack_cq_events(fired, 1);
    if (cq) return CompletionQueue(std::move(cq), fired);
  }
}

std::optional<CompletionQueue> CompletionChannel::wait(Deadline deadline) const {
  return detail::take_when_readable(descriptor(), deadline, [&] { return try_wait(); });
}

}  // namespace verbena
