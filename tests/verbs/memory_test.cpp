#include <set>
#include <thread>
#include <vector>

#include <verbena/verbs/buffer_pool.hpp>
#include <verbena/verbs/device_memory.hpp>
#include <verbena/verbs/pool_leases.hpp>

#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

class Memory : public DeviceTest {};
VERBENA_ON_DEVICE(Memory);

TEST_P(Memory, ABufferIsAValueInitializedLocalRange) {
  struct Tagged {
    int tag = 7;
  };
  static_assert(std::ranges::contiguous_range<Buffer<float>>);
  const auto floats = pd.allocate<float>(1000);
  EXPECT_EQ(floats.size_bytes(), 4000U);
  EXPECT_THAT(floats, Each(0.0F));
  EXPECT_EQ(floats.raw().address % 4096, 0U);
  EXPECT_EQ(floats.rights(), Remote::none);
  EXPECT_EQ(floats.native()->length, 4000U);
  EXPECT_THAT([&] { return floats.remote(); }, ThrowsError("no remote rights", "Remote::read"));
  EXPECT_THAT([&] { return floats[1000]; }, ThrowsError(Errc::out_of_range));
  EXPECT_EQ(pd.allocate<Tagged>(3)[2].tag, 7);
}

TEST_P(Memory, AnEmptyRegionWorksAsAMessageOfNoBytes) {
  const auto [a, b] = loopback(pd);
  auto nothing = pd.allocate<int>(0, Remote::all);
  std::vector<int> empty;
  auto none = pd.register_memory(empty);
  b.receive(none);
  EXPECT_EQ(a.run(RcRequest<>().send(nothing)), Status::success);
  EXPECT_EQ(b.next().bytes(), 0U);
  EXPECT_EQ(a.run(RcRequest<>().read(none, nothing.remote())), Status::success);
}

TEST_P(Memory, AnImpossibleSizeIsRefused) {
  EXPECT_THAT([&] { pd.allocate<double>(SIZE_MAX / 4); }, ThrowsError("not enough memory"));
  EXPECT_THAT([&] { pd.allocate(std::size_t{1} << 60); }, ThrowsError("not enough memory"));
}

TEST_P(Memory, ReadOnlyMemoryRegistersAsConstAndCanBeSent) {
  static constexpr std::array<int, 3> constants = {4, 5, 6};
  const auto [a, b] = loopback(pd);
  const auto region = pd.register_memory(constants, Remote::read);
  auto inbox = pd.allocate<int>(6);
  b.receive(inbox);
  EXPECT_EQ(a.run(RcRequest<>().send(region)), Status::success);
  EXPECT_EQ(a.run(RcRequest<>().read(inbox.slice(3), region.remote())), Status::success);
  EXPECT_TRUE(b.next().ok());
  EXPECT_THAT(inbox, ElementsAre(4, 5, 6, 4, 5, 6));

  EXPECT_THAT([&] { pd.register_memory(constants, Remote::write); }, ThrowsError("const memory"));
  const std::span lie(const_cast<int*>(constants.data()), constants.size());
  EXPECT_THAT([&] { pd.register_memory(lie); }, ThrowsError("not writable"));
}

TEST_P(Memory, SlicesOutliveAMoveOfTheirRegion) {
  const auto [a, b] = loopback(pd);
  auto first = pd.allocate<int>(2, Remote::write);
  first[0] = 8;
  const Slice<int> slice = first.slice(0, 1);
  const auto second = std::exchange(first, {});
  EXPECT_TRUE(first.empty());
  EXPECT_EQ(a.run(RcRequest<>().write(slice, second.remote()[1])), Status::success);
  EXPECT_EQ(second[1], 8);
}

