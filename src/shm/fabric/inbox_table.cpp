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
    const bool died = entry.requester && entry.requester->gone();
    if (died) {
      heap_.release(entry.extent);
    } else {
      closed_.push_back({entry.inbox, entry.extent, old, entry.requester});
    }
    // A connected requester may have answers to collect, but datagram senders linger with none.
    if (constexpr std::uint64_t kept = offsetof(Inbox, slots); !entry.requester) {
      heap_.discard({entry.extent.offset + kept, entry.extent.bytes - kept});
    }
  }
  reap();
}

void InboxTable::reap() {
  std::erase_if(closed_, [&](const Closed& closed) {
    const auto requester = closed.requester.lock();
    const std::uint64_t attached = closed.attachments - closed.inbox->notices.detachments;
    const bool unused =
        (attached & Directory::attachment_mask) == 0 || (requester && requester->gone());
    if (unused) heap_.release(closed.extent);
    return unused;
  });

  // Asking after a process that is no longer a peer takes system calls, so they take turns.
  if (closed_.size() < 2) return;
  const Closed oldest = closed_.front();
  closed_.pop_front();
  const std::uint32_t requester = oldest.inbox->terms.requester;
  if (requester != 0 && call_node(node_of(requester)).error == ECONNREFUSED) {
    heap_.release(oldest.extent);
  } else {
    closed_.push_back(oldest);
  }
}

}  // namespace verbena::shm
