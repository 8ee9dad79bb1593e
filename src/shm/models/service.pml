/* The service thread with one queue pair, and that queue pair's group lock.
 *
 * Mirrors Service::run, answer_calls, tend_watched, sleep_until and watch (fabric/service.cpp),
 * call_service (fabric/peer.cpp), and QueuePair::serve, tend, warm and cool
 * (queues/queue_pair_progress.cpp). The includer defines `hot`, `set_hot` and `progress`.
 *
 * Only a hot queue pair has a timer here. The timer of a stalled send would hide a lost call.
 * So would Requester::prod_peer, which like the timer's period only changes how long things take.
 */

bool locked;
bool called, newly_watched, service_asleep, service_doorbell;

#define lock() atomic { !locked -> locked = true }
#define unlock() locked = false

inline give_service(work) {
  work = true;
  if
  :: service_asleep -> service_doorbell = true
  :: else
  fi
}

inline warm() {
  set_hot(true);
  give_service(newly_watched)
}

inline cool_if_hot() {
  if
  :: hot ->
    set_hot(false);
#ifndef NO_FENCE_IN_COOL
    heavy_fence();
#endif
    progress()
  :: else
  fi
}

active proctype service() {
  bool watched;
  do
  :: if
    :: called -> called = false; lock(); progress(); unlock()
    :: else
    fi;
    d_step { watched = watched || newly_watched; newly_watched = false }
    if
    :: watched -> watched = false; lock(); cool_if_hot(); unlock()
    :: true /* Nothing is due, or the program is still polling. */
    fi;

    service_asleep = true;
    if
#ifndef NO_RECHECK_BEFORE_SLEEP
    :: called || newly_watched
#endif
    :: else ->
end:  service_doorbell || watched
    fi;
    service_asleep = false;
    service_doorbell = false
  od
}
