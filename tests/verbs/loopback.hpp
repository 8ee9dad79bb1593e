#pragma once

#include <gmock/gmock.h>

#include <array>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <utility>

#include <verbena/verbs/async_event.hpp>
#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/request.hpp>

#include "support/child_process.hpp"
#include "support/device.hpp"
#include "support/errors.hpp"

namespace verbena::test {

using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;

/// A queue pair, and the completion queue of both its directions.
template <QpType Type = QpType::rc>
struct End {
  CompletionQueue cq;
  QueuePair<Type> qp;

  void post(auto&& request) const { request.post_on(qp).check(); }
  void receive(MutableSlices into, std::uint64_t id = 0) const {
    post(ReceiveRequest<4>().receive(into).id(id));
  }
  Completion next() const { return cq.wait_one(patience); }
  /// Posts a signaled request and waits for it.
  Status run(auto&& request) const {
    post(request);
    return next().status();
  }
  /// Gives what is under way a moment to arrive.
  bool stays_quiet() const {
    std::array<Completion, 1> found;
    return cq.wait(found, 20ms).empty();
  }
};

/// Two queue pairs of one process, connected to each other.
template <QpType Type = QpType::rc>
std::pair<End<Type>, End<Type>> loopback(const ProtectionDomain& first_pd,
                                         const ProtectionDomain& second_pd,
                                         const QueuePairOptions& first_options = {},
                                         const QueuePairOptions& second_options = {},
                                         const CompletionQueueOptions& cq_options = {}) {
  CompletionQueue first_cq = first_pd.context().create_cq(512, cq_options);
  CompletionQueue second_cq = second_pd.context().create_cq(512, cq_options);
  auto first = first_pd.create_qp<Type>(first_cq, first_options);
  auto second = second_pd.create_qp<Type>(second_cq, second_options);
  const Endpoint first_endpoint = first.endpoint();
  End<Type> first_end{std::move(first_cq), std::move(first).handshake(second.endpoint())};
  return {std::move(first_end),
          End<Type>{std::move(second_cq), std::move(second).handshake(first_endpoint)}};
}

template <QpType Type = QpType::rc>
auto loopback(const ProtectionDomain& pd, const QueuePairOptions& options = {}) {
  return loopback<Type>(pd, pd, options, options);
}

/// This process's end of a connection to the one across `side`, which calls this too.
template <QpType Type = QpType::rc>
End<Type> connect_across(SideChannel& side, const ProtectionDomain& pd,
                         const QueuePairOptions& options = {}) {
  CompletionQueue cq = pd.context().create_cq(512);
  auto prepared = pd.create_qp<Type>(cq, options);
  const Endpoint remote = side.exchange(prepared.endpoint());
  End<Type> end{std::move(cq), std::move(prepared).handshake(remote)};
  side.meet();
  return end;
}

inline AsyncEvent next_event(const AsyncEvents& events) {
  if (const auto event = events.wait(patience)) return *event;
  throw std::runtime_error("no asynchronous event came");
}

/// Fills `memory` with `first`, `first + 1` and so on.
template <class Memory>
void count_from(Memory&& memory, std::ranges::range_value_t<Memory> first) {
  std::ranges::iota(memory, first);
}

template <class Memory>
bool counts_from(const Memory& memory, std::ranges::range_value_t<Memory> first) {
  return std::ranges::all_of(memory, [&](auto value) { return value == first++; });
}

}  // namespace verbena::test
