#include <atomic>

#include <verbena/verbs/async_event.hpp>
#include <verbena/verbs/datagram.hpp>
#include <verbena/verbs/extended_post.hpp>
#include <verbena/verbs/xrc_domain.hpp>

#include "support/eventually.hpp"
#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

class Uc : public DeviceTest {};
VERBENA_ON_DEVICE(Uc);

TEST_P(Uc, SendsAndWritesToAnotherProcess) {
  auto table = pd.allocate<int>(5000, Remote::write);
  ChildProcess peer([span = table.remote()](SideChannel& parent) {
    const auto pd = open_device().allocate_pd();
    const auto end = connect_across<QpType::uc>(parent, pd);
    auto values = pd.allocate<int>(5000);
    count_from(values, 3);
    parent.meet();
    EXPECT_EQ(end.run(UcRequest<>().write(values, span)), Status::success);
    EXPECT_EQ(end.run(UcRequest<>().send(values, 9)), Status::success);
    parent.meet();
  });
  const auto end = connect_across<QpType::uc>(peer, pd);
  auto inbox = pd.allocate<int>(5000);
  end.receive(inbox);
  peer.meet();
  EXPECT_EQ(end.next().immediate(), 9U);
  EXPECT_TRUE(counts_from(inbox, 3));
  EXPECT_TRUE(counts_from(table, 3));
  peer.meet();
}

TEST_P(Uc, WhatCannotBeDeliveredIsDroppedAndTheConnectionGoesOn) {
  const auto [a, b] = loopback<QpType::uc>(pd);
  auto from = pd.allocate<int>(1);
  auto closed = pd.allocate<int>(1, Remote::read);
  from[0] = 1;
  EXPECT_EQ(a.run(UcRequest<>().send(from, 1)), Status::success);
  EXPECT_EQ(a.run(UcRequest<>().write(from, closed.remote())), Status::success);
  // A completion says only that a packet has left. Those two are dealt with once this has landed.
  auto marker = pd.allocate<int>(1, Remote::write);
  EXPECT_EQ(a.run(UcRequest<>().write(from, marker.remote())), Status::success);
  ASSERT_TRUE(eventually([&] { return std::atomic_ref(marker[0]) == 1; }));
  EXPECT_TRUE(b.stays_quiet());

  b.receive(from);
  EXPECT_EQ(a.run(UcRequest<>().send({}, 2)), Status::success);
  EXPECT_EQ(b.next().immediate(), 2U);
  EXPECT_EQ(closed[0], 0);
}

class Ud : public DeviceTest {
 protected:
  static End<QpType::ud> make_end(const ProtectionDomain& pd,
                                  const QueuePairOptions& options = {}) {
    auto cq = pd.context().create_cq(256);
    auto qp = pd.create_qp<QpType::ud>(cq, options);
    return {std::move(cq), std::move(qp)};
  }
};
VERBENA_ON_DEVICE(Ud);

TEST_P(Ud, AServerAnswersClientsThatItKnowsOnlyFromTheirDatagrams) {
  const auto server = make_end(pd);
  const DatagramInbox inbox(pd, 2, 64, 100);
  inbox.post_all(server.qp);
  const auto ask = [address = server.qp.endpoint()](SideChannel& parent) {
    const auto pd = open_device().allocate_pd();
    const auto end = make_end(pd);
    const DatagramInbox inbox(pd, 1, 64);
    inbox.post_all(end.qp);
    const AddressHandle to = end.qp.address(address);
    auto question = pd.allocate<int>(1);
    for (int round = 0; round < 3; ++round) {
      question[0] = getpid() + round;
      end.post(UdRequest<>().send(question).to(to).flags(SendFlags::none));
      const Datagram answer = inbox.datagram(end.next());
      EXPECT_THAT(answer.payload().as<int>(), ElementsAre(-question[0]));
      EXPECT_EQ(answer.source_qp_number(), address.qp_number);
      inbox.repost(answer, end.qp).check();
    }
    parent.meet();
  };
  ChildProcess first(ask);
  ChildProcess second(ask);

  std::vector<AddressHandle> clients;
  auto answers = pd.allocate<int>(6);
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const Datagram question = inbox.datagram(server.next());
    EXPECT_EQ(question.payload().raw().address % 64, 0U);
    answers[i] = -question.payload().as<int>()[0];
    const AddressHandle& to = clients.emplace_back(server.qp.address(question));
    inbox.repost(question, server.qp).check();
    server.post(UdRequest<>().send(answers.slice(i, 1)).to(to).flags(SendFlags::none));
  }
  first.meet();
  second.meet();
}

