#include <vector>

#include "support/eventually.hpp"
#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

class RcFailure : public DeviceTest {
 protected:
  RcFailure() { std::ranges::fill(local, 1); }

  /// The request fails alone on a fresh connection, and leaves `remote` as it was.
  void expect_refused(RcRequest<>& request, Status status, const QueuePairOptions& options = {}) {
    const auto [a, b] = loopback(pd, options);
    EXPECT_EQ(a.run(request), status);
    // Soft-RoCE reports the failure first, and changes the state afterwards.
    EXPECT_TRUE(eventually([&qp = a.qp] { return qp.query_state() == QpState::error; }));
    EXPECT_THAT(remote, Each(0U));
    EXPECT_THAT(local, Each(1U));
  }

  Buffer<std::uint64_t> local = pd.allocate<std::uint64_t>(8);
  Buffer<std::uint64_t> remote = pd.allocate<std::uint64_t>(8, Remote::all);
};
VERBENA_ON_DEVICE(RcFailure);

TEST_P(RcFailure, EachOperationNeedsItsOwnRight) {
  remote = pd.allocate<std::uint64_t>(8, Remote::read | Remote::atomic);
  expect_refused(RcRequest<>().write(local, remote.remote()), Status::remote_access);
  remote = pd.allocate<std::uint64_t>(8, Remote::write | Remote::atomic);
  expect_refused(RcRequest<>().read(local, remote.remote()), Status::remote_access);
  remote = pd.allocate<std::uint64_t>(8, Remote::read_write);
  expect_refused(RcRequest<>().fetch_add(local, remote.remote(), 1), Status::remote_access);
}

TEST_P(RcFailure, TheQueuePairMustAllowTheOperationToo) {
  const QueuePairOptions closed{.access = Remote::none};
  RcRequest<> request;
  expect_refused(request.write(local, remote.remote()), Status::remote_invalid_request, closed);
  expect_refused(request.read(local, remote.remote()), Status::remote_invalid_request, closed);
  expect_refused(request.fetch_add(local, remote.remote(), 1), Status::remote_invalid_request,
                 closed);
}

TEST_P(RcFailure, TheDeviceChecksBoundsAndKeysThatAPeerMadeUp) {
  const auto real = remote.remote();
  for (const RemoteBytes forged : {RemoteBytes(real.address() + 1, 64, real.rkey()),
                                   RemoteBytes(real.address() - 1, 64, real.rkey()),
                                   RemoteBytes(real.address(), 64, real.rkey() ^ 1),
                                   RemoteBytes(real.address(), 64, local.native()->rkey)}) {
    expect_refused(RcRequest<>().write(local, forged), Status::remote_access);
    expect_refused(RcRequest<>().read(local, forged), Status::remote_access);
  }
}

TEST_P(RcFailure, ARemoteRegionOfAnotherDomainIsClosed) {
  remote = context.allocate_pd().allocate<std::uint64_t>(8, Remote::all);
  expect_refused(RcRequest<>().write(local, remote.remote()), Status::remote_access);
}

TEST_P(RcFailure, ALocalRegionOfAnotherDomainIsRefused) {
  auto foreign = context.allocate_pd().allocate<std::uint64_t>(8);
  std::ranges::fill(foreign, 2);
  EXPECT_TRUE(pd.owns(local.raw()));
  EXPECT_FALSE(pd.owns(foreign.raw()));
  expect_refused(RcRequest<>().write(foreign, remote.remote()),
                 on_soft_roce() ? Status::flushed : Status::local_protection);
}

TEST_P(RcFailure, AMisalignedAtomicIsRefused) {
  const RemoteSpan<std::uint64_t> odd(remote.remote().address() + 4, 1, remote.remote().rkey());
  RcRequest<> request;
  request.fetch_add(local, odd, 1);
  if (on_soft_roce()) {
    EXPECT_EQ(request.post_on(loopback(pd).first.qp).error(), std::errc::invalid_argument);
  } else {
    expect_refused(request, Status::remote_invalid_request);
  }
}

TEST_P(RcFailure, AShortReceiveFailsOnBothSidesAndNothingOverflows) {
  const auto [a, b] = loopback(pd);
  b.receive(remote.slice(0, 2));
  EXPECT_EQ(a.run(RcRequest<>().send(local)),
            on_soft_roce() ? Status::remote_operation : Status::remote_invalid_request);
  const Completion failed = b.next();
  EXPECT_EQ(failed.status(), on_soft_roce() ? Status::local_operation : Status::local_length);
  EXPECT_THAT(b.qp.error(failed).what(), HasSubstr("longer than the receive buffer"));
  EXPECT_THAT(remote.slice(2), Each(0U));
}