void expect_revocation(const ProtectionDomain& pd, Region<int> table) {
  const Slice<int> old_slice = table.all();
  ChildProcess peer([span = table.remote()](SideChannel& parent) {
    const auto pd = open(device_name()).allocate_pd();
    const auto end = connect_across(parent, pd);
    auto values = pd.allocate<int>(4);
    count_from(values, 1);
    EXPECT_EQ(end.run(RcRequest<>().write(values, span)), Status::success);
    parent.meet();
    parent.meet();
    count_from(values, 100);
    EXPECT_EQ(end.run(RcRequest<>().write(values, span)), Status::remote_access);
  });
  const auto end = connect_across(peer, pd);
  peer.meet();
  table.revoke();
  peer.meet();
  peer.join();
  EXPECT_EQ(table.rights(), Remote::none);
  EXPECT_THAT(table, ElementsAre(1, 2, 3, 4));

  const auto [a, b] = loopback(pd);
  b.receive(old_slice.slice(2));
  EXPECT_EQ(a.run(RcRequest<>().send(old_slice.slice(0, 2))), Status::success);
  EXPECT_TRUE(b.next().ok());
  EXPECT_THAT(table, ElementsAre(1, 2, 1, 2));
}

TEST_P(Memory, RevokeEndsRemoteAccessAndKeepsContentsAndSlices) {
  std::vector<int> storage(4);
  expect_revocation(pd, pd.allocate<int>(4, Remote::write));
  expect_revocation(pd, pd.register_memory(storage, Remote::write));
}

TEST_P(Memory, AskingForRelaxedOrderingRegistersOnAnyDevice) {
  const auto [a, b] = loopback(pd);
  auto memory = pd.allocate<int>(2, {.remote = Remote::write, .relaxed_ordering = true});
  memory[0] = 5;
  EXPECT_EQ(a.run(RcRequest<>().write(memory.slice(0, 1), memory.remote()[1])), Status::success);
  EXPECT_EQ(memory[1], 5);
}

TEST_P(Memory, AForkedChildThatDestroysInheritedHandlesLeavesTheParentsAlone) {
  auto ends = loopback(pd);
  auto memory = pd.allocate<int>(2, Remote::write);
  ChildProcess([&](SideChannel&) {
    ends = {};
    memory = {};
    pd = {};
    context = {};
  }).join();
  memory[0] = 5;
  EXPECT_EQ(ends.first.run(RcRequest<>().write(memory.slice(0, 1), memory.remote()[1])),
            Status::success);
  EXPECT_EQ(memory[1], 5);
}

TEST_P(Memory, DeviceMemoryIsReachedByCopiesAndByRequests) {
  VERBENA_NEEDS(device_memory);
  const auto [a, b] = loopback(pd);
  const DeviceMemory memory = context.allocate_device_memory(30);
  ASSERT_EQ(memory.size_bytes(), 32U);
  std::array<std::uint64_t, 4> words = {1, 2, 3, 4};
  memory.copy_in(8, std::as_bytes(std::span(words).first(2)));
  auto region = pd.register_memory(memory, {.remote = Remote::all});
  const auto span = region.remote().as<std::uint64_t>();
  EXPECT_EQ(span.address(), 0U);

  auto host = pd.allocate<std::uint64_t>(4);
  EXPECT_EQ(a.run(RcRequest<>().read(host, span)), Status::success);
  EXPECT_THAT(host, ElementsAre(0, 1, 2, 0));
  EXPECT_EQ(a.run(RcRequest<>().fetch_add(host, span[2], 40)), Status::success);
  // Inlining would make the CPU read address 16.
  b.receive(region.slice(24, 8));
  EXPECT_EQ(a.run(RcRequest<>()
                      .send(region.slice(16, 8))
                      .flags(SendFlags::inline_data | SendFlags::signaled)),
            Status::success);
  EXPECT_TRUE(b.next().ok());

  region.revoke();
  EXPECT_EQ(a.run(RcRequest<>().write(host, span)), Status::remote_access);
  memory.copy_out(0, std::as_writable_bytes(std::span(words)));
  EXPECT_THAT(words, ElementsAre(0, 1, 42, 42));
}

TEST_P(Memory, DeviceMemoryRefusesBadSizes) {
  VERBENA_NEEDS(device_memory);
  const DeviceMemory memory = context.allocate_device_memory(8);
  Bytes bytes(8);
  EXPECT_THAT([&] { memory.copy_in(4, bytes); }, ThrowsError(Errc::out_of_range));
  EXPECT_THAT([&] { memory.copy_out(0, std::span(bytes).first(3)); },
              ThrowsError("multiples of 4"));
  EXPECT_THAT([&] { context.allocate_device_memory(SIZE_MAX); }, ThrowsError(device_name()));
}

class Pool : public DeviceTest {};
VERBENA_ON_DEVICE(Pool);

