#include <algorithm>
#include <new>

#include <verbena/verbs/masked_atomic.hpp>

#include "abi/wide_atomic.hpp"
#include "verbs/state.hpp"

namespace verbena {

std::uint64_t detail::blocking_compare_swap(const RcQueuePair& qp, Slice<std::uint64_t> scratch,
                                            RemoteSpan<std::uint64_t> target,
                                            std::uint64_t expected, std::uint64_t desired,
                                            Deadline deadline) {
  constexpr const char* operation = "masked atomic";
  constexpr std::uint64_t id = 0x6d61'736b'6564'0001;
  constexpr std::chrono::seconds flush_time{10};
  if (!qp.pd().owns(scratch.raw())) throw_foreign_region(operation, scratch.raw());
  if (!scratch.raw().region->cpu_readable) {
    fail(Errc::invalid_argument, operation, "the CPU cannot read the scratch word");
  }
  RcRequest<>().compare_swap(scratch, target, expected, desired).id(id).post_on(qp).check();

  Completion done;
  const bool late = qp.send_cq().wait({&done, 1}, deadline).empty();
  if (!late && done.id() == id) {
    if (!done.ok()) throw qp.error(done, {.operation = operation});
    // Contention could otherwise keep the loop going past the deadline.
    if (scratch[0] == expected || !deadline.expired()) return scratch[0];
    fail(Errc::timeout, operation, "the deadline passed before it could change the word");
  }

  // Flushes the request, so that the scratch word is quiet when the caller has it back.
  check(qp.set_error().value(), operation, qp.context());
  const Deadline flushed = flush_time;
  while (!qp.send_cq().wait({&done, 1}, flushed).empty() && done.id() != id) {
  }
  if (late) {
    fail(Errc::timeout, operation, "the deadline passed, and the outcome is unknown",
         "The queue pair is now in the error state.");
  }
  fail(Errc::invalid_argument, operation, "another request completed on its completion queue",
       "The queue pair is now in the error state. Beside other requests, use the form of "
       "masked_atomic that takes a function.");
}

WideAtomicRequest::WideAtomicRequest(const RcQueuePair& qp) : qp_(&qp) {
  qp.context().require(Feature::wide_atomics);
  wr_.opcode = IBV_WR_DRIVER1;
  wr_.send_flags = IBV_SEND_SIGNALED;
  wr_.wr.atomic.compare_add = reinterpret_cast<std::uint64_t>(operands_.data());
}

WideAtomicRequest& WideAtomicRequest::set(MutableSlices old, RemoteBytes target, Words value,
                                          Words mask, Words compare, Words compare_mask) {
  using enum abi::WideAtomic::Kind;
  static_assert(sizeof operands_ == sizeof(abi::WideAtomic));
  auto& operands =
      *new (operands_.data()) abi::WideAtomic{.kind = compare.empty() ? fetch_add : compare_swap};
  std::ranges::copy(value, operands.value.begin());
  std::ranges::copy(mask, operands.mask.begin());
  std::ranges::copy(compare, operands.compare.begin());
  std::ranges::copy(compare_mask, operands.compare_mask.begin());
  set_memory(old);
  wr_.wr.atomic.remote_addr = target.address();
  wr_.wr.atomic.rkey = target.rkey();
  return *this;
}

}  // namespace verbena
