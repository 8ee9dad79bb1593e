#include <fcntl.h>

#include <verbena/verbs/shared_receive_queue.hpp>

#include "verbs/qp_attributes.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace {

constexpr std::string_view creating_srq = "creating a shared receive queue";

ibv_srq_attr srq_sizes(const Context& context, const SrqOptions& options) {
  context.require(Feature::shared_receive_queue);
  const std::string_view device = context.device().name();
  detail::check_at_most(creating_srq, "depth", options.depth, context.attributes().max_srq_wr,
                        device);
  detail::check_at_most(creating_srq, "sges", options.sges, context.attributes().max_srq_sge,
                        device);
  return {.max_wr = options.depth, .max_sge = options.sges};
}

SharedReceiveQueue adopt_srq(ibv_srq* created, const ibv_srq_attr& granted,
                             const ProtectionDomain& pd, const XrcDomain& domain = {},
                             const CompletionQueue& cq = {}) {
  auto native =
      detail::own(created, detail::calls(pd.context()).destroy_srq, creating_srq, pd.context());
  return detail::make_handle<SharedReceiveQueue>(std::make_shared<detail::SharedReceiveQueueState>(
      pd.share(), domain.share(), cq.share(), SrqOptions{granted.max_wr, granted.max_sge},
      std::move(native)));
}

}  // namespace

SharedReceiveQueue ProtectionDomain::create_srq(const SrqOptions& options) const {
  ibv_srq_init_attr attributes{.attr = srq_sizes(context(), options)};
  ibv_srq* created = detail::calls(context()).create_srq(native(), &attributes);
  return adopt_srq(created, attributes.attr, *this);
}

SharedReceiveQueue ProtectionDomain::create_srq(const XrcDomain& domain, const CompletionQueue& cq,
                                                const SrqOptions& options) const {
  detail::check_same_context(domain, context(), creating_srq, "the XRC domain");
  detail::check_same_context(cq, context(), creating_srq, "the completion queue");
  ibv_srq_init_attr_ex attributes{.attr = srq_sizes(context(), options),
                                  .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                               IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                  .srq_type = IBV_SRQT_XRC,
                                  .pd = native(),
                                  .xrcd = domain.native(),
                                  .cq = cq.native()};
  ibv_srq* created = ibv_create_srq_ex(context().native(), &attributes);
  return adopt_srq(created, attributes.attr, *this, domain, cq);
}

XrcDomain Context::open_xrc_domain(int file) const {
  require(Feature::xrc);
  ibv_xrcd_init_attr attributes{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, O_CREAT};
  return detail::make_handle<XrcDomain>(std::make_shared<detail::XrcDomainState>(
      share(), detail::own(ibv_open_xrcd(native(), &attributes), ibv_close_xrcd,
                           "opening an XRC domain", *this)));
}

SrqOptions SharedReceiveQueue::capacity() const noexcept { return state()->capacity; }

void SharedReceiveQueue::arm_limit(std::uint32_t receives) const {
  constexpr std::string_view arming = "arming a shared receive queue";
  const Context& context = state()->pd.context();
  detail::check_at_most(arming, "the limit", receives, capacity().depth, "its depth");
  ibv_srq_attr attributes{.srq_limit = receives};
  detail::check(detail::calls(context).modify_srq(native(), &attributes, IBV_SRQ_LIMIT), arming,
                context);
}

std::uint32_t SharedReceiveQueue::query_limit() const {
  const Context& context = state()->pd.context();
  ibv_srq_attr attributes{};
  detail::check(detail::calls(context).query_srq(native(), &attributes),
                "querying a shared receive queue", context);
  return attributes.srq_limit;
}

std::uint32_t SharedReceiveQueue::number() const {
  constexpr std::string_view asking = "asking for a shared receive queue's number";
  if (!state()->xrc_domain)
    detail::fail(Errc::invalid_argument, asking, "only XRC queues have one");
  std::uint32_t number = 0;
  detail::check(ibv_get_srq_num(native(), &number), asking, state()->pd.context());
  return number;
}

}  // namespace verbena