TEST_P(Ud, ADatagramHoldsUpToOneMtu) {
  const auto a = make_end(pd);
  const auto b = make_end(pd);
  const std::uint32_t mtu = a.qp.path().max_message_bytes;
  EXPECT_EQ(mtu, to_bytes(context.port().mtu));
  const DatagramInbox inbox(pd, 2, mtu);
  inbox.post_all(b.qp);
  const AddressHandle to = a.qp.address(b.qp.endpoint());
  auto payload = pd.allocate<std::uint8_t>(mtu + 1);
  count_from(payload, 0);

  EXPECT_EQ(a.run(UdRequest<>().send(payload.slice(1), 5).to(to)), Status::success);
  const Datagram whole = inbox.datagram(b.next());
  EXPECT_EQ(whole.payload().size(), mtu);
  EXPECT_EQ(whole.completion().immediate(), 5U);
  EXPECT_TRUE(counts_from(whole.payload().as<std::uint8_t>(), 1));

  EXPECT_EQ(a.run(UdRequest<>().send(payload).to(to)),
            on_soft_roce() ? Status::success : Status::local_length);
  EXPECT_TRUE(b.stays_quiet());
}

TEST_P(Ud, ADatagramWithTheWrongKeyIsDropped) {
  const auto a = make_end(pd);
  const auto b = make_end(pd, {.key = 0x1234});
  const DatagramInbox inbox(pd, 2, 8);
  inbox.post_all(b.qp);
  const AddressHandle right = a.qp.address(b.qp.endpoint());
  const AddressHandle wrong = right.sibling(b.qp.number(), 0x4321);
  EXPECT_EQ(a.run(UdRequest<>().send({}, 1).to(wrong)), Status::success);
  EXPECT_EQ(a.run(UdRequest<>().send({}, 2).to(right)), Status::success);
  const Datagram only = inbox.datagram(b.next());
  EXPECT_EQ(only.completion().immediate(), 2U);
  EXPECT_TRUE(only.payload().empty());
}

TEST_P(Ud, MistakesAreNamed) {
  const auto a = make_end(pd);
  const DatagramInbox inbox(pd, 1, 8, 50);
  inbox.post_all(a.qp);
  EXPECT_THAT([&] { a.post(UdRequest<>()); }, ThrowsError("no destination"));
  EXPECT_THAT([&] { a.qp.address(loopback(pd).first.qp.endpoint()); }, ThrowsError("needs UD"));
  EXPECT_THAT([&] { DatagramInbox(pd, 1, 4097); }, ThrowsError("4096"));
  EXPECT_FALSE(a.qp.set_error());
  EXPECT_THAT([&] { inbox.datagram(a.next()); }, ThrowsError(Status::flushed));
}

TEST_P(Ud, TheExtendedCallsSendDatagramsToASharedQueue) {
  VERBENA_NEEDS(extended_post);
  const auto srq = pd.create_srq();
  const auto a = make_end(pd, {.extended = true});
  const auto b = make_end(pd, {.srq = &srq});
  const DatagramInbox inbox(pd, 1, 8);
  inbox.post_all(srq);
  const AddressHandle to = a.qp.address(b.qp.endpoint());
  auto value = pd.allocate<int>(1);
  value[0] = 6;
  ExtendedPost post(a.qp);
  EXPECT_THAT([&] { post.send(value); }, ThrowsError("no destination"));
  post.to(to).send(value).commit().check();
  EXPECT_THAT(inbox.datagram(b.next()).payload().as<int>(), ElementsAre(6));
}

