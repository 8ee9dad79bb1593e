#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

#include "abi/common_line.hpp"
#include "shm/system/prefetch.hpp"

/// Everything that processes share. Each process, a node, has one heap that its peers map. The heap
/// holds the node's directory, an inbox for each queue pair, and the memory that it allocates.
///
/// Fresh heap pages are zero, which is the initial state of all here but an inbox's counters.
namespace verbena::shm {

inline constexpr std::size_t page_bytes = 4096;
/// Cores fetch lines in pairs, so what different cores write stands this far apart.
inline constexpr std::size_t apart = 128;

/// A queue pair's number is its node's id and its index there, and so is an XRC SRQ's.
inline constexpr std::uint32_t indices_per_node = 4096;
inline constexpr std::uint32_t max_node_id = 4094;
constexpr std::uint32_t node_of(std::uint32_t number) { return number / indices_per_node; }
constexpr std::uint32_t index_of(std::uint32_t number) { return number % indices_per_node; }

inline constexpr std::uint32_t max_completion_queues = 8192;
inline constexpr std::uint32_t max_keys = 1U << 18;

/// Where the counters that wrap start: just short of it, so that every test run crosses the wrap.
inline constexpr std::uint32_t first_count = -1024U;

/// Whether a counter that wraps has come as far as `mark`.
constexpr bool reached(std::uint32_t counter, std::uint32_t mark) {
  return static_cast<std::int32_t>(counter - mark) >= 0;
}

/// `ibv_access_flags`, and two of the device's own.
enum Rights : std::uint16_t {
  local_write = IBV_ACCESS_LOCAL_WRITE,
  remote_write = IBV_ACCESS_REMOTE_WRITE,
  remote_read = IBV_ACCESS_REMOTE_READ,
  remote_atomic = IBV_ACCESS_REMOTE_ATOMIC,
  window_bind = IBV_ACCESS_MW_BIND,
  any_remote = remote_write | remote_read | remote_atomic,
  local_read = 1U << 8,  ///< Every region has it, and no window.
  mappable = 1U << 9,    ///< The memory lies in the heap, so peers access it themselves.
};

/// What one key grants. The owner changes the other fields only while `stamp` is zero.
struct alignas(line_bytes) Grant {
  /// The key, its rights above that, then a version. Stored last, with release.
  std::atomic<std::uint64_t> stamp;
  std::atomic<std::uint64_t> start;  ///< The address by which requests name the first byte.
  std::atomic<std::uint64_t> length;
  std::atomic<std::byte*> memory;  ///< The first byte, in the owner's address space.
  std::atomic<std::uint64_t> heap_offset;
  std::atomic<std::uint32_t> domain;
  std::atomic<std::uint32_t> only_through;  ///< The queue pair of a type 2 window, else zero.

  static constexpr std::uint64_t stamp_of(std::uint32_t key, unsigned rights) {
    return key | std::uint64_t{rights} << 32;
  }
  static constexpr bool admits(std::uint64_t stamp, std::uint32_t key, unsigned rights) {
    return (stamp & stamp_of(~0U, rights)) == stamp_of(key, rights);
  }

  /// Versions wrap within their upper half, so a stamp from the lower half never comes again.
  static constexpr std::uint16_t version_after(std::uint16_t version) {
    return static_cast<std::uint16_t>((version + 1) | (version & 0x8000));
  }
  static constexpr bool may_recur(std::uint64_t stamp) { return stamp >> 63 != 0; }
};

/// A key is six bits of generation, an index, and the byte that `ibv_inc_rkey` steps.
constexpr std::uint32_t grant_index(std::uint32_t key) { return (key >> 8) % max_keys; }

/// The part of a completion queue that peers use to get its attention.
struct alignas(line_bytes) Bell {
  enum : std::uint32_t {
    armed_for_solicited = 1,
    armed_for_any = 2,
    unrung = 4,  ///< An event is counted, but whoever counted it has yet to ring.
    one_event = 8,
  };

  std::atomic<std::uint64_t> ready;  ///< A bit for each cold queue pair that has work.
  std::atomic<std::uint32_t> state;
  std::atomic<std::uint64_t> doorbell;  ///< That of the completion channel.
};

/// A set of queue pair indices.
using IndexSet = std::array<std::atomic<std::uint64_t>, indices_per_node / 64>;

struct Directory {
  /// A robust futex that the service thread holds, so the kernel marks it when the process ends.
  std::atomic<std::uint32_t> lifeline;
  /// Some allocation has had two regions at once, so a key's rights say little about its memory.
  std::atomic<bool> aliased;
  bool has_heavy_fence;
  std::uint64_t service_doorbell;

