#include <vector>

#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

constexpr std::array window_types = {WindowType::type1, WindowType::type2};

class Window : public DeviceTest {
 protected:
  void SetUp() override {
    VERBENA_NEEDS(type1_windows);
    VERBENA_NEEDS(type2_windows);
    table = pd.allocate<int>(8, {.windows = true});
    value[0] = 7;
  }

  template <QpType Type>
  static RemoteSpan<int> bind(const MemoryWindow& window, const End<Type>& owner, Slice<int> memory,
                              Remote rights = Remote::write) {
    const RemoteSpan<int> span = window.bind(owner.qp, memory, rights, {.id = 11});
    const Completion done = owner.next();
    EXPECT_EQ(done.status(), Status::success);
    EXPECT_EQ(done.id(), 11U);
    EXPECT_EQ(done.opcode(), Opcode::bind_window);
    return span;
  }

  Status write(const End<>& client, RemoteSpan<int> to) const {
    return client.run(RcRequest<>().write(value, to));
  }

  Buffer<int> table;
  Buffer<int> value = pd.allocate<int>(1);
};
VERBENA_ON_DEVICE(Window);

TEST_P(Window, OneClientLosesItsAccessWhileAnotherGoesOn) {
  for (const WindowType type : window_types) {
    std::ranges::fill(table, 0);
    const auto [owner1, client1] = loopback(pd);
    const auto [owner2, client2] = loopback(pd);
    const MemoryWindow window1 = pd.allocate_window(type);
    const MemoryWindow window2 = pd.allocate_window(type);
    const auto span1 = bind(window1, owner1, table.slice(0, 4));
    const auto span2 = bind(window2, owner2, table.slice(2, 4));
    EXPECT_EQ(write(client1, span1[0]), Status::success);

    window1.invalidate(owner1.qp);
    EXPECT_EQ(owner1.next().status(), Status::success);
    EXPECT_EQ(write(client1, span1[1]), Status::remote_access);
    EXPECT_EQ(write(client2, span2[3]), Status::success);
    EXPECT_THAT(table, ElementsAre(7, 0, 0, 0, 0, 7, 0, 0));
  }
}

TEST_P(Window, ItGrantsOnlyItsOwnRangeAndRights) {
  for (const WindowType type : window_types) {
    for (const auto& [rights, offset] : {std::pair(Remote::write, 8U), {Remote::read, 0U}}) {
      if (offset != 0 && on_soft_roce()) continue;  // It checks only the region's bounds.
      const auto [owner, client] = loopback(pd);
      const MemoryWindow window = pd.allocate_window(type);
      const auto span = bind(window, owner, table.slice(2, 2), rights);
      EXPECT_EQ(write(client, {span.address() + offset, 1, span.rkey()}), Status::remote_access);
    }
  }
  EXPECT_THAT(table, Each(0));
}

TEST_P(Window, ANewBindHasANewKeyAndKillsTheOld) {
  for (const WindowType type : window_types) {
    const auto [owner, client] = loopback(pd);
    const MemoryWindow window = pd.allocate_window(type);
    const auto first = bind(window, owner, table.all());
    if (type == WindowType::type2) {
      window.invalidate(owner.qp);
      EXPECT_EQ(owner.next().opcode(), Opcode::invalidate);
    }
    const auto second = bind(window, owner, table.all());
    EXPECT_NE(first.rkey(), second.rkey());
    EXPECT_EQ(write(client, second), Status::success);
    EXPECT_EQ(write(client, first), Status::remote_access);
  }
}

TEST_P(Window, AType2WindowCannotBeBoundTwice) {
  const auto [owner, client] = loopback(pd);
  const MemoryWindow window = pd.allocate_window(WindowType::type2);
  bind(window, owner, table.all());
  window.bind(owner.qp, table.all(), Remote::read);
  EXPECT_EQ(owner.next().status(), on_soft_roce() ? Status::flushed : Status::window_bind);
}

TEST_P(Window, OnlyAType1WindowIsOpenToOtherQueuePairs) {
  for (const WindowType type : window_types) {
    const auto [owner, client] = loopback(pd);
    const auto [other_owner, other_client] = loopback(pd);
    const MemoryWindow window = pd.allocate_window(type);
    EXPECT_EQ(write(other_client, bind(window, owner, table.all())),
              type == WindowType::type1 ? Status::success : Status::remote_access);
  }
}

