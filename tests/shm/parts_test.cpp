#include <gmock/gmock.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <random>
#include <system_error>
#include <thread>
#include <vector>

#include "shm/fabric/heap.hpp"
#include "shm/system/copy.hpp"
#include "shm/system/group_lock.hpp"
#include "shm/system/prefetch.hpp"
#include "shm/system/sockets.hpp"

namespace verbena::shm {
namespace {

TEST(Copier, CopiesExactlyTheRangeAtAnySizeAndAlignment) {
  std::mt19937 random(1);
  std::vector<std::byte> source(300'000);
  std::ranges::generate(source, [&] { return static_cast<std::byte>(random() | 1); });
  std::array<Copier, 2> copiers;
  copiers[1].always_stream();
  for (std::size_t round = 0; round < 300; ++round) {
    const std::size_t bytes = round < 70 ? round : random() % (round % 2 == 0 ? 9'000 : 200'000);
    const std::size_t from = random() % 64;
    const std::size_t to = random() % 64;
    std::vector<std::byte> actual(bytes + 128);
    auto expected = actual;
    std::copy_n(&source[from], bytes, &expected[to]);
    copy_last_byte_last(&actual[to], &source[from], bytes, copiers[round / 2 % 2]);
    ASSERT_EQ(std::memcmp(actual.data(), expected.data(), actual.size()), 0) << bytes << " bytes";
  }
}

TEST(Copier, MovesRangesThatOverlap) {
  for (const std::size_t from : {0U, 1U, 1000U, 1999U, 2000U, 2001U, 3999U, 4000U}) {
    std::vector<std::byte> memory(6000);
    std::ranges::generate(memory, [n = 0]() mutable { return static_cast<std::byte>(++n % 251); });
    auto expected = memory;
    std::copy_n(&memory[from], 2000, &expected[2000]);
    shm::copy(&memory[2000], &memory[from], 2000);
    EXPECT_EQ(std::memcmp(memory.data(), expected.data(), memory.size()), 0) << "from " << from;
  }
}

TEST(Succession, ForeseesOnlyShortPayloadsThatFollowOneAnother) {
  Succession payloads;
  const auto after = [&](Range payload) {
    payloads.note(payload, 256);
    return std::pair(payloads.next().address, payloads.next().bytes);
  };
  EXPECT_EQ(after({4096, 17}).second, 0);
  EXPECT_THAT(after({4160, 65}), testing::Pair(4288, 65));
  EXPECT_EQ(after({4288, 257}).second, 0);
  EXPECT_THAT(after({4608, 256}), testing::Pair(4864, 256));
  EXPECT_EQ(after({4608, 256}).second, 0);
}

TEST(GroupLock, ExcludesAcrossJoinsAndChangesOfBias) {
  std::array<GroupLock, 3> locks;
  locks[0].join(locks[1]);
  locks[2].join(locks[0]);
  constexpr int turns = 50'000;
  volatile int count = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(locks.size());
    for (GroupLock& lock : locks) {
      threads.emplace_back([&] {
        for (int turn = 0; turn < turns; ++turn) {
          if (turn % 1000 == 0) std::this_thread::yield();
          const GroupLock::Guard guard(lock);
          count = count + 1;
        }
      });
    }
  }
  EXPECT_EQ(count, 3 * turns);
}

TEST(Doorbell, ReachesASleeperHoweverManyOthersLeaveTheirRingsUnread) {
  const Doorbell ringer;
  const std::deque<Doorbell> deaf(100);
  for (const Doorbell& each : deaf) {
    for (int ring = 0; ring < 10; ++ring) ringer.ring(each.number());
  }
  const Doorbell sleeper;
  pollfd readable{.fd = sleeper.fd(), .events = POLLIN};
  EXPECT_EQ(::poll(&readable, 1, 0), 0);
  ringer.ring(sleeper.number());
  EXPECT_EQ(::poll(&readable, 1, 0), 1);
}

TEST(Heap, ReusesFreedRangesWithoutOverlapAndZeroed) {
  Heap heap;
  std::mt19937 random(2);
  std::vector<Extent> held;
  for (int round = 0; round < 2000; ++round) {
    if (held.size() == 20) {
      std::swap(held[random() % held.size()], held.back());
      heap.release(held.back());
      held.pop_back();
    }
    const Extent extent = heap.reserve(1 + random() % (16U << 20));
    ASSERT_TRUE(std::ranges::none_of(held, [&](Extent other) { return other.overlaps(extent); }));
    ASSERT_EQ(std::bit_width(extent.offset), std::bit_width(extent.offset + extent.bytes - 1));
    ASSERT_LT(extent.offset, 1ULL << 30) << "the heap grows although little is held";
    std::byte* memory = heap.view()->at(extent.offset);
    ASSERT_EQ(std::exchange(memory[0], std::byte{1}), std::byte{0});
    held.push_back(extent);
  }
}

TEST(Heap, RefusesMoreThanTheHostHas) {
  Heap heap;
  EXPECT_THROW(heap.allocate(1ULL << 50), std::system_error);
  EXPECT_TRUE(heap.deallocate(heap.allocate(1)));
}

TEST(Heap, LeavingPagesKeepsTheirContentsAndShutsPeersOut) {
  Heap heap;
  constexpr std::size_t bytes = 1U << 18;
  std::byte* mine = heap.allocate(bytes);
  const std::uint64_t offset = heap.offset_of(mine, bytes);
  std::byte* theirs = heap.view()->at(offset);
  theirs[bytes / 2] = std::byte{1};

  heap.make_private(offset);
  heap.leave_pages({offset + bytes / 2, 1});
  theirs[bytes / 2] = std::byte{2};
  mine[bytes / 2 + 1] = std::byte{3};
  heap.leave_pages({offset + bytes / 2, 2});

  EXPECT_EQ(mine[bytes / 2], std::byte{1});
  EXPECT_EQ(mine[bytes / 2 + 1], std::byte{3});
  EXPECT_EQ(heap.offset_of(mine, bytes), 0U);
  heap.deallocate(mine);
  EXPECT_FALSE(heap.reserve(bytes).overlaps({offset, bytes}));
}

}  // namespace
}  // namespace verbena::shm