  alignas(apart) std::atomic<bool> service_asleep;
  alignas(apart) IndexSet service_calls;

  /// By queue pair: its inbox's page number above, and below how many senders have attached to it.
  alignas(apart) std::array<std::atomic<std::uint64_t>, indices_per_node> inboxes;
  static constexpr unsigned attachment_bits = 24;
  static constexpr std::uint64_t attachment_mask =
      (1U << attachment_bits) - 1;  ///< The count wraps.

  std::array<Bell, max_completion_queues> bells;
  std::array<Grant, max_keys> grants;
};

enum class Operation : std::uint8_t {
  send,
  write,
  read,
  compare_swap,
  fetch_add,
  wide_atomic,
  datagram,
  malformed,  ///< Packets that the responder's path MTU does not admit.
};

struct Header {
  enum : std::uint8_t {
    with_immediate = 1,
    with_invalidate = 2,
    solicited = 4,
    staged = 8,    ///< The slot holds a `Fragment`, not the payload.
    odd_lap = 16,  ///< Flips each time round the ring, which marks the slot as new.
    heard =
        0xc0,  ///< The low bits of how many slots the sender had consumed in the other direction.
  };
  static constexpr std::uint8_t heard_flags(std::uint32_t slots) {
    return static_cast<std::uint8_t>(slots << 6);
  }

  std::uint32_t length;  ///< Of the whole message.
  Operation operation;
  std::uint8_t flags;
  std::uint16_t srq;  ///< The index of the XRC SRQ.
};

/// A part of a message that lies in the staging area. Bytes before the first fragment's offset
/// have been put in place by the requester.
struct Fragment {
  std::uint32_t offset;
  std::uint16_t bytes;
  std::uint16_t staging_line;
};

struct alignas(32) Slot {
  std::atomic<std::uint64_t> header;  ///< A `Header`, stored last, with release.
  std::uint32_t immediate;            ///< Or the key to invalidate.
  std::uint32_t rkey;
  std::uint64_t address;
  Fragment fragment;

  /// How much payload fits in the slot itself, over the last fields, which it then does not need.
  static constexpr std::uint32_t room_for(Operation operation) {
    if (operation == Operation::send) return sizeof address + sizeof fragment;
    return operation == Operation::write ? sizeof fragment : 0;
  }
  std::byte* payload(Operation operation) noexcept {
    return reinterpret_cast<std::byte*>(this + 1) - room_for(operation);
  }
};
static_assert(sizeof(Slot) == 32);

/// What precedes a datagram's payload in the staging area.
struct DatagramHeader {
  ibv_grh grh;
  std::uint32_t source;
  std::uint32_t qkey;
  std::uint8_t service_level;
  bool has_grh;
};

/// The receiving end of a queue pair. The requester is the queue pair that sends to it.
struct Inbox {
  static constexpr std::uint32_t slot_count = 512;
  static constexpr std::uint32_t staging_bytes = 256 * 1024;
  static constexpr std::uint32_t fragment_bytes = 32 * 1024;
  static constexpr std::uint32_t no_bell = max_completion_queues;

  /// Written by the owner, rarely. The plain fields are fixed before `open` is first set.
  struct alignas(apart) Terms {
    std::atomic<bool> open;  ///< Ready to receive.
    std::atomic<bool> hot;   ///< The owner polls the ring, so the requester need not signal.
    /// A receive was posted to memory that one-sided requests can reach without the ring.
    std::atomic<bool> exposed;
    /// A posted receive may have lost its key, so no send is sure to land until the owner says so.
    std::atomic<bool> doubtful;
    /// Open, hot and not doubtful, for the requester to see at one look.
    std::atomic<bool> listening;
    /// A hint: the owner keeps its distance from a stream. See queues/stream_pacer.hpp.
    std::atomic<bool> paced;
    std::atomic<std::uint8_t> rnr_timer;
    std::atomic<std::uint16_t> rights;
    std::atomic<ibv_wc_status> fault;  ///< What the request at `Progress::consumed` earned.
    bool advertises;                   ///< Has its own receive queue, and describes it.
    bool wants_times;  ///< Its CQ has timestamps, so the requester fills in `arrived_at`.
    std::uint32_t domain;
    std::uint32_t receive_mask;
    std::uint32_t bell;
    std::uint64_t bell_bit;
    ibv_qp_type type;
    ibv_mtu mtu;
    std::uint32_t requester;
    std::uint32_t first_psn;
    bool has_gid;
    ibv_gid gid;

    /// For `open`, `hot` and `doubtful`.
    void set(std::atomic<bool> Terms::* flag, bool value) noexcept {
      this->*flag = value;
      listening = open && hot && !doubtful;
    }
  } terms;

