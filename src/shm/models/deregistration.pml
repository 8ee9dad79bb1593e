/* Once a key's withdrawal has returned, no peer changes its memory, wherever that peer was stopped;
 * and no write that is reported as done is lost to an eviction.
 *
 * Mirrors behind_busy_flag (fabric/revocation.hpp), Link::locate and access (fabric/link.hpp),
 * KeyTable::withdraw and stop_mapping (fabric/key_table.cpp), stuck_among and Revoker::settle
 * (fabric/revocation.cpp), and Heap::leave_pages (fabric/heap.cpp).
 * Left out: memory that peers cannot map, and a kernel that refuses to replace the pages.
 *
 * Each key covers one word. Requester 0 writes through key 0 and then key 1, which the owner
 * withdraws in that order. Requester 1 is a bystander, whose key 2 shares a page with key 0.
 */

#define KEYS 3
#define page_of(key) ((key) % 2)

#define WORD(key) (key)
#define BUSY_EPOCH(requester) (KEYS + requester)
#define BUSY_KEY(requester) (KEYS + 2 + requester)
#define CELLS (KEYS + 4)
#include "store_buffers.pml"

bool withdrawn[KEYS], unmapped[2], evicted[2], done[KEYS];
bool left[2]; /* The owner has a private copy of the page. */
byte copied[KEYS];

#define permitted(key) (!withdrawn[key] && !unmapped[page_of(key)])
#define as_owner_sees(key) (left[page_of(key)] -> copied[key] : memory[WORD(key)])

inline write(key) {
  if
  :: permitted(key) -> /* locate */
    store(self, BUSY_KEY(self), key);
    store(self, BUSY_EPOCH(self), epoch + 1);
    allowed = !evicted[self];
#ifndef NO_RECHECK_BEHIND_FLAG
    allowed = allowed && permitted(key);
#endif
    if
    :: allowed -> store(self, WORD(key), 1)
    :: else
    fi;
    store(self, BUSY_EPOCH(self), epoch + 2);
    d_step { done[key] = allowed && !evicted[self]; allowed = false; epoch = epoch + 2 }
  :: else /* The request goes through the inbox. */
  fi
}

proctype requester(byte self) {
  byte epoch;
  bool allowed;
  if
  :: self == 0 -> write(0); write(1)
  :: else -> write(2)
  fi
}

/* The owner's notes, by requester. An epoch of zero says that it is not stuck. */
byte stuck_epoch[2], stuck_key[2], evicted_epoch[2];
bool leaving[2];
byte at_return[2];

#ifdef NO_EPOCH_IN_EVICTION
#define dealt_with(peer) evicted[peer]
#else
#define dealt_with(peer) (evicted_epoch[peer] == stuck_epoch[peer])
#endif

inline stuck_among(concerns) {
#ifndef NO_FENCE_AFTER_WITHDRAWAL
  heavy_fence();
#endif
  for (peer : 0 .. 1) {
    stuck_epoch[peer] = memory[BUSY_EPOCH(peer)];
    stuck_key[peer] = memory[BUSY_KEY(peer)];
    d_step { /* The patience may end at any moment, so one more look stands for the wait. */
      if
      :: stuck_epoch[peer] % 2 == 1 && !dealt_with(peer) && (concerns) &&
         memory[BUSY_EPOCH(peer)] == stuck_epoch[peer]
      :: else -> stuck_epoch[peer] = 0; stuck_key[peer] = 0
      fi
    }
  }
}

inline evict_the_stuck() {
  for (peer : 0 .. 1) {
    if
    :: stuck_epoch[peer] != 0 ->
      d_step { unmapped[page_of(stuck_key[peer])] = true; leaving[page_of(stuck_key[peer])] = true }
      d_step { evicted[peer] = true; evicted_epoch[peer] = stuck_epoch[peer] }
    :: else
    fi
  }
}

inline leave_page(page) {
  d_step {
    if
    :: leaving[page] && !left[page] ->
      for (word : 0 .. KEYS - 1) { copied[word] = as_owner_sees(word) }
      left[page] = true
    :: else
    fi;
    leaving[page] = false
  }
}

inline withdraw(key) {
  withdrawn[key] = true;
  stuck_among(stuck_key[peer] == key);
  if
  :: stuck_epoch[0] != 0 || stuck_epoch[1] != 0 ->
    evict_the_stuck();
    stuck_among(leaving[page_of(stuck_key[peer])]);
    evict_the_stuck();
#ifndef NO_FENCE_BEFORE_LEAVING
    heavy_fence();
#endif
    leave_page(0);
    leave_page(1)
  :: else
  fi;
  at_return[key] = as_owner_sees(key)
}

active proctype owner() {
  byte peer, word;
  atomic { run requester(0); run requester(1) }
  withdraw(0);
  withdraw(1);

  timeout;
  assert(as_owner_sees(0) == at_return[0] && as_owner_sees(1) == at_return[1]);
  for (word : 0 .. KEYS - 1) { assert(!done[word] || as_owner_sees(word) == 1) }
}
