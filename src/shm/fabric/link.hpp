#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>

#include "shm/fabric/key_table.hpp"
#include "shm/fabric/layout.hpp"
#include "shm/fabric/lookahead.hpp"
#include "shm/fabric/peer.hpp"
#include "shm/fabric/revocation.hpp"
#include "shm/system/copy.hpp"
#include "shm/system/fence.hpp"

namespace verbena::shm {

/// What a slot says of its message, besides the payload.
struct Envelope {
  Header header;
  std::uint32_t immediate = 0;
  std::uint32_t rkey = 0;
  std::uint64_t address = 0;
};

/// A requester's hold on an inbox, and through it on the memory of the inbox's node.
///
/// Everything after `attach` needs it to have succeeded. One thread at a time.
class Link {
 public:
  Link(std::shared_ptr<Peer> peer, std::uint32_t queue_pair, const Doorbell& via) noexcept
      : queue_pair_(queue_pair), via_(&via), peer_(std::move(peer)) {}
  ~Link() { detach(); }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  /// Finds the queue pair's inbox and keeps it from being reused. False unless it is open.
  bool attach() noexcept;
  void detach() noexcept;

  [[nodiscard]] bool attached() const noexcept { return inbox_ != nullptr; }
  [[nodiscard]] Peer& peer() const noexcept { return *peer_; }
  [[nodiscard]] Inbox& inbox() const noexcept { return *inbox_; }
  [[nodiscard]] const Inbox::Terms& terms() const noexcept { return inbox_->terms; }

