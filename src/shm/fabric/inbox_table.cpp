#include "shm/fabric/inbox_table.hpp"

#include <algorithm>
#include <bit>

#include "shm/system/refusal.hpp"

namespace verbena::shm {

Inbox& InboxTable::open(std::uint32_t index, std::uint32_t receive_depth) {
  const std::uint32_t adverts = std::bit_ceil(receive_depth);
  const Extent extent = heap_.reserve(sizeof(Inbox) + adverts * sizeof(Inbox::Advert));
  auto* inbox = reinterpret_cast<Inbox*>(heap_.view()->at(extent.offset));
  if (inbox == nullptr) {
    heap_.release(extent);
    refuse(ENOMEM, "no address space is left for a queue pair");
  }
  inbox->terms.receive_mask = adverts - 1;
  inbox->start_counters();

  const std::lock_guard lock(mutex_);
  replace(index, extent.offset);
  open_.emplace(index, Entry{inbox, extent});
  return *inbox;
}

void InboxTable::set_requester(std::uint32_t index, std::shared_ptr<Peer> requester) {
  const std::lock_guard lock(mutex_);
  open_.at(index).requester = std::move(requester);
}

void InboxTable::close(std::uint32_t index) {
  const std::lock_guard lock(mutex_);
  replace(index, 0);
}

void InboxTable::replace(std::uint32_t index, std::uint64_t offset) {
  const std::uint64_t old =
      heap_.directory().inboxes[index].exchange(offset / page_bytes << Directory::attachment_bits);
  if (const auto node = open_.extract(index); !node.empty()) {
    const Entry& entry = node.mapped();
    const auto attachments = static_cast<std::uint32_t>(old % (1U << Directory::attachment_bits));
    const bool died = entry.requester && entry.requester->gone();
    closed_.push_back({entry.inbox, entry.extent, died ? 0 : attachments, entry.requester});
    constexpr std::uint64_t kept = offsetof(Inbox, slots);
    heap_.discard({entry.extent.offset + kept, entry.extent.bytes - kept});
  }

  std::erase_if(closed_, [&](const Closed& closed) {
    const auto requester = closed.requester.lock();
    const bool unused =
        closed.inbox->notices.detachments >= closed.attachments || (requester && requester->gone());
    if (unused) heap_.release(closed.extent);
    return unused;
  });
}

}  // namespace verbena::shm