TEST_P(Pool, BuffersAreDisjointAlignedAndShareFewRegistrations) {
  const BufferPool pool(pd);
  std::vector<PooledBuffer<std::uint16_t>> buffers;
  std::set<std::uint32_t> keys;
  for (std::uint16_t size = 0; size < 500; ++size) {
    auto& buffer = buffers.emplace_back(pool.allocate<std::uint16_t>(size));
    std::ranges::fill(buffer, size);
    keys.insert(buffer.raw().sge().lkey);
    EXPECT_EQ(buffer.raw().address % BufferPool::alignment, 0U);
  }
  for (const auto& buffer : buffers) EXPECT_THAT(buffer, Each(buffer.size()));
  EXPECT_LE(keys.size(), 2U);
}

TEST_P(Pool, ItReusesMemoryAndRefusesWhatIsNotSmall) {
  const BufferPool pool(pd, 4096);
  for (int i = 0; i < 1000; ++i) pool.allocate(1000);
  EXPECT_EQ(pool.registered_bytes(), 4096U);
  EXPECT_EQ(pool.allocate(BufferPool::max_buffer_bytes).size(), BufferPool::max_buffer_bytes);
  EXPECT_THAT([&] { pool.allocate(BufferPool::max_buffer_bytes + 1); },
              ThrowsError(Errc::message_too_large, "1048576"));
  EXPECT_THAT([&] { pool.allocate<double>(SIZE_MAX / 8 + 2); },
              ThrowsError(Errc::message_too_large));
}

TEST_P(Pool, BuffersOutliveThePoolAndCarryMessages) {
  const auto [a, b] = loopback(pd);
  auto from = BufferPool(pd).allocate<int>(3);
  auto into = BufferPool(pd).allocate<int>(3);
  count_from(from, 1);
  b.receive(into);
  EXPECT_EQ(a.run(RcRequest<>().send(from)), Status::success);
  EXPECT_TRUE(b.next().ok());
  EXPECT_THAT(into, ElementsAre(1, 2, 3));
}

TEST_P(Pool, ALeasedBufferIsNotReusedUntilItsLastRequestHasCompleted) {
  const BufferPool pool(pd);
  PoolLeases leases;
  const std::byte* address = nullptr;
  {
    const auto buffer = pool.allocate(100);
    address = buffer.data();
    leases.hold(buffer.raw(), UINT64_MAX);
    leases.hold(buffer.raw(), 0);  // The count has wrapped.
  }
  EXPECT_NE(pool.allocate(100).data(), address);
  leases.release_before(0);
  EXPECT_NE(pool.allocate(100).data(), address);
  leases.release_before(1);
  EXPECT_TRUE(leases.empty());
  EXPECT_EQ(pool.allocate(100).data(), address);
}

TEST_P(Pool, BuffersThatCrossThreadsAreReusedInBothDirections) {
  const BufferPool pool(pd, 4096);
  for (int i = 0; i < 50; ++i) {
    auto buffer = pool.allocate(1000);
    std::jthread([&] { buffer = pool.allocate(1000); }).join();
  }
  EXPECT_EQ(pool.registered_bytes(), 4096U);
}

TEST_P(Pool, ItEndsWithItsLastBufferWhileAnotherThreadClosesIt) {
  const long users = pd.state().use_count();
  for (int round = 0; round < 30; ++round) {
    BufferPool pool(pd);
    std::vector<PooledBuffer<std::byte>> buffers(2000);
    for (auto& buffer : buffers) buffer = pool.allocate(8);
    std::atomic<bool> started = false;
    const std::jthread closer([&] {
      started = true;
      const BufferPool last = std::move(pool);
    });
    while (!started) std::this_thread::yield();
    buffers.clear();
  }
  EXPECT_EQ(pd.state().use_count(), users);
}

TEST_P(Pool, ThreadsNeverHoldTheSameBuffer) {
  const BufferPool pool(pd);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int self = 0; self < 4; ++self) {
    threads.emplace_back([&pool, self] {
      for (int i = 0; i < 3000; ++i) {
        auto buffer = pool.allocate<int>(1);
        buffer[0] = self;
        if (i % 100 == 0) std::this_thread::yield();
        ASSERT_EQ(buffer[0], self);
      }
    });
  }
}

}  // namespace
}  // namespace verbena::test
