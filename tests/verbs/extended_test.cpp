#include <random>
#include <thread>

#include <verbena/verbs/device_memory.hpp>
#include <verbena/verbs/extended_poll.hpp>
#include <verbena/verbs/extended_post.hpp>
#include <verbena/verbs/masked_atomic.hpp>
#include <verbena/verbs/xrc_domain.hpp>

#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

/// Polls until `count` completions have been visited.
void visit_next(const ExtendedPoll& poller, std::size_t count, auto visit) {
  for (const Deadline deadline = patience; count > 0 && !deadline.expired();) {
    const auto result = poller.poll(count, visit);
    ASSERT_EQ(result.error, 0);
    count -= result.visited;
  }
  EXPECT_EQ(count, 0U);
}

class Extended : public DeviceTest {};
VERBENA_ON_DEVICE(Extended);

TEST_P(Extended, OneCommitPostsEveryOperation) {
  VERBENA_NEEDS(extended_post);
  const auto [a, b] = loopback(pd, {.send_sges = 2, .extended = true});
  auto ours = pd.allocate<std::uint64_t>(5);
  auto theirs = pd.allocate<std::uint64_t>(8, Remote::all);
  const auto span = theirs.remote();
  count_from(ours, 1);
  b.receive({});
  b.receive(theirs.slice(4, 2));
  b.receive(theirs.slice(6, 1));
  b.receive(theirs.slice(7, 1));

  ExtendedPost post(a.qp);
  post.flags(SendFlags::none).write({ours.slice(1, 1), ours.slice(0, 1)}, span);
  post.write(ours.slice(0, 1), span[2], 0xaabbccdd);
  post.send(ours.slice(0, 2));
  post.flags(SendFlags::inline_data).send(ours.slice(1, 1), 8);
  const auto halves = ours.slice(0, 2).as<std::uint32_t>();
  post.send({halves.slice(2, 1), halves.slice(0, 1)});
  post.fetch_add(ours.slice(2), span[0], 10).compare_swap(ours.slice(3), span[1], 1, 20);
  post.flags(SendFlags::signaled | SendFlags::fence).id(7).read(ours.slice(4), span[0]);
  post.commit().check();

  EXPECT_EQ(a.next().id(), 7U);
  EXPECT_EQ(b.next().immediate(), 0xaabbccddU);
  EXPECT_EQ(b.next().bytes(), 16U);
  EXPECT_EQ(b.next().immediate(), 8U);
  EXPECT_EQ(b.next().bytes(), 8U);
  EXPECT_THAT(theirs, ElementsAre(12, 20, 1, 0, 1, 2, 2, 0x1'0000'0002));
  EXPECT_THAT(ours, ElementsAre(1, 2, 2, 1, 12));
}

TEST_P(Extended, WithoutACommitNothingIsPosted) {
  VERBENA_NEEDS(extended_post);
  const auto [a, b] = loopback(pd, {.extended = true});
  auto memory = pd.allocate<int>(3, Remote::write);
  memory[0] = 1;
  EXPECT_THAT(
      [&] { ExtendedPost(a.qp).write(memory.slice(0, 1), memory.remote()[1]).write(memory, {}); },
      ThrowsError(Errc::out_of_range));
  ExtendedPost(a.qp).id(2).write(memory.slice(0, 1), memory.remote()[2]).commit().check();
  EXPECT_EQ(a.next().id(), 2U);
  EXPECT_THAT(memory, ElementsAre(1, 0, 1));
}

TEST_P(Extended, ASendInvalidatesAWindow) {
  VERBENA_NEEDS(extended_post);
  const auto [a, b] = loopback(pd, pd, {.extended = true}, {}, {.extended = true});
  auto memory = pd.allocate<int>(1, {.windows = true});
  const MemoryWindow window = pd.allocate_window(WindowType::type2);
  const auto span = window.bind(b.qp, memory.all(), Remote::read);
  const ExtendedPoll poller(b.cq);
  visit_next(poller, 1, [](const ExtendedCompletion& done) { EXPECT_TRUE(done.ok()); });
  b.receive({});
  ExtendedPost(a.qp).send_and_invalidate({}, span.rkey()).commit().check();
  visit_next(poller, 1, [&](const ExtendedCompletion& done) {
    EXPECT_EQ(done.invalidated_key(), on_soft_roce() ? std::nullopt : std::optional(span.rkey()));
  });
  EXPECT_EQ(a.next().status(), Status::success);
  EXPECT_EQ(a.run(RcRequest<>().read(memory, span)), Status::remote_access);
}

