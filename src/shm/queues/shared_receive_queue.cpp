#include "shm/queues/shared_receive_queue.hpp"

#include <algorithm>

#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

ibv_srq_attr vetted_sizes(const Settings& settings, const ibv_srq_attr& wanted) {
  if (wanted.max_wr == 0 || wanted.max_wr > settings.max_queue_depth ||
      wanted.max_sge > settings.max_sges) {
    refuse(EINVAL, "an SRQ has 1 to {} entries of at most {} SGEs, not {} of {}",
           settings.max_queue_depth, settings.max_sges, wanted.max_wr, wanted.max_sge);
  }
  return {wanted.max_wr, std::max(wanted.max_sge, 1U), 0};
}

Domain& domain_for(const ibv_context* context, const ibv_srq_init_attr_ex& attributes) {
  if ((attributes.comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attributes.pd == nullptr) {
    refuse(EINVAL, "an SRQ needs a protection domain");
  }
  return Domain::of(from_context(context, attributes.pd, "protection domain"));
}

}  // namespace

XrcDomainHandle::XrcDomainHandle(ibv_context* native, const ibv_xrcd_init_attr& attributes)
    : ibv_xrcd{native}, Resource(native) {
  if (attributes.comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    refuse(EINVAL, "an XRC domain needs a descriptor, or -1, and open flags");
  }
  domain = owner().xrc_domain_of(attributes.fd, attributes.oflags);
}

SharedReceiveQueue::SharedReceiveQueue(ibv_context* native, ibv_srq_init_attr_ex& attributes)
    : ibv_srq{.context = native, .srq_context = attributes.srq_context, .pd = attributes.pd},
      Resource(native),
      domain_(&domain_for(native, attributes)),
      attributes_(vetted_sizes(owner().settings, attributes.attr)),
      receives_(attributes_.max_wr, attributes_.max_sge, domain_.get()) {
  const auto has = [&](std::uint32_t fields) { return (attributes.comp_mask & fields) == fields; };
  const ibv_srq_type type = has(IBV_SRQ_INIT_ATTR_TYPE) ? attributes.srq_type : IBV_SRQT_BASIC;
  if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC)
    refuse(EOPNOTSUPP, "there is no tag matching");
  attributes.attr.max_sge = attributes_.max_sge;
  if (type == IBV_SRQT_BASIC) return;

  if (!has(IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ) || attributes.xrcd == nullptr ||
      attributes.cq == nullptr) {
    refuse(EINVAL, "an XRC SRQ needs an XRC domain and a CQ");
  }
  xrc_ = Use(static_cast<XrcDomainHandle*>(from_context(native, attributes.xrcd, "XRC domain")));
  completions_ = Use(CompletionQueue::of(from_context(native, attributes.cq, "CQ")));
  group_.join(xrc_->domain->group);
  group_.join(completions_->group());
  handle = node().number_for(node().service.reserve_index());
  const GroupLock::Guard guard(group_);
  xrc_->domain->queues[index_of(handle)] = this;
}

SharedReceiveQueue::~SharedReceiveQueue() {
  if (xrc_) {
    {
      const GroupLock::Guard guard(group_);
      xrc_->domain->queues.erase(index_of(handle));
      for (QueuePair* target : xrc_->domain->targets) target->lose(*this);
      completions_->purge([&](const ibv_wc&, Retirement retirement) {
        return retirement.retired == receives_.retirement(1).retired;
      });
    }
    node().service.release_index(index_of(handle));
  }
  owner().events.forget(static_cast<ibv_srq*>(this));
}

int SharedReceiveQueue::post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept {
  const GroupLock::Guard guard(group_);
  int error = 0;
  for (; request != nullptr; request = request->next) {
    error = receives_.push(*request, owner());
    if (error != 0) {
      *refused = request;
      break;
    }
  }
  // One that starves again goes to the back.
  for (std::size_t left = starved_.size(); left != 0 && !starved_.empty() && !receives_.empty();
       --left) {
    QueuePair* oldest = starved_.front();
    starved_.erase(starved_.begin());
    oldest->progress();
  }
  return error;
}

void SharedReceiveQueue::await_receive(QueuePair& queue_pair) {
  if (std::ranges::find(starved_, &queue_pair) == starved_.end()) starved_.push_back(&queue_pair);
}

void SharedReceiveQueue::check_limit() noexcept {
  if (receives_.size() >= attributes_.srq_limit) return;
  attributes_.srq_limit = 0;
  owner().events.raise({.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
}

void SharedReceiveQueue::modify(const ibv_srq_attr& attributes, int mask) {
  if ((mask & ~IBV_SRQ_LIMIT) != 0) refuse(EINVAL, "an SRQ cannot be resized");
  if (mask == 0) return;
  if (attributes.srq_limit > attributes_.max_wr) {
    refuse(EINVAL, "the limit {} is past the depth {}", attributes.srq_limit, attributes_.max_wr);
  }
  const GroupLock::Guard guard(group_);
  attributes_.srq_limit = attributes.srq_limit;
}

ibv_srq_attr SharedReceiveQueue::query() noexcept {
  const GroupLock::Guard guard(group_);
  return attributes_;
}

}  // namespace verbena::shm