TEST_P(RcFailure, AReceiveIntoADestroyedRegionWritesNothing) {
  const auto [a, b] = loopback(pd);
  std::vector<std::uint64_t> storage(8);
  {
    auto region = pd.register_memory(storage);
    b.receive(region);
  }
  EXPECT_EQ(a.run(RcRequest<>().send(local)), Status::remote_operation);
  EXPECT_EQ(b.next().status(), on_soft_roce() ? Status::local_operation : Status::local_protection);
  EXPECT_THAT(storage, Each(0U));
}

TEST_P(RcFailure, AKeyThatServedTheLastReceiveIsRefusedOnceItsRegionIsGone) {
  const auto [a, b] = loopback(pd);
  std::vector<std::uint64_t> storage(8);
  ReceiveRequest<> stale;
  {
    auto region = pd.register_memory(storage);
    stale.receive(region);
    b.post(stale);
    ASSERT_EQ(a.run(RcRequest<>().send(local)), Status::success);
    ASSERT_EQ(b.next().status(), Status::success);
  }
  std::ranges::fill(storage, 7U);
  b.post(stale);
  EXPECT_EQ(a.run(RcRequest<>().send(local)), Status::remote_operation);
  EXPECT_EQ(b.next().status(), on_soft_roce() ? Status::local_operation : Status::local_protection);
  EXPECT_THAT(storage, Each(7U));
}

TEST_P(RcFailure, RequestsBehindAFailedOneAreFlushedInOrderAndDoNothing) {
  const auto [a, b] = loopback(pd);
  const auto span = remote.remote();
  a.receive(local.slice(7), 9);
  std::array<RcRequest<>, 4> chain;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    chain[i].write(local.slice(0, 1), span[i]).id(i).flags(SendFlags::none);
    if (i > 0) chain[i - 1].chain(chain[i]);
  }
  chain[1].write(local.slice(0, 1), RemoteBytes(span.address(), 8, span.rkey() ^ 1));
  a.post(chain[0]);

  std::vector<std::pair<std::uint64_t, Status>> sends;
  for (int i = 0; i < 4; ++i) {
    const Completion done = a.next();
    if (done.id() == 9) {
      EXPECT_EQ(done.status(), Status::flushed);
    } else {
      sends.emplace_back(done.id(), done.status());
    }
  }
  using ::testing::Pair;
  EXPECT_THAT(sends, ElementsAre(Pair(1, Status::remote_access), Pair(2, Status::flushed),
                                 Pair(3, Status::flushed)));
  EXPECT_THAT(remote, ElementsAre(1, 0, 0, 0, 0, 0, 0, 0));
}

TEST_P(RcFailure, SetErrorFlushesWhatIsPostedAndTheMemoryStaysQuiet) {
  const auto [a, b] = loopback(pd, {.retries = 1});
  b.receive(remote, 1);
  b.post(RcRequest<>().send(local).id(2));
  EXPECT_FALSE(b.qp.set_error());
  EXPECT_EQ(b.next().status(), Status::flushed);
  EXPECT_EQ(b.next().status(), Status::flushed);

  EXPECT_EQ(a.run(RcRequest<>().send(local)), Status::retry_exceeded);
  EXPECT_THAT(remote, Each(0U));
}

TEST_P(RcFailure, ASenderWithFewRetriesGivesUpOnAnAbsentReceive) {
  expect_refused(RcRequest<>().send(local), Status::rnr_retry_exceeded, {.rnr_retries = 2});
}

TEST_P(RcFailure, AKilledPeerIsExplainedInWordsThatNameBothEnds) {
  ChildProcess peer([](SideChannel& parent) {
    const auto end = connect_across(parent, open_device().allocate_pd());
    parent.meet();
  });
  const auto end = connect_across(peer, pd);
  peer.kill();

  end.post(RcRequest<>().write({}, {}));
  const Completion failed = end.next();
  ASSERT_EQ(static_cast<int>(failed.status()), 12);
  const Error error = end.qp.error(failed, {.operation = "write", .peer = "rank 3", .rank = 3});
  EXPECT_EQ(error.rank(), 3U);
  EXPECT_THAT([&] { throw Error(error); },
              ThrowsError(Status::retry_exceeded,
                          "write to rank 3 failed: no acknowledgement after 6 retries",
                          "The peer has exited", "no route", context.name(),
                          to_string(end.qp.endpoint()), to_string(end.qp.peer())));
}

