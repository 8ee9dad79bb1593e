// The general way to start a request: any opcode, any length, resumable wherever it blocks.

#include <algorithm>
#include <cstring>

#include "shm/objects/address.hpp"
#include "shm/queues/requester_inline.hpp"

namespace verbena::shm {
namespace {

constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) noexcept { return 128U << mtu; }

/// A sender that talks to more queue pairs than this attaches to each anew.
constexpr std::size_t most_datagram_links = 1024;

/// Takes the turn to write to a datagram inbox. A sender that died holding it loses it.
bool take_turn(Inbox& inbox, Node& node) {
  Inbox::Writer& writer = inbox.writer;
  std::uint32_t holder = 0;
  const std::uint32_t self = node.service.node_id();
  for (int spins = 0; spins < 1000; ++spins) {
    holder = 0;
    if (writer.turn.compare_exchange_strong(holder, self, std::memory_order_acquire)) return true;
  }
  if (node.peers.find(holder)->reach() != Peer::Reach::gone ||
      !writer.turn.compare_exchange_strong(holder, self)) {
    return false;
  }
  // It may have died between publishing a slot and counting it.
  if (inbox.holds(writer.published)) ++writer.published;
  return true;
}

}  // namespace

[[gnu::noinline]] bool Requester::issue_waiting() noexcept {
  bool any = false;
  while (queue_.issued != queue_.posted &&
         (queue_pair_.current_state() == IBV_QPS_RTS || partly_issued())) {
    Request& request = queue_.request(queue_.issued);
    const std::uint32_t sent_before = sent_;
    Work& work = queue_.work(queue_.issued);
    Step step = issue(request, work);
    // What an unreliable queue pair cannot deliver is lost on the way, which is no error.
    if (step.kind == Step::blocked && !reliable_ && gives_up_on_delivery()) step = {Step::issued};
    if (step.kind != Step::issued) {
      if (step.kind == Step::failed && is_oldest()) fail(step.status);
      return any || sent_ != sent_before;
    }

    any = true;
    if (work.inline_data.size() > queue_.max_inline()) work.inline_data = std::vector<std::byte>();
    const bool awaits_peer = in_inbox_ && reliable_;
    ++queue_.issued;
    ++carried_;
    sent_ = 0;
    in_inbox_ = false;
    if (!awaits_peer) finish(request);
  }
  return any;
}

Requester::Step Requester::issue(Request& request, Work& work) noexcept {
  const Settings& settings = queue_pair_.owner().settings;
  if (settings.delay.count() != 0 && Clock::now() < work.not_before) return {Step::blocked};
  if (carried_ >= settings.fail_after) return {Step::failed, IBV_WC_RETRY_EXC_ERR};
  const bool local_only = work.envelope.header.operation == Operation::malformed;
  if ((work.fenced || local_only) && !is_oldest()) return {Step::blocked};
  if (local_only) return manage_window(work);

  Scattered local;
  if (const Step step = claim_local(request, work, local); step.kind == Step::failed) return step;
  if (std::holds_alternative<Destination>(work.detail)) return send_datagram(work, local);
  return reach_peer() ? transfer(request, work, local) : Step{Step::blocked};
}

Requester::Step Requester::claim_local(const Request& request, Work& work,
                                       Scattered& local) noexcept {
  const Context& context = queue_pair_.owner();
  const Operation operation = work.envelope.header.operation;
  const std::uint32_t length = request.length;
  const std::uint32_t longest = std::holds_alternative<Destination>(work.detail)
                                    ? mtu_bytes(context.settings.mtu)
                                    : context.settings.max_message_bytes;
  if (work.too_long || length > longest) {
    if (is_oldest()) context.explain("a message may have {} bytes; this has more", longest);
    return {Step::failed, IBV_WC_LOC_LEN_ERR};
  }
  if (right_for(operation) == remote_atomic &&
      (operation == Operation::wide_atomic ? length != 16 && length != 32 : length != 8)) {
    if (is_oldest()) context.explain("the result of this atomic cannot have {} bytes", length);
    return {Step::failed, IBV_WC_LOC_LEN_ERR};
  }

  if (work.is_inline) {
    local.append(work.inline_data.data(), length);
  } else if (const auto refused = local.claim(queue_pair_.directory, queue_pair_.claimant,
                                              work.sges, length, local_right_for(operation))) {
    if (is_oldest()) queue_pair_.explain(*refused, queue_pair_.claimant, name_of(operation));
    return {Step::failed, IBV_WC_LOC_PROT_ERR};
  }
  return {Step::issued};
}