TEST_P(Window, APeerInAnotherProcessClosesItWithItsLastSend) {
  ChildProcess client([](SideChannel& parent) {
    const auto pd = open_device().allocate_pd();
    const auto end = connect_across(parent, pd);
    const auto span = parent.receive<RemoteSpan<int>>();
    auto values = pd.allocate<int>(2);
    count_from(values, 5);
    EXPECT_EQ(end.run(RcRequest<>().write(values, span)), Status::success);
    EXPECT_EQ(end.run(RcRequest<>().send_and_invalidate({}, span.rkey())), Status::success);
    EXPECT_EQ(end.run(RcRequest<>().write(values, span.slice(2))), Status::remote_access);
  });
  const auto owner = connect_across(client, pd);
  const MemoryWindow window = pd.allocate_window(WindowType::type2);
  const auto span = bind(window, owner, table.slice(1, 4));
  owner.receive({});
  client.send(span);

  const Completion done = owner.next();
  EXPECT_EQ(done.status(), Status::success);
  EXPECT_EQ(done.invalidated_key(), on_soft_roce() ? std::nullopt : std::optional(span.rkey()));
  EXPECT_EQ(done.immediate(), std::nullopt);
  client.join();
  EXPECT_THAT(table, ElementsAre(0, 5, 6, 0, 0, 0, 0, 0));
}

TEST_P(Window, AccessEndsWithTheRegionOrItsRevocationOrTheWindow) {
  for (const WindowType type : window_types) {
    for (int ending = 0; ending < 3; ++ending) {
      SCOPED_TRACE(ending);
      const auto [owner, client] = loopback(pd);
      std::vector<int> storage(4);
      auto region = pd.register_memory(storage, {.windows = true});
      MemoryWindow window = pd.allocate_window(type);
      const auto span = bind(window, owner, region.all());
      if (ending == 0) region = {};
      if (ending == 1) region.revoke();
      if (ending == 2) window = {};
      EXPECT_EQ(write(client, span), Status::remote_access);
      EXPECT_THAT(storage, Each(0));
    }
  }
}

TEST_P(Window, ItOutlivesItsRegionAndQueuePairAndServesAgain) {
  for (const WindowType type : window_types) {
    const MemoryWindow window = pd.allocate_window(type);
    bind(window, loopback(pd).first, table.all());
    const auto [owner, client] = loopback(pd);
    {
      auto brief = pd.allocate<int>(1, {.windows = true});
      bind(window, owner, brief.all());
    }
    EXPECT_THAT([&] { window.invalidate(owner.qp); }, ThrowsError("not bound"));
    EXPECT_EQ(write(client, bind(window, owner, table.all())), Status::success);
  }
}

TEST_P(Window, ItStaysOpenWhenARegionThatItHasLeftGoes) {
  const auto [owner, client] = loopback(pd);
  const MemoryWindow window = pd.allocate_window(WindowType::type1);
  auto former = pd.allocate<int>(1, {.windows = true});
  bind(window, owner, former.all());
  const auto span = bind(window, owner, table.all());
  former = {};
  EXPECT_EQ(write(client, span), Status::success);
}

TEST_P(Window, AFailedMoveToAnotherRegionDoesNotKeepTheFirstOneOpen) {
  const auto [owner, client] = loopback(pd);
  const auto [broken, unused] = loopback(pd);
  const MemoryWindow window = pd.allocate_window(WindowType::type1);
  std::vector<int> storage(4);
  auto region = pd.register_memory(storage, {.windows = true});
  const auto span = bind(window, owner, region.all());
  EXPECT_FALSE(broken.qp.set_error());
  window.bind(broken.qp, table.all(), Remote::write);
  EXPECT_EQ(broken.next().status(), Status::flushed);

  region = {};
  EXPECT_EQ(write(client, span), Status::remote_access);
  EXPECT_THAT(storage, Each(0));
}

TEST_P(Window, ItWorksOverUc) {
  const auto [owner, client] = loopback<QpType::uc>(pd);
  const MemoryWindow window = pd.allocate_window(WindowType::type2);
  const auto span = bind(window, owner, table.slice(3));
  owner.receive({});
  client.post(UcRequest<>().write(value, span, 0));
  EXPECT_TRUE(owner.next().ok());
  EXPECT_EQ(table[3], 7);
}

TEST_P(Window, BadBindsAreRefusedBeforeTheyArePosted) {
  const auto [owner, client] = loopback(pd);
  const MemoryWindow window = pd.allocate_window(WindowType::type2);
  auto foreign = context.allocate_pd().allocate<int>(1, {.windows = true});
  const auto binding = [&](auto slice) {
    return [&, slice] { window.bind(owner.qp, slice, Remote::write); };
  };
  EXPECT_THAT(binding(value.all()), ThrowsError("does not allow windows"));
  EXPECT_THAT(binding(foreign.all()), ThrowsError(Errc::foreign_region));
  EXPECT_THAT(binding(table.slice(8)), ThrowsError("empty"));
  EXPECT_THAT(binding(std::as_const(table).all()), ThrowsError("const memory"));
  EXPECT_TRUE(owner.stays_quiet());
}

}  // namespace
}  // namespace verbena::test
