// The mesh's data path. Once its lists have grown, it allocates nothing.

#include "group/mesh/mesh.hpp"
#include "verbs/failure.hpp"

namespace verbena::group {
namespace {

constexpr std::size_t poll_batch = 16;
constexpr std::size_t most_spare_letters = 1024;
/// So many receives may stay unposted until the next poll, which mostly follows the next send.
constexpr std::size_t most_used_receives = 2;

}  // namespace

Ticket Mesh::send(Rank peer, Label label, std::span<const std::byte> payload,
                  const Parcel* parcel) {
  Peer& to = peers_[peer];
  if (to.failure) [[unlikely]] {
    return {peer};
  }
  if (to.posted - to.settled < send_depth_) [[likely]] {
    post(peer, label, payload, parcel);
  } else {
    Queued& queued = to.backlog.emplace_back();
    queued.letter.assign(label, payload);
    if (parcel != nullptr) queued.parcel = *parcel;
  }
  return {peer, to.posted + to.backlog.size()};
}

void Mesh::post(Rank to, Label label, std::span<const std::byte> payload, const Parcel* parcel) {
  Peer& peer = peers_[to];
  const std::size_t index = receive_depth_ + (peer.posted & (send_depth_ - 1));
  const Slice<std::byte> wire = slot(peer, index, sizeof label.word + payload.size());
  std::memcpy(wire.data(), &label.word, sizeof label.word);
  os::copy(wire.data() + sizeof label.word, payload);
  const bool fits_inline = wire.size() <= peer.inline_bytes;
  request_.send(wire, label.immediate)
      .id(id_of(to, Work::letter))
      .flags(fits_inline ? SendFlags::signaled | SendFlags::inline_data : SendFlags::signaled);
  if (parcel == nullptr) [[likely]] {
    request_.post_on(peer.queue_pair).check();
  } else {
    RcRequest<> write;
    write.write(parcel->from, parcel->to).id(id_of(to, Work::parcel)).flags(SendFlags::none);
    if (parcel->is_inline) write.native().send_flags |= long_inline_flags_;
    write.chain(request_).post_on(peer.queue_pair).check();
  }
  ++peer.posted;
}

void Mesh::access(Rank peer, RcRequest<>& request) {
  if (has_failed(peer)) return;
  request.id(id_of(peer, Work::access)).post_on(peers_[peer].queue_pair).check();
  ++peers_[peer].accesses;
}

void Mesh::post_backlog(Rank to) {
  std::list<Queued>& backlog = peers_[to].backlog;
  const Queued& oldest = backlog.front();
  post(to, oldest.letter.label, oldest.letter.payload(), oldest.parcel ? &*oldest.parcel : nullptr);
  backlog.pop_front();
}

void Mesh::post_receive(std::uint64_t id) {
  const Peer& peer = peers_[id >> 32];
  if (peer.failure) return;
  receive_.receive(slot(peer, id & 0xffff, Letter::wire_bytes)).id(id);
  receive_.post_on(peer.queue_pair).check();
}

void Mesh::repost_receives() {
  for (const std::uint64_t id : used_receives_) post_receive(id);
  used_receives_.clear();
}

bool Mesh::poll() {
  repost_receives();
  if (!take_completions()) return false;
  if (used_receives_.size() > most_used_receives) repost_receives();
  return true;
}

bool Mesh::take_completions() {
  std::array<Completion, poll_batch> completions;
  const Polled polled = cq_.poll(completions);
  if (polled.empty()) {
    if (polled.failed()) detail::fail(errno_code(EIO), "polling a completion queue", {});
    return false;
  }
  bool any_failed = false;
  for (const Completion& completion : polled) {
    const Rank from = completion.id() >> 32;
    Peer& peer = peers_[from];
    const auto work = static_cast<Work>(completion.id() >> 16);
    if (!completion.ok()) [[unlikely]] {
      any_failed = true;
    } else if (work == Work::receive) {
      file(from, completion);
    } else if (work == Work::letter) {
      ++peer.settled;
      if (!peer.backlog.empty()) post_backlog(from);
    } else if (work == Work::access) {
      --peer.accesses;
    } else if (work == Work::probe) {
      peer.is_probed = false;
    }
  }
  // Failing polls further, so it comes after this batch has been filed.
  if (any_failed) [[unlikely]] {
    for (const Completion& completion : polled) {
      if (!completion.ok()) fail(completion.id() >> 32, completion.status());
    }
  }
  return true;
}

void Mesh::file(Rank from, const Completion& completion) {
  used_receives_.push_back(completion.id());
  Label label(0, completion.immediate().value_or(0));
  if (completion.opcode() != Opcode::receive || completion.bytes() < sizeof label.word) return;
  Peer& peer = peers_[from];
  const std::span<const std::byte> wire = slot(peer, completion.id() & 0xffff, completion.bytes());
  std::memcpy(&label.word, wire.data(), sizeof label.word);
  const auto payload = wire.subspan(sizeof label.word);
  if (label.kind() >= Kind::present) [[unlikely]] {
    return file_notice(from, label, payload);
  }
  if (spare_.empty()) spare_.emplace_front();
  spare_.front().assign(label, payload);
  peer.inbox.splice(peer.inbox.end(), spare_, spare_.begin());
}

void Mesh::discard(Rank peer, Letters::const_iterator letter) noexcept {
  spare_.splice(spare_.begin(), peers_[peer].inbox, letter);
  if (spare_.size() > most_spare_letters) spare_.pop_back();
}

}  // namespace verbena::group