Requester::Step Requester::manage_window(const Work& work) noexcept {
  KeyTable& keys = queue_pair_.node().keys;
  const int error = queue_pair_.owner().attempt("a bind or invalidation", [&] {
    if (const auto* binding = std::get_if<Binding>(&work.detail)) {
      keys.bind(*binding, queue_pair_.claimant);
    } else {
      keys.invalidate(std::get<Invalidation>(work.detail).key, queue_pair_.claimant.domain);
    }
  });
  return error == 0 ? Step{Step::issued} : Step{Step::failed, IBV_WC_MW_BIND_ERR};
}

bool Requester::agrees_with_peer() const noexcept {
  const Inbox::Terms& terms = link_->terms();
  const ibv_qp_attr& own = queue_pair_.attributes();
  const ibv_qp_type type = queue_pair_.qp_base.qp_type;
  // An inbox that has had a requester has moved on from its first sequence number.
  const bool in_sequence = terms.first_psn == own.sq_psn && link_->published() == first_count;
  return terms.type == (type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type) &&
         terms.requester == queue_pair_.number() && (!reliable_ || in_sequence) &&
         leads_to_fabric(queue_pair_.owner().device, own.ah_attr) &&
         (own.ah_attr.is_global == 0 || !terms.has_gid || terms.gid == own.ah_attr.grh.dgid);
}

bool Requester::reach_peer() noexcept {
  if (!queue_pair_.port_is_up()) return false;
  if (link_->attached()) {
    // An unreliable peer may have been reset and connected again, with a new inbox.
    if (link_->open() || reliable_ || in_inbox_) return link_->open();
    link_->detach();
    review();
  }
  if (!link_->attach()) return false;
  if (!agrees_with_peer()) {
    link_->detach();
    return false;
  }
  // All but the last packet of a message must have exactly the responder's path MTU.
  const ibv_mtu own_mtu = queue_pair_.attributes().path_mtu;
  longest_ = own_mtu == link_->terms().mtu ? queue_pair_.owner().settings.max_message_bytes
                                           : mtu_bytes(std::min(own_mtu, link_->terms().mtu));
  link_->inbox().notices.mood = mood_;
  service_demanded_at_ = link_->published();
  review();
  return true;
}

Requester::Step Requester::transfer(Request& request, const Work& work,
                                    const Scattered& local) noexcept {
  if (!in_inbox_) {
    const Step step = transfer_directly(request, work, local);
    if (step.kind == Step::blocked || (step.kind == Step::failed && reliable_)) return step;
    if (placed_whole_ && !request.takes_receive) return step;
  }
  return transfer_by_inbox(request, work, local);
}

/// Does as much as can be done directly, which may be nothing.
Requester::Step Requester::transfer_directly(Request& request, const Work& work,
                                             const Scattered& local) noexcept {
  placed_whole_ = false;
  const Operation operation = work.envelope.header.operation;
  const auto evicted = [&] {
    queue_pair_.owner().explain("the peer took its memory back while this process was stopped");
    return Step{Step::failed, IBV_WC_REM_ACCESS_ERR};
  };
  // A shortcut may have been executing this very request.
  if (link_->inbox().busy.evicted) return evicted();

  const unsigned right = right_for(operation);
  Claim claim{work.envelope.rkey, work.envelope.address, request.length, right};
  if (operation == Operation::send) {
    if (request.length <= eager_bytes || request.length > longest_ || !reliable_ ||
        !link_->terms().advertises) {
      return {Step::issued};
    }
    if (reached(receives_taken_, credit_.receives)) return {Step::blocked};
    const Inbox::Advert& advert = link_->inbox().advert(receives_taken_);
    const Inbox::Room room = advert.load_room();
    if (room.capacity < request.length) return {Step::issued};
    claim.key = room.key;
    claim.address = advert.address.load(std::memory_order_relaxed);
  } else if (operation == Operation::wide_atomic || !may_go_directly(right, request.length) ||
             (right == remote_atomic && claim.address % 8 != 0)) {
    return {Step::issued};
  }

  const auto* operands = std::get_if<Operands>(&work.detail);
  while (sent_ < request.length) {
    const Link::Place place =
        link_->locate({claim.key, claim.address + sent_, request.length - sent_, claim.rights});
    if (!place || (right == remote_atomic && place.heap_offset % 8 != 0)) return {Step::issued};
    if (!is_oldest()) return {Step::blocked};
    const std::uint32_t bytes = std::min(request.length - sent_, direct_chunk_bytes);
    const Access access =
        link_->access(operation, place, bytes, link_->paired(), [&](std::byte* remote) {
          execute(operation, operands != nullptr ? *operands : Operands{}, local, sent_, remote,
                  bytes, link_->to_memory);
        });
    if (access == Access::evicted) return evicted();
    if (access == Access::withdrawn) return {link_->open() ? Step::issued : Step::blocked};
    sent_ += bytes;
  }
  // Only an empty request can get here behind others, and it must not complete before them.
  if (!is_oldest() && !request.takes_receive) return {Step::blocked};
  placed_whole_ = true;
  return {Step::issued};
}