TEST_P(Extended, PollVisitsCompletionsInPlaceUpToItsLimit) {
  VERBENA_NEEDS(extended_poll);
  const auto [a, b] = loopback(pd, pd, {}, {}, {.extended = true});
  auto memory = pd.allocate<int>(8);
  const ExtendedPoll poller(b.cq);
  std::uint32_t next = 0;
  const auto check = [&, &b = b](const ExtendedCompletion& done) {
    EXPECT_EQ(done.status(), Status::success);
    EXPECT_EQ(done.id(), next);
    EXPECT_EQ(done.immediate(), next + 100);
    EXPECT_EQ(done.bytes(), next * sizeof(int));
    EXPECT_EQ(done.opcode(), Opcode::receive);
    EXPECT_EQ(done.qp_number(), b.qp.number());
    EXPECT_FALSE(done.timestamp());
    ++next;
  };
  EXPECT_EQ(poller.poll(4, check).visited, 0U);
  for (std::uint32_t i = 0; i < 4; ++i) {
    b.receive(memory.slice(4), i);
    EXPECT_EQ(a.run(RcRequest<>().send(memory.slice(0, i), i + 100)), Status::success);
  }
  EXPECT_EQ(poller.poll(0, check).visited, 0U);
  visit_next(poller, 3, check);
  EXPECT_EQ(next, 3U);
  EXPECT_EQ(b.next().id(), 3U);
}

TEST_P(Extended, TimestampsTellWhenARequestCompletedAndNotWhenItWasPolled) {
  VERBENA_NEEDS(timestamps);
  const auto [a, b] = loopback(pd, pd, {}, {}, {.timestamps = true});
  const DeviceClock clock(context);
  const auto wall_start = std::chrono::steady_clock::now();
  const DeviceTime start = clock.now();
  a.post(RcRequest<>().write({}, {}));
  const DeviceTime sent = clock.now();
  std::this_thread::sleep_for(20ms);
  DeviceTime stamp{};
  visit_next(ExtendedPoll(a.cq), 1, [&](auto& done) { stamp = done.timestamp().value(); });

  const auto whole = clock.between(start, clock.now());
  EXPECT_GE(whole, 20ms);
  EXPECT_LE(whole, std::chrono::steady_clock::now() - wall_start);
  EXPECT_LE(clock.between(start, stamp), clock.between(start, sent));
}

TEST_P(Extended, AReceiveIsStampedWhenBothItAndItsMessageWereThere) {
  VERBENA_NEEDS(timestamps);
  const auto [a, b] = loopback(pd, pd, {}, {}, {.timestamps = true});
  const DeviceClock clock(context);
  for (const bool receive_first : {true, false}) {
    const auto post = [&, &a = a, &b = b](bool receive) {
      receive ? b.receive({}) : a.post(RcRequest<>());
    };
    post(receive_first);
    std::this_thread::sleep_for(5ms);
    const DeviceTime start = clock.now();
    post(!receive_first);
    ASSERT_TRUE(a.next().ok());
    const DeviceTime sent = clock.now();
    std::this_thread::sleep_for(5ms);
    DeviceTime stamp{};
    visit_next(ExtendedPoll(b.cq), 1, [&](auto& done) { stamp = done.timestamp().value(); });
    EXPECT_GE(clock.between(start, stamp), 0ns);
    EXPECT_LE(clock.between(start, stamp), clock.between(start, sent));
  }
}

TEST_P(Extended, TheCallsMustBeAskedFor) {
  const auto [a, b] = loopback(pd);
  EXPECT_THAT([&] { ExtendedPost{a.qp}; }, ThrowsError("QueuePairOptions::extended"));
  EXPECT_THAT([&] { ExtendedPoll{a.cq}; }, ThrowsError("CompletionQueueOptions::extended"));
}

class Masked : public DeviceTest {};
VERBENA_ON_DEVICE(Masked);

