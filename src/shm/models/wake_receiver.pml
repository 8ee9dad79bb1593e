/* Whatever a requester pushes gets the receiver's attention, whether the queue pair is hot or cold
 * and whether the program polls, sleeps on its completion channel or stops calling the device.
 *
 * Mirrors Requester::tell_peer (queues/requester.cpp), Link::cold_after_push, announce_completion,
 * announce_arrival and demand_service (fabric/link.*), fire (fabric/peer.cpp), and
 * CompletionQueue::poll, arm, add and visit_ready (queues/completion_queue.*).
 * Requester::send_quickly (queues/quick_post.cpp) reads `listening` in place of `hot`. Terms::set
 * clears that before the heavy fence too, so here the two are one flag.
 */

#define MESSAGES 2
#define REQUESTER 0
#define PUBLISHED 0
#define CELLS 1
#include "store_buffers.pml"

bool is_chore[MESSAGES]; /* A one-sided request: it makes no completion, and cannot wait. */
byte consumed;
bool hot, ready, armed, channel_doorbell;
bool held; /* The CQ holds a completion. */
bool program_asleep;

inline set_hot(value) { hot = value }

inline fire() {
  if
  :: atomic { armed -> armed = false } channel_doorbell = true
  :: else
  fi
}

/* One step, since what it does between its loads of the ring is behind the group lock. */
inline progress() {
  atomic {
    do
    :: consumed < memory[PUBLISHED] ->
      if
      :: !is_chore[consumed] -> fire(); held = true
      :: else
      fi;
      consumed++
    :: else -> break
    od;
    skip
  }
}

#include "service.pml"

inline demand_service() {
  ready = true;
  give_service(called)
}

active proctype requester() {
  byte slot;
  for (slot : 0 .. MESSAGES - 1) {
    if
    :: is_chore[slot] = true
    :: true
    fi;
    store(REQUESTER, PUBLISHED, slot + 1);
    if
    :: hot
    :: else ->
      full_fence(REQUESTER); /* Each way starts with a read-modify-write of `ready`. */
      if
      :: demand_service() /* Also for a send that is not sure to land. */
      :: !is_chore[slot] -> ready = true; fire() /* announce_completion */
      :: !is_chore[slot] -> ready = true; /* announce_arrival */
        if
        :: armed -> demand_service()
        :: else
        fi
      fi
    fi
  }
}

inline visit_ready() {
  if
  :: ready -> ready = false; progress()
  :: else
  fi
}

inline poll() {
  lock();
  visit_ready();
  if
  :: hot -> progress()
  :: !hot && !armed -> warm()
  :: !hot
  fi;
  held = false;
  unlock()
}

inline arm() {
  lock();
  cool_if_hot();
  visit_ready();
  armed = true;
  visit_ready();
  unlock()
}

active proctype program() {
  do
  :: poll()
  :: arm();
    poll();
    program_asleep = true;
end:
    atomic { channel_doorbell -> channel_doorbell = false; program_asleep = false }
  :: break
  od
}

/* Once nothing more happens, what is left is a send that the program's next poll will find. */
active proctype verdict() {
  timeout;
  assert(!program_asleep || (consumed == MESSAGES && !held));
  assert(consumed == MESSAGES || ready);
  do
  :: consumed < MESSAGES -> assert(!is_chore[consumed]); consumed++
  :: else -> break
  od
}