  enum class Mood : std::uint8_t { idle, polling, waiting };

  /// Written by the requester, rarely.
  struct alignas(apart) Notices {
    std::atomic<Mood> mood;  ///< `waiting` asks for a call to its service thread upon progress.
    std::atomic<bool> withdrawn;  ///< Slots from `withdrawn_from` on must not be executed.
    std::atomic<std::uint32_t> withdrawn_from;
    std::atomic<std::uint32_t> detachments;
  } notices;

  struct Credit {
    std::uint32_t receives;  ///< How many were ever posted.
    std::uint32_t floor;     ///< No unused one is smaller.
  };

  /// Written by the owner, with release, as it works.
  struct alignas(apart) Progress {
    std::atomic<std::uint32_t> consumed;
    std::atomic<std::uint32_t> receives;  ///< These two are a `Credit`. The floor is stored first.
    std::atomic<std::uint32_t> floor;
    std::atomic<bool> starved;  ///< The next slot waits for a receive on the SRQ.
  } progress;

  /// Says where the requester is accessing the owner's memory. See fabric/revocation.hpp.
  struct alignas(apart) Busy {
    std::atomic<std::uint32_t> epoch;  ///< Odd during an access.
    std::atomic<std::uint32_t> key;
    std::atomic<std::uint64_t> heap_offset;
    std::atomic<std::uint32_t> bytes;
    std::atomic<std::uint32_t>
        evicted_epoch;          ///< The owner's note of the access that it gave up on.
    std::atomic<bool> evicted;  ///< Set by the owner: the access went to pages that it has left.
  } busy;

  /// Of two queue pairs that are connected, that with the lower number has the one in use.
  alignas(apart) abi::CommonLine common_line;

  /// The requester's own notes. They are here so that the many senders to a datagram queue pair
  /// can take turns with them.
  struct alignas(apart) Writer {
    std::atomic<std::uint32_t> turn;  ///< The node that is writing a datagram.
    std::uint32_t published;
    std::uint32_t reusable;  ///< Slots before this one, and their staging, are free.
    std::uint32_t staged;    ///< A byte count that runs on past the end of the area.
    /// The slots from here on have no payload staged, and `staged_before` has yet to say so.
    std::uint32_t noted;
    std::array<std::uint32_t, slot_count> staged_before;
  } writer;

  // Not on page boundaries, so that a few short payloads take no page of their own.
  alignas(apart) std::array<Slot, slot_count> slots;
  std::array<std::byte, staging_bytes> staging;
  alignas(page_bytes) std::array<std::chrono::steady_clock::time_point, slot_count> arrived_at;

  /// A zero key says that only the owner can fill it.
  struct Room {
    std::uint32_t capacity;
    std::uint32_t key;
  };
  /// A posted receive.
  struct Advert {
    std::atomic<std::uint64_t> address;
    std::atomic<std::uint64_t> room;  ///< A `Room`.

    [[gnu::always_inline]] void describe(ibv_sge usable) noexcept {
      address.store(usable.addr, std::memory_order_relaxed);
      room.store(std::bit_cast<std::uint64_t>(Room{usable.length, usable.lkey}),
                 std::memory_order_relaxed);
    }
    [[nodiscard]] Room load_room() const noexcept {
      return std::bit_cast<Room>(room.load(std::memory_order_relaxed));
    }
  };

  void start_counters() noexcept {
    progress.consumed = progress.receives = first_count;
    writer.published = writer.reusable = writer.noted = first_count;
    progress.floor = ~0U;
    writer.staged = 0U - staging_bytes;
  }

  /// The adverts follow the struct.
  Advert& advert(std::uint32_t receive) noexcept {
    return reinterpret_cast<Advert*>(this + 1)[receive & terms.receive_mask];
  }
  Slot& slot(std::uint32_t position) noexcept { return slots[position % slot_count]; }
  /// Whether the slot has been written in the lap of `position`.
  bool holds(std::uint32_t position) noexcept {
    const auto header =
        std::bit_cast<Header>(slot(position).header.load(std::memory_order_acquire));
    return (header.flags & Header::odd_lap) == lap_flag(position);
  }
  std::byte* staged(Fragment fragment) noexcept {
    return &staging[std::size_t{fragment.staging_line} * line_bytes];
  }
  static constexpr std::uint8_t lap_flag(std::uint32_t position) {
    return ~position / (slot_count / Header::odd_lap) & Header::odd_lap;
  }
};
static_assert(Inbox::lap_flag(first_count) != 0, "an unwritten slot must not look new");
static_assert(std::has_single_bit(Inbox::slot_count) && std::has_single_bit(Inbox::staging_bytes));

}  // namespace verbena::shm