TEST_P(Masked, EightBytesWorkOnEveryDevice) {
  const auto [a, b] = loopback(pd);
  auto word = pd.allocate<std::uint64_t>(1, Remote::atomic);
  auto scratch = pd.allocate<std::uint64_t>(1);
  const auto run = [&, &a = a](auto op) {
    return masked_atomic(a.qp, scratch, word.remote(), op, patience);
  };
  word[0] = 0x11'22'ff'44;
  EXPECT_EQ(run(MaskedCompareSwap<>{0x45, 0xff, 0, ~0UL}), 0x11'22'ff'44U);
  EXPECT_EQ(run(MaskedCompareSwap<>{0x44, 0xff, 0xabababab, 0x00'ff'00'00}), 0x11'22'ff'44U);
  EXPECT_EQ(run(MaskedFetchAdd<>{0x01'01'01'01, 0x80'80'80'80}), 0x11'ab'ff'44U);
  EXPECT_EQ(word[0], 0x12'ac'00'45U);
}

TEST_P(Masked, ProcessesThatShareAWordKeepTheirOwnFields) {
  auto word = pd.allocate<std::uint64_t>(1, Remote::atomic);
  const auto count_in_byte = [target = word.remote()](unsigned byte) {
    return [=](SideChannel& parent) {
      const auto pd = open_device().allocate_pd();
      const auto end = connect_across(parent, pd);
      auto scratch = pd.allocate<std::uint64_t>(1);
      parent.meet();
      for (int i = 0; i < 300; ++i) {
        masked_atomic(end.qp, scratch, target, MaskedFetchAdd<>{1UL << 8 * byte, 0x8080}, patience);
      }
    };
  };
  ChildProcess low(count_in_byte(0));
  ChildProcess high(count_in_byte(1));
  const auto to_low = connect_across(low, pd);
  const auto to_high = connect_across(high, pd);
  low.meet();
  high.meet();
  low.join();
  high.join();
  EXPECT_EQ(word[0], 0x2c2cU);  // 300 in each byte, wrapped.
}

TEST_P(Masked, AFailureOrAMissedDeadlineIsAnError) {
  auto word = pd.allocate<std::uint64_t>(1, Remote::read);
  const auto add = [&](const End<>& end, Deadline deadline) {
    return [&, deadline] {
      masked_atomic(end.qp, word, word.remote(), MaskedFetchAdd<>{1}, deadline);
    };
  };
  const auto [a, b] = loopback(pd);
  EXPECT_THAT(add(a, patience), ThrowsError(Status::remote_access, "masked atomic"));

  const auto [stuck, idle] = loopback(pd);
  stuck.post(RcRequest<>().flags(SendFlags::none));  // No receive is posted for it.
  EXPECT_THAT(add(stuck, 10ms), ThrowsError(Errc::timeout, "outcome is unknown"));
  EXPECT_TRUE(stuck.stays_quiet());
}

/// Addition with carries that stop at the boundaries, one bit at a time.
template <std::size_t Bytes>
WideWord<Bytes> add_by_bits(const WideWord<Bytes>& old, const MaskedFetchAdd<WideWord<Bytes>>& op) {
  WideWord<Bytes> sum;
  std::uint64_t carry = 0;
  for (std::size_t i = 0; i < 8 * Bytes; ++i) {
    const auto bit = [&](const auto& value) { return value.words[i / 64] >> i % 64 & 1; };
    carry += bit(old) + bit(op.addend);
    sum.words[i / 64] |= (carry & 1) << i % 64;
    carry = bit(op.boundaries) != 0 ? 0 : carry >> 1;
  }
  return sum;
}

template <std::size_t Bytes>
void expect_wide_atomics(const ProtectionDomain& pd) {
  using Word = WideWord<Bytes>;
  const auto [a, b] = loopback(pd);
  auto target = pd.allocate<Word>(1, Remote::atomic);
  auto old = pd.allocate<Word>(1);
  std::mt19937_64 random(Bytes);
  const auto any = [&](int sparseness = 1) {
    Word word;
    for (auto& part : word.words) {
      part = ~0UL;
      for (int i = 0; i < sparseness; ++i) part &= random();
    }
    return word;
  };
  WideAtomicRequest request(a.qp);
  const auto run = [&, &a = a](WideAtomicRequest& ready) {
    const Word before = target[0];
    ready.post().check();
    EXPECT_EQ(a.next().status(), Status::success);
    EXPECT_EQ(old[0], before);
  };

  for (int round = 0; round < 50; ++round) {
    const Word before = target[0];
    const MaskedFetchAdd<Word> add{any(), any(5)};
    run(request.fetch_add(old, target.remote(), add));
    const Word sum = add_by_bits(before, add);
    ASSERT_EQ(target[0], sum);
    EXPECT_EQ(
        applied(MaskedFetchAdd<>{add.addend.words[0], add.boundaries.words[0]}, before.words[0]),
        sum.words[0]);

    MaskedCompareSwap<Word> swap{sum, any(), any(), any()};
    swap.compare.words.back() ^= 1;
    swap.compare_mask.words.back() |= 1;
    run(request.compare_swap(old, target.remote(), swap));
    ASSERT_EQ(target[0], sum);
    swap.compare_mask.words.back() ^= 1;
    run(request.compare_swap(old, target.remote(), swap));
    for (std::size_t i = 0; i < sum.words.size(); ++i) {
      const std::uint64_t mask = swap.swap_mask.words[i];
      ASSERT_EQ(target[0].words[i], (sum.words[i] & ~mask) | (swap.swap.words[i] & mask));
    }
  }
}

TEST_P(Masked, WideOnesMatchABitByBitModel) {
  VERBENA_NEEDS(wide_atomics);
  expect_wide_atomics<16>(pd);
  expect_wide_atomics<32>(pd);
}

class Features : public DeviceTest {};
VERBENA_ON_DEVICE(Features);

TEST_P(Features, AreThoseThatTheManualLists) {
  using enum Feature;
  if (!on_shm0() && !on_soft_roce()) GTEST_SKIP() << "the manual does not list this device";
  std::vector lacking = {dynamically_connected, raw_packet, dmabuf, on_demand_paging};
  if (on_soft_roce()) lacking.insert(lacking.end(), {xrc, device_memory, wide_atomics, timestamps});
  for (const Feature feature : all_features) {
    EXPECT_EQ(context.supports(feature), !std::ranges::contains(lacking, feature))
        << to_string(feature);
  }
}

void expect_refusals(const ProtectionDomain& pd) {
  using enum Feature;
  const Context& context = pd.context();
  const auto cq = context.create_cq(4);
  const auto srq = pd.create_srq();
  const std::vector<std::pair<Feature, std::function<void()>>> uses = {
      {xrc, [&] { context.open_xrc_domain(); }},
      {xrc, [&] { pd.create_qp<QpType::xrc_initiator>(cq); }},
      {dynamically_connected, [&] { pd.create_qp<QpType::dc_initiator>(cq); }},
      {dynamically_connected, [&] { pd.create_qp<QpType::dc_target>(cq, {.srq = &srq}); }},
      {raw_packet, [&] { pd.create_qp<QpType::raw_packet>(cq); }},
      {type1_windows, [&] { pd.allocate_window(WindowType::type1); }},
      {type2_windows, [&] { pd.allocate_window(WindowType::type2); }},
      {device_memory, [&] { context.allocate_device_memory(8); }},
      {dmabuf, [&] { pd.register_dmabuf(0, 0, 4096); }},
      {on_demand_paging, [&] { pd.allocate(8, {.on_demand = true}); }},
      {wide_atomics, [&] { WideAtomicRequest{loopback(pd).first.qp}; }},
      {timestamps, [&] { context.create_cq(1, {.timestamps = true}); }},
      {timestamps, [&] { DeviceClock{context}; }},
      {extended_post, [&] { pd.create_qp(cq, {.extended = true}); }},
      {extended_poll, [&] { context.create_cq(1, {.extended = true}); }}};
  for (const auto& [feature, use] : uses) {
    if (context.supports(feature)) continue;
    EXPECT_THAT(use,
                ThrowsError(Errc::unsupported, std::string(to_string(feature)), context.name()));
  }
}

TEST_P(Features, UsingAMissingOneNamesItAndTheDevice) {
  expect_refusals(pd);
  const Imitation devices{{.name = "plain0", .optional_features = false}};
  const Context plain = open("plain0");
  EXPECT_EQ(std::ranges::count_if(all_features, [&](Feature f) { return plain.supports(f); }), 4);
  expect_refusals(plain.allocate_pd());
}

}  // namespace
}  // namespace verbena::test