class Srq : public DeviceTest {
 protected:
  void post_receives(std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      srq.post(ReceiveRequest<>().receive(slots.slice(i, 1)).id(i)).check();
    }
  }

  SharedReceiveQueue srq = pd.create_srq({.depth = 8});
  Buffer<int> slots = pd.allocate<int>(8);
  AsyncEvents events{context};
};
VERBENA_ON_DEVICE(Srq);

TEST_P(Srq, QueuePairsTakeItsReceivesInOrder) {
  const auto [client1, server1] = loopback(pd, pd, {}, {.srq = &srq});
  const auto [client2, server2] = loopback(pd, pd, {}, {.srq = &srq});
  post_receives(4);
  srq = {};  // The queue pairs keep it.
  auto value = pd.allocate<int>(1);
  for (std::uint64_t i = 0; i < 4; ++i) {
    value[0] = static_cast<int>(i) + 10;
    EXPECT_EQ((i % 2 == 0 ? client1 : client2).run(RcRequest<>().send(value)), Status::success);
    const End<>& server = i % 2 == 0 ? server1 : server2;
    const Completion done = server.next();
    EXPECT_EQ(done.id(), i);
    EXPECT_EQ(done.qp_number(), server.qp.number());
  }
  EXPECT_TRUE(counts_from(slots.slice(0, 4), 10));
}

TEST_P(Srq, ASenderInAnotherProcessWaitsWhileItIsEmpty) {
  ChildProcess client([](SideChannel& parent) {
    const auto end = connect_across(parent, open_device().allocate_pd());
    end.post(RcRequest<>().send({}, 4));
    EXPECT_TRUE(end.stays_quiet());
    parent.meet();
    EXPECT_EQ(end.next().status(), Status::success);
  });
  const auto server = connect_across(client, pd, {.srq = &srq});
  client.meet();
  post_receives(1);
  EXPECT_EQ(server.next().immediate(), 4U);
  client.join();
}

TEST_P(Srq, ItsLimitFiresOnce) {
  const auto [client, server] = loopback(pd, pd, {}, {.srq = &srq});
  post_receives(4);
  srq.arm_limit(3);
  EXPECT_EQ(srq.query_limit(), 3U);
  EXPECT_EQ(client.run(RcRequest<>()), Status::success);
  EXPECT_FALSE(events.wait(20ms));

  EXPECT_EQ(client.run(RcRequest<>()), Status::success);
  const auto event = std::get<SrqEvent>(next_event(events));
  EXPECT_EQ(event.kind, SrqEvent::Kind::limit_reached);
  EXPECT_EQ(event.srq, srq.native());
  EXPECT_EQ(srq.query_limit(), 0U);
  EXPECT_EQ(client.run(RcRequest<>()), Status::success);
  EXPECT_FALSE(events.wait(20ms));
}

TEST_P(Srq, AFailedQueuePairLeavesTheReceivesToTheOthers) {
  const auto [client1, server1] = loopback(pd, pd, {}, {.srq = &srq});
  const auto [client2, server2] = loopback(pd, pd, {}, {.srq = &srq});
  post_receives(1);
  EXPECT_FALSE(server1.qp.set_error());
  const auto event = std::get<QpEvent>(next_event(events));
  EXPECT_EQ(event.kind, QpEvent::Kind::last_receive_done);
  EXPECT_EQ(event.qp_number, server1.qp.number());
  EXPECT_TRUE(server1.stays_quiet());
  EXPECT_EQ(client2.run(RcRequest<>()), Status::success);
  EXPECT_TRUE(server2.next().ok());
}

