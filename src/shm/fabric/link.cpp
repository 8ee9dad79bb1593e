#include "shm/fabric/link.hpp"

#include <algorithm>
#include <utility>

namespace verbena::shm {
namespace {

/// The next slot is included, since a datagram's sender may have noted it and then died.
[[gnu::noinline]] void note_unstaged_slots(Inbox::Writer& writer) noexcept {
  const std::uint32_t end = writer.published + 1;
  const std::uint32_t unnoted = end - std::exchange(writer.noted, end);
  for (std::uint32_t left = std::min(unnoted, end - writer.reusable); left != 0; --left) {
    writer.staged_before[(end - left) % Inbox::slot_count] = writer.staged;
  }
}

}  // namespace

bool Link::attach() noexcept {
  if (peer_->reach() != Peer::Reach::ready) return false;
  directory_ = &peer_->directory();
  heap_ = &peer_->heap();
  paired_ = has_heavy_fence && directory_->has_heavy_fence;

  constexpr std::uint64_t mask = Directory::attachment_mask;
  auto& entry = directory_->inboxes[index_of(queue_pair_)];
  std::uint64_t seen = entry;
  Inbox* inbox = nullptr;
  do {
    if (seen == 0) return false;
    inbox = reinterpret_cast<Inbox*>(heap_->at((seen >> Directory::attachment_bits) * page_bytes));
    if (inbox == nullptr) return false;
  } while (!entry.compare_exchange_weak(seen, (seen & ~mask) | ((seen + 1) & mask)));

  inbox_ = inbox;
  last_grant_ = {};
  if (!open()) detach();
  return attached();
}

void Link::detach() noexcept {
  if (attached()) ++std::exchange(inbox_, nullptr)->notices.detachments;
}

bool Link::reserve_staging(Fragment& fragment) noexcept {
  Inbox::Writer& writer = inbox_->writer;
  const std::uint32_t bytes = in_whole_lines(fragment.bytes);
  const bool idle = writer.reusable == writer.published;

  if (writer.noted != writer.published) [[unlikely]] {
    note_unstaged_slots(writer);
  }
  writer.staged_before[writer.published % Inbox::slot_count] = writer.staged;

  // Starting over while the area is idle keeps a quiet connection on its first pages.
  std::uint32_t start = writer.staged;
  if (start % Inbox::staging_bytes + bytes > (idle ? page_bytes : Inbox::staging_bytes)) {
    start += -start % Inbox::staging_bytes;
    // Whole pages are copied a little faster.
    if (bytes >= page_bytes) start += -offsetof(Inbox, staging) % page_bytes;
  }
  std::uint32_t& oldest = writer.staged_before[writer.reusable % Inbox::slot_count];
  if (idle) oldest = start;
  if (start + bytes - oldest > Inbox::staging_bytes) return false;

  fragment.staging_line = static_cast<std::uint16_t>(start % Inbox::staging_bytes / line_bytes);
  writer.staged = start + bytes;
  writer.noted = writer.published + 1;
  return true;
}

Bell* Link::bell() const noexcept {
  return terms().bell != Inbox::no_bell ? &directory_->bells[terms().bell] : nullptr;
}

void Link::mark_ready() const noexcept {
  if (Bell* bell = this->bell()) bell->ready |= terms().bell_bit;
}

void Link::announce_completion(bool solicited) const noexcept {
  mark_ready();
  ring_if_unrung(*bell(), *via_);
  fire(*bell(), solicited, *via_);
}

void Link::announce_arrival() const noexcept {
  mark_ready();
  if ((bell()->state & (Bell::armed_for_any | Bell::armed_for_solicited)) != 0) demand_service();
}

void Link::demand_service() const noexcept {
  mark_ready();
  call_service(*directory_, index_of(queue_pair_), *via_);
}

}  // namespace verbena::shm
