#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "shm/objects/memory.hpp"
#include "shm/queues/completion_queue.hpp"
#include "shm/queues/receive_queue.hpp"
#include "shm/system/group_lock.hpp"

namespace verbena::shm {

class SharedReceiveQueue;

/// The SRQs that a set of XRC targets delivers to. All of them are one group.
struct XrcDomain {
  GroupLock group;
  std::map<std::uint32_t, SharedReceiveQueue*> queues;  ///< By index.
  std::vector<QueuePair*> targets;
};

struct XrcDomainHandle : ibv_xrcd, Resource {
  XrcDomainHandle(ibv_context* native, const ibv_xrcd_init_attr& attributes);

  std::shared_ptr<XrcDomain> domain;
};

/// Senders cannot tell which receive a message will get, so each queue pair keeps its own inbox
/// and the owner matches what arrives there to receives.
class SharedReceiveQueue : public ibv_srq, public Resource {
 public:
  /// Writes the sizes that it settled on to `attributes`.
  SharedReceiveQueue(ibv_context* native, ibv_srq_init_attr_ex& attributes);
  ~SharedReceiveQueue();

  GroupLock& group() noexcept { return group_; }
  [[nodiscard]] std::uint32_t domain() const noexcept { return domain_->id; }
  /// Null unless it is an XRC SRQ, and so is `number`'s result.
  [[nodiscard]] CompletionQueue* completions() const noexcept { return completions_.get(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return handle; }

  int post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept;
  void modify(const ibv_srq_attr& attributes, int mask);
  ibv_srq_attr query() noexcept;

  /// These need the group lock.
  ReceiveQueue& receives() noexcept { return receives_; }
  void check_limit() noexcept;
  /// Has the queue pair progressed after the next post.
  void await_receive(QueuePair& queue_pair);
  void forget(QueuePair& queue_pair) noexcept { std::erase(starved_, &queue_pair); }

 private:
  GroupLock group_;
  Use<Domain> domain_;
  Use<XrcDomainHandle> xrc_;
  Use<CompletionQueue> completions_;
  ibv_srq_attr attributes_;
  ReceiveQueue receives_;
  std::vector<QueuePair*> starved_;
};

}  // namespace verbena::shm