TEST_P(RcFailure, AFullQueueSaysWhichRequestDidNotGoIn) {
  const auto [a, b] = loopback(pd, {.send_depth = 4, .receive_depth = 4});
  std::vector<RcRequest<>> sends(a.qp.capacity().max_send_wr + 2);
  for (std::size_t i = 1; i < sends.size(); ++i) sends[i - 1].chain(sends[i]);
  const auto result = a.qp.post(sends[0]);
  EXPECT_FALSE(result);
  EXPECT_EQ(result.error(), std::errc::not_enough_memory);
  EXPECT_EQ(result.rejected(), &sends[sends.size() - 2].native());
  EXPECT_THAT([&] { result.check(); }, ThrowsError("the queue is full"));

  std::vector<ReceiveRequest<>> receives(a.qp.capacity().max_recv_wr + 1);
  for (std::size_t i = 1; i < receives.size(); ++i) receives[i - 1].chain(receives[i]);
  EXPECT_EQ(a.qp.post(receives[0]).rejected(), &receives.back().native());
}

TEST_P(RcFailure, ARequestRefusesWhatCannotFitAndStaysAsItWas) {
  RcRequest<> request;
  request.send(local);
  const auto seven = remote.remote().slice(1);
  EXPECT_THAT([&] { request.write(local, seven); },
              ThrowsError(Errc::out_of_range, "write", "64 bytes", "56 bytes"));
  EXPECT_THAT([&] { request.read(local, seven); }, ThrowsError(Errc::out_of_range, "read"));
  EXPECT_THAT([&] { request.fetch_add(local, seven.slice(7), 1); },
              ThrowsError(Errc::out_of_range));
  EXPECT_THAT([&] { request.send({local, remote}); }, ThrowsError("2 slices", "room for 1"));
  EXPECT_EQ(request.native().opcode, IBV_WR_SEND);
  EXPECT_EQ(request.native().sg_list->length, 64U);
}

TEST_P(RcFailure, ImpossibleOptionsAreNamed) {
  const auto cq = context.create_cq(4);
  const auto creating = [&](QueuePairOptions options) {
    return [&, options] { pd.create_qp(cq, options); };
  };
  EXPECT_THAT(creating({.send_depth = 1U << 31}), ThrowsError("send_depth", device_name()));
  EXPECT_THAT(creating({.receive_sges = 5000}), ThrowsError("receive_sges is 5000"));
  EXPECT_THAT(creating({.inline_bytes = 1 << 20}), ThrowsError("inline_bytes 1048576"));
  EXPECT_THAT(creating({.psn = 1 << 24}), ThrowsError("psn"));
  EXPECT_THAT(creating({.retries = 8}), ThrowsError("retries is 8"));
  EXPECT_THAT(creating({.route = {.service_level = 16}}), ThrowsError("service_level"));
  EXPECT_THAT(creating({.route = {.pkey = 0x8123}}), ThrowsError("0x8123", "0xffff"));
  EXPECT_THAT([&] { context.create_cq(1U << 31); }, ThrowsError("capacity"));
  EXPECT_THAT([&] { pd.create_qp(open_device().create_cq(1)); }, ThrowsError("another context"));
}

TEST_P(RcFailure, ARefusedHandshakeCanBeTriedAgain) {
  auto prepared = pd.create_qp(context.create_cq(4));
  const Endpoint good = prepared.endpoint();
  const auto handshake = [&](Endpoint other) {
    return [&, other] { return std::move(prepared).handshake(other); };
  };
  Endpoint other = good;
  other.type = QpType::uc;
  EXPECT_THAT(handshake(other), ThrowsError("its type is UC", "needs RC"));
  other = good;
  other.fabric = on_shm0() ? Fabric::network : Fabric::shared_memory;
  EXPECT_THAT(handshake(other), ThrowsError(Errc::unreachable, "shm0", "a network device"));
  EXPECT_THAT(handshake({}), ThrowsError("no queue pair number"));
  EXPECT_EQ(handshake(good)().query_state(), QpState::ready_to_send);
}

}  // namespace
}  // namespace verbena::test
