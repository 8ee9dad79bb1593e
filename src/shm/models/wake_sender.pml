/* A request that waits for the responder, to consume a slot or to post a receive, is settled once
 * the responder has done so, even if the program that posted it never calls the device again.
 * Messages that lack only receives are left to the next poll or timer while the send CQ is not armed,
 * and are outside this model.
 *
 * Mirrors QueuePair::progress_sends, progress_when_polled and set_hot
 * (queues/queue_pair_progress.cpp), Requester::follow_post (queues/requester_post.cpp), and
 * Responder::tell_requester and call_requester (queues/responder*).
 * Responder::post_quickly (queues/quick_post.cpp) makes the same test of the mood.
 */

#define REQUESTS 2
#define RESPONDER 0
#define CONSUMED 0
#define CELLS 1
#include "store_buffers.pml"

mtype = { idle, polling, waiting };
mtype mood = idle;
byte posted, settled;
bool hot;

inline set_hot(value) {
  hot = value;
  mood = (value -> polling : idle)
}

inline advance() { settled = memory[CONSUMED] }

inline progress() {
  advance();
  if
  :: settled < posted && !hot ->
    mood = waiting;
#ifndef NO_RECHECK_AFTER_MOOD
    advance();
#endif
    if
    :: settled == posted -> mood = idle
    :: else
    fi
  :: else
  fi
}

#include "service.pml"

inline call_requester() {
#ifndef NO_FENCE_BEFORE_CALL
  full_fence(RESPONDER);
#endif
  if
  :: mood == waiting ->
    full_fence(RESPONDER); /* The compare-and-swap. */
    if
    :: atomic { mood == waiting -> mood = idle } give_service(called)
    :: else
    fi
  :: else
  fi
}

active proctype responder() {
  byte slot;
  for (slot : 0 .. REQUESTS - 1) {
    slot < posted;
    store(RESPONDER, CONSUMED, slot + 1);
    if
    :: mood != polling -> call_requester()
    :: else
    fi
  }
}

active proctype program() {
  do
  :: posted < REQUESTS -> /* A post. */
    lock();
    posted++;
    if
    :: !hot -> progress()
    :: else
    fi;
    unlock()
  :: lock(); /* A poll. */
    progress();
    if
    :: !hot -> warm()
    :: true
    fi;
    unlock()
  :: posted == REQUESTS -> break
  od
}

active proctype verdict() {
  timeout;
  assert(settled == REQUESTS)
}
