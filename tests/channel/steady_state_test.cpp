// A program of its own, since it replaces operator new.

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <new>

#include <verbena/channel/poller.hpp>

#include "channel/fixture.hpp"

namespace {

thread_local std::size_t allocations = 0;

/// While it says "block", the kernel turns this thread's system calls into SIGSYS.
volatile char dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
volatile std::sig_atomic_t first_system_call = -1;

/// Notes the call, and steps back so that it is made after all.
void on_system_call(int, siginfo_t* info, [[maybe_unused]] void* context) {
  dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
  first_system_call = info->si_syscall;
#ifdef __x86_64__
  static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP] -= 2;
#endif
}

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace verbena::test {
namespace {

class SteadyState : public ChannelPairTest {
 protected:
  void SetUp() override {
    if (!on_shm0()) GTEST_SKIP() << "other devices' drivers may make system calls";
    reconnect({.probe = Probe::never});
  }

  /// Every operation in every style, many times round both queues.
  void work() {
    const RemoteSpan<std::uint64_t> theirs = table.remote();
    for (const std::size_t count : {1U, 512U}) {
      const auto mine = words.slice(0, count);
      Scope receiver(far);
      near.scope([&](Scope& scope) {
        for (int i = 0; i < 1000; ++i) {
          receiver.receive(table);
          scope.send(mine);
          receiver.next_received();
          scope.write(mine, theirs);
          scope.read(mine, theirs);
          scope.fetch_add(theirs, 1);
        }
      });
      for (int i = 0; i < 300; ++i) {
        auto arrival = far.post_receive(table);
        auto sent = near.post_send({mine.slice(1), mine.slice(0, 1)});
        arrival.wait();
        sent.wait();
        near.write(mine, theirs);
        near.read(mine, theirs);
        near.compare_swap(theirs, 0, 1);
        near.batch([&](ChannelBatch& batch) { batch.write(mine, theirs); });
      }
    }
  }

  Buffer<std::uint64_t> words = pd.allocate<std::uint64_t>(512);
  Buffer<std::uint64_t> table = far_pd.allocate<std::uint64_t>(512, Remote::all);
};
VERBENA_ON_DEVICE(SteadyState);

TEST_P(SteadyState, OperationsAllocateNothing) {
  const Poller poller(pd);
  for (const PollerRef& shared : {PollerRef(), PollerRef(poller)}) {
    std::tie(near, far) = channel_pair(pd, far_pd, {.poller = shared});
    ASSERT_GT(allocations, 0U);
    work();
    const std::size_t before = allocations;
    work();
    EXPECT_EQ(allocations, before);
  }
}

TEST_P(SteadyState, OperationsMakeNoSystemCall) {
#ifndef __x86_64__
  GTEST_SKIP() << "it can restart an intercepted system call only on x86-64";
#endif
  struct sigaction action{};
  action.sa_sigaction = on_system_call;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGSYS, &action, nullptr);
  if (::prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &dispatch) != 0) {
    GTEST_SKIP() << "this kernel cannot intercept a thread's system calls";
  }
  const auto first_call_of = [](const auto& action) {
    first_system_call = -1;
    dispatch = SYSCALL_DISPATCH_FILTER_BLOCK;
    action();
    dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
    return int{first_system_call};
  };
  EXPECT_NE(first_call_of(::getppid), -1);
  // When this thread is preempted, the device's own takes over, and taking the queues back may cost
  // a call. A call that operations themselves make would show in every round.
  int call = 0;
  for (int round = 0; round < 100 && call != -1; ++round) call = first_call_of([this] { work(); });
  EXPECT_EQ(call, -1);
  ::prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, nullptr);
}

}  // namespace
}  // namespace verbena::test