  /// Whether a posted receive may lie in memory that one-sided requests reach without the ring.
  [[nodiscard]] bool exposed() const noexcept {
    return terms().exposed.load(std::memory_order_relaxed) ||
           directory_->aliased.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool open() const noexcept {
    if (!inbox_->terms.open.load(std::memory_order_acquire)) [[unlikely]] {
      return false;
    }
    return is_alive(*directory_);
  }
  /// Whether the owner is sure to look at all that has been pushed, even if it closes now.
  [[nodiscard]] bool open_after_push() const noexcept {
    light_fence(paired_);
    return open();
  }
  /// Whether the owner must be told of what has been pushed, since it is not polling.
  [[nodiscard]] bool cold_after_push() const noexcept {
    light_fence(paired_);
    return !inbox_->terms.hot.load(std::memory_order_relaxed);
  }

  /// Whether both processes have heavy fences.
  [[nodiscard]] bool paired() const noexcept { return paired_; }
  /// Needs `paired`. Whether the owner is polling, and will deliver what has been pushed as far as
  /// it has advertised receives.
  [[nodiscard]] bool listening_after_push() const noexcept {
    light_fence(true);
    if (!terms().listening.load(std::memory_order_relaxed)) [[unlikely]] {
      return false;
    }
    return is_alive(*directory_);
  }

  [[nodiscard]] Inbox::Credit credit() const noexcept {
    const Inbox::Progress& progress = inbox_->progress;
    return {progress.receives.load(std::memory_order_acquire),
            progress.floor.load(std::memory_order_acquire)};
  }
  [[nodiscard]] std::uint32_t published() const noexcept { return inbox_->writer.published; }
  [[nodiscard]] std::uint32_t consumed() const noexcept {
    return inbox_->progress.consumed.load(std::memory_order_acquire);
  }
  /// Lets `push` use the slots before `position` again.
  void reuse_up_to(std::uint32_t position) noexcept { inbox_->writer.reusable = position; }
  [[nodiscard]] std::uint32_t reusable() const noexcept { return inbox_->writer.reusable; }

  [[nodiscard]] std::uint32_t free_slots() const noexcept {
    return Inbox::slot_count - (published() - inbox_->writer.reusable);
  }

  /// Appends a slot for `bytes` of a message from `offset` on, unless the ring or the staging area
  /// is full. `fill(std::byte*)` writes them.
  template <class Fill>
  [[gnu::always_inline]] bool push(Envelope envelope, std::uint32_t offset, std::uint32_t bytes,
                                   Fill fill) noexcept {
    if (free_slots() == 0) [[unlikely]] {
      return false;
    }
    return push_to_free_slot(envelope, offset, bytes, fill);
  }

  template <class Fill>
  [[gnu::always_inline]] bool push_to_free_slot(Envelope envelope, std::uint32_t offset,
                                                std::uint32_t bytes, Fill fill) noexcept {
    Inbox& inbox = *inbox_;
    Inbox::Writer& writer = inbox.writer;
    const std::uint32_t position = writer.published;
    Header header = envelope.header;
    Slot& slot = inbox.slot(position);
    const bool fits = bytes == header.length && bytes <= Slot::room_for(header.operation);
    Fragment fragment{};
    if (!fits) {
      fragment = {offset, static_cast<std::uint16_t>(bytes), 0};
      if (bytes != 0 && !reserve_staging(fragment)) return false;
      fill(inbox.staged(fragment));
      header.flags |= Header::staged;
    }

    // The reader may be spinning on this line, so its stores go out together.
    if ((header.flags & (Header::with_immediate | Header::with_invalidate)) != 0) {
      slot.immediate = envelope.immediate;
    }
    if (header.operation != Operation::send) {
      slot.rkey = envelope.rkey;
      slot.address = envelope.address;
    }
    if (fits) {
      fill(slot.payload(header.operation));
    } else {
      slot.fragment = fragment;
    }
    header.flags |= Inbox::lap_flag(position);
    slot.header.store(std::bit_cast<std::uint64_t>(header), std::memory_order_release);
    writer.published = position + 1;
    if (fits) {
      lookahead.after_small(slot);
    } else if (bytes == 0) {
      lookahead.after_notice(inbox, slot, header.length);
    } else {
      const std::uint32_t written = header.operation != Operation::read ? bytes : 0;
      lookahead.after_staged(inbox, slot, header.length, range_of(inbox.staged(fragment), written),
                             to_staging);
    }
    return true;
  }

  /// For a `fill` to call.
  void note_time() const noexcept {
    if (terms().wants_times)
      inbox_->arrived_at[published() % Inbox::slot_count] = std::chrono::steady_clock::now();
  }

  /// Memory of the inbox's node that this process can access itself. False if there is none.
  struct Place {
    const Grant* grant = nullptr;
    std::uint64_t stamp = 0;
    std::uint32_t key = 0;
    std::uint64_t heap_offset = 0;
    std::byte* memory = nullptr;

    explicit operator bool() const noexcept { return memory != nullptr; }
    [[nodiscard]] Place advanced(std::uint64_t bytes) const noexcept {
      return {grant, stamp, key, heap_offset + bytes, memory + bytes};
    }
  };

  [[gnu::always_inline]] Place locate(Claim claim) noexcept {
    claim.rights |= mappable;
    const Permit permit = check(*directory_, claim, {inbox_->terms.domain, queue_pair_});
    if (!permit) return {};
    const std::uint64_t offset = permit.grant->heap_offset.load(std::memory_order_relaxed);
    const std::uint64_t length = permit.grant->length.load(std::memory_order_relaxed);
    // The stamp is read again behind the busy flag, which vouches for the fields read before.
    std::atomic_thread_fence(std::memory_order_acquire);
    const Place whole{permit.grant, permit.stamp, claim.key, offset, heap_->at(offset)};
    if (!whole) return {};
    if (!Grant::may_recur(permit.stamp)) [[likely]] {
      last_grant_ = {whole, claim.address - permit.offset, length};
    }
    return whole.advanced(permit.offset);
  }

  /// The same, if the claim lies in the grant that was located last. `access` finds out if that
  /// has changed since.
  [[gnu::always_inline]] Place locate_again(Claim claim) const noexcept {
    const std::uint64_t offset = claim.address - last_grant_.start;
    if (!Grant::admits(last_grant_.place.stamp, claim.key, claim.rights) ||
        offset > last_grant_.length || claim.bytes > last_grant_.length - offset) [[unlikely]] {
      return {};
    }
    return last_grant_.place.advanced(offset);
  }

  /// Calls `function(std::byte*)` on the first `bytes` of `place`, at most `direct_chunk_bytes`.
  /// `is_paired` is `paired()`, which the caller may know at compile time.
  template <class Function>
  [[gnu::always_inline]] Access access(Operation operation, const Place& place, std::uint32_t bytes,
                                       bool is_paired, Function function) noexcept {
    // A read must not pass an earlier write, which may still be in this core's store buffer.
    if (std::exchange(wrote_, operation != Operation::read) && operation == Operation::read)
      full_fence();
    return behind_busy_flag(
        inbox_->busy, place.key, {place.heap_offset, bytes}, is_paired,
        [&] {
          if (!open()) [[unlikely]] {
            return false;
          }
          return place.grant->stamp.load(std::memory_order_acquire) == place.stamp;
        },
        [&] {
          function(place.memory);
          std::atomic_thread_fence(std::memory_order_acquire);
        });
  }

  /// The ways to get a cold owner's attention. Its next poll looks at the inbox after any of them.
  void mark_ready() const noexcept;
  /// For a receive that is sure to complete: wakes the program if it has armed the CQ.
  void announce_completion(bool solicited) const noexcept;
  /// For a receive that may complete: has the service thread find out, if the CQ is armed.
  void announce_arrival() const noexcept;
  /// For work that cannot wait for the program.
  void demand_service() const noexcept;

  void always_stream() noexcept {
    to_staging.always_stream();
    to_memory.always_stream();
  }

  Copier to_staging;
  Copier to_memory;
  Lookahead lookahead;

 private:
  bool reserve_staging(Fragment& fragment) noexcept;
  [[nodiscard]] Bell* bell() const noexcept;

  Inbox* inbox_ = nullptr;
  Directory* directory_ = nullptr;
  HeapView* heap_ = nullptr;
  struct {
    Place place;
    std::uint64_t start = 0;
    std::uint64_t length = 0;
  } last_grant_;
  bool paired_ = false;
  bool wrote_ = false;
  std::uint32_t queue_pair_;
  const Doorbell* via_;
  std::shared_ptr<Peer> peer_;
};

}  // namespace verbena::shm
