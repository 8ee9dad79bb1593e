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
  inbox->busy.epoch = first_count;
  inbox->notices.detachments = ~0U;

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
  // The first attachment wraps the count, as the first detachment does its own.
  const std::uint64_t fresh =
      offset / page_bytes << Directory::attachment_bits | Directory::attachment_mask;
  const std::uint64_t old = heap_.directory().inboxes[index].exchange(offset != 0 ? fresh : 0);
  if (const auto node = open_.extract(index); !node.empty()) {
    const Entry& entry = node.mapped();
    const bool died = entry.requester && entry.requester->gone();
    if (died) {
      heap_.release(entry.extent);
    } else {
      closed_.push_front({entry.inbox, entry.extent, old, entry.requester});
    }
    // A connected requester may have answers to collect, but datagram senders linger with none.
    if (constexpr std::uint64_t kept = offsetof(Inbox, slots); !entry.requester) {
      heap_.discard({entry.extent.offset + kept, entry.extent.bytes - kept});
    }
  }
  reap();
}

bool InboxTable::Closed::is_unused() const noexcept {
  const auto peer = requester.lock();
  const std::uint64_t attached = attachments - inbox->notices.detachments;
  return (attached & Directory::attachment_mask) == 0 || (peer && peer->gone());
}

bool InboxTable::Closed::sender_has_died() const noexcept {
  const std::uint32_t sender = inbox->terms.requester;
  return sender != 0 && requester.expired() && call_node(node_of(sender)).error == ECONNREFUSED;
}

// The inboxes take turns, so that closing one costs the same however many wait for their senders.
void InboxTable::reap() {
  constexpr int most_in_use = 4;
  int in_use = 0;
  for (std::size_t left = closed_.size(); left != 0 && in_use < most_in_use; --left) {
    const Closed next = std::move(closed_.front());
    closed_.pop_front();
    // Asking after a process that is no longer a peer takes system calls, so only the last does.
    const bool is_last = left == 1 || in_use + 1 == most_in_use;
    if (next.is_unused() || (is_last && in_use != 0 && next.sender_has_died())) {
      heap_.release(next.extent);
    } else {
      closed_.push_back(next);
      ++in_use;
    }
  }
}

}  // namespace verbena::shm