Requester::Step Requester::transfer_by_inbox(Request& request, const Work& work,
                                             const Scattered& local) noexcept {
  Envelope envelope = work.envelope;
  Header& header = envelope.header;
  const Operation operation = header.operation;
  const auto push = [&](std::uint32_t bytes, auto fill) {
    if (!in_inbox_) request.first_slot = link_->published();
    const auto fill_and_time = [&](std::byte* to) {
      fill(to);
      link_->note_time();
    };
    if (!link_->push(envelope, sent_, bytes, fill_and_time)) return false;
    queue_pair_.send_completions().note_served();
    in_inbox_ = true;
    request.end_slot = link_->published();
    news_ |= news_of(header, request.predictable);
    return true;
  };

  if (request.length > longest_) {
    header.operation = Operation::malformed;
    if (!push(0, [](std::byte*) {})) return {Step::blocked};
  } else if (right_for(operation) == remote_atomic) {
    const auto push_operands = [&](const auto& operands) {
      return push(sizeof operands,
                  [&](std::byte* to) { std::memcpy(to, &operands, sizeof operands); });
    };
    const auto* wide = std::get_if<abi::WideAtomic>(&work.detail);
    if (!(wide != nullptr ? push_operands(*wide)
                          : push_operands(*std::get_if<Operands>(&work.detail)))) {
      return {Step::blocked};
    }
  } else {
    request.predictable = operation == Operation::send
                              ? (header.flags & Header::with_invalidate) == 0
                              : placed_whole_ && !in_inbox_;
    do {
      // A read's fragment is room for the answer.
      const std::uint32_t bytes = std::min(request.length - sent_, Inbox::fragment_bytes);
      if (!push(bytes, [&](std::byte* to) {
            if (operation == Operation::read) return;
            local.gather(sent_, to, bytes, link_->to_staging, Order::any);
          })) {
        return {Step::blocked};
      }
      sent_ += bytes;
    } while (sent_ < request.length);
  }
  if (request.takes_receive) request.receive = receives_taken_++;
  return {Step::issued};
}

Requester::Step Requester::send_datagram(const Work& work, const Scattered& local) noexcept {
  const Destination& to = *std::get_if<Destination>(&work.detail);
  const Device& device = queue_pair_.owner().device;
  if (!queue_pair_.port_is_up() || !leads_to_fabric(device, to.path)) return {Step::issued};

  Node& node = queue_pair_.node();
  auto known = datagram_links_.find(to.queue_pair);
  if (known != datagram_links_.end() && known->second.attached() && !known->second.open()) {
    datagram_links_.erase(std::exchange(known, datagram_links_.end()));
  }
  if (known == datagram_links_.end()) {
    if (datagram_links_.size() == most_datagram_links) datagram_links_.clear();
    known = datagram_links_
                .try_emplace(to.queue_pair, node.peers.find(node_of(to.queue_pair)), to.queue_pair,
                             node.service.doorbell())
                .first;
  }
  Link& link = known->second;
  if (link.peer().reach() == Peer::Reach::pending) return {Step::blocked};
  if ((!link.attached() && !link.attach()) || link.terms().type != IBV_QPT_UD) {
    datagram_links_.erase(known);
    return {Step::issued};
  }

  constexpr std::uint32_t use_own_qkey = 1U << 31;
  const std::uint32_t length = work.envelope.header.length;
  const bool global = to.path.is_global != 0;
  const DatagramHeader prefix{
      .grh = global ? route_header(device, to.path.grh, length) : ibv_grh{},
      .source = queue_pair_.number(),
      .qkey = (to.qkey & use_own_qkey) != 0 ? queue_pair_.attributes().qkey : to.qkey,
      .service_level = to.path.sl,
      .has_grh = global};
  Envelope envelope = work.envelope;
  envelope.header.operation = Operation::datagram;

  if (!take_turn(link.inbox(), node)) return {Step::blocked};
  link.reuse_up_to(link.consumed());
  const bool pushed = link.push(envelope, 0, sizeof prefix + length, [&](std::byte* staged) {
    std::memcpy(staged, &prefix, sizeof prefix);
    local.gather(0, staged + sizeof prefix, length, link.to_staging, Order::any);
    link.note_time();
  });
  link.inbox().writer.turn.store(0, std::memory_order_release);

  if (link.cold_after_push()) {
    if (pushed && link.terms().advertises) {
      link.announce_arrival();
    } else {
      link.demand_service();
    }
  }
  return {pushed ? Step::issued : Step::blocked};
}

}  // namespace verbena::shm