TEST_P(Srq, MistakesAreNamed) {
  const auto [client, server] = loopback(pd, pd, {}, {.srq = &srq});
  EXPECT_FALSE(server.qp.post(ReceiveRequest<>()));
  EXPECT_THAT([&] { pd.create_srq({.depth = 1U << 31}); }, ThrowsError("depth"));
  EXPECT_THAT([&] { srq.arm_limit(100'000); }, ThrowsError("the limit"));
  EXPECT_THAT([&] { srq.number(); }, ThrowsError("only XRC"));
  for (std::uint32_t i = 0; i < srq.capacity().depth; ++i) srq.post(ReceiveRequest<>()).check();
  EXPECT_EQ(srq.post(ReceiveRequest<>()).error(), std::errc::not_enough_memory);
}

class Xrc : public DeviceTest {};
VERBENA_ON_DEVICE(Xrc);

TEST_P(Xrc, OneConnectionReachesEveryQueueOfTheDomain) {
  VERBENA_NEEDS(xrc);
  using Request = SendRequest<QpType::xrc_initiator>;
  ChildProcess client([](SideChannel& parent) {
    const auto pd = open_device().allocate_pd();
    const auto end = connect_across<QpType::xrc_initiator>(parent, pd, {.extended = true});
    const auto [first, second] = parent.receive<std::array<std::uint32_t, 2>>();
    const auto span = parent.receive<RemoteSpan<std::uint64_t>>();
    auto word = pd.allocate<std::uint64_t>(1);
    word[0] = 40;
    EXPECT_EQ(end.run(Request().write(word, span).to_srq(second)), Status::success);
    EXPECT_EQ(end.run(Request().fetch_add(word, span, 2).to_srq(second)), Status::success);
    EXPECT_EQ(end.run(Request().read(word, span).to_srq(second)), Status::success);
    EXPECT_EQ(end.run(Request().send(word).to_srq(first)), Status::success);
    ExtendedPost(end.qp).to_srq(second).send({}, 2).commit().check();
    EXPECT_EQ(end.next().status(), Status::success);
    // The queue that is named decides the domain, and the first one's does not hold the span.
    EXPECT_EQ(end.run(Request().write(word, span).to_srq(first)), Status::remote_access);
  });

  const XrcDomain domain = context.open_xrc_domain();
  const ProtectionDomain second_pd = context.allocate_pd();
  const std::array cqs = {context.create_cq(4), context.create_cq(4)};
  const std::array queues = {pd.create_srq(domain, cqs[0]), second_pd.create_srq(domain, cqs[1])};
  auto inbox = pd.allocate<std::uint64_t>(1);
  auto word = second_pd.allocate<std::uint64_t>(1, Remote::all);
  queues[0].post(ReceiveRequest<>().receive(inbox)).check();
  queues[1].post(ReceiveRequest<>()).check();
  auto prepared = domain.create_target();
  const Endpoint initiator = client.exchange(prepared.endpoint());
  const auto target = std::move(prepared).handshake(initiator);
  client.meet();
  client.send(std::array{queues[0].number(), queues[1].number()});
  client.send(word.remote());

  EXPECT_EQ(cqs[0].wait_one(patience).qp_number(), target.number());
  EXPECT_EQ(inbox[0], 42U);
  EXPECT_EQ(cqs[1].wait_one(patience).immediate(), 2U);
  client.join();
}

TEST_P(Xrc, AQueueOfAnotherDomainIsOutOfReach) {
  VERBENA_NEEDS(xrc);
  const auto cq = context.create_cq(4);
  const auto elsewhere = pd.create_srq(context.open_xrc_domain(), cq);
  elsewhere.post(ReceiveRequest<>()).check();
  auto target = context.open_xrc_domain().create_target();
  auto initiator = pd.create_qp<QpType::xrc_initiator>(cq);
  const auto ready = std::move(target).handshake(initiator.endpoint());
  const End<QpType::xrc_initiator> end{cq.share(),
                                       std::move(initiator).handshake(ready.endpoint())};
  EXPECT_EQ(end.run(SendRequest<QpType::xrc_initiator>().to_srq(elsewhere.number())),
            Status::remote_invalid_request);
  EXPECT_THAT([&] { pd.create_qp(cq, {.srq = &elsewhere}); }, ThrowsError("cannot use"));
}

}  // namespace
}  // namespace verbena::test
