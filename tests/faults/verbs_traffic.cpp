// Workloads on bare queue pairs.

#include <unistd.h>

#include <array>

#include <verbena/verbs/datagram.hpp>
#include <verbena/verbs/request.hpp>

#include "faults/player.hpp"

namespace verbena::faults {
namespace {

/// An RC queue pair, with what a program that has nothing above it must do for itself.
class Connection {
 public:
  Connection(Player& me, Rank peer, const SharedReceiveQueue* srq = nullptr)
      : me_(me),
        peer_(peer),
        events_(me.pd.context().create_completion_channel()),
        cq_(me.pd.context().create_cq(512, {.channel = me.dice.one_in(2) ? &events_ : nullptr})),
        prepared_(me.pd.create_qp(cq_, {.srq = srq})) {}

  const Endpoint& endpoint() const { return prepared_.endpoint(); }
  void connect(const Endpoint& remote) { qp = std::move(prepared_).handshake(remote); }

  /// Waits for `count` completions, and probes while none comes. Returns the length of the last
  /// receive. After a failure the queue pair is stopped or gone, and so its memory is quiet.
  std::size_t complete(std::size_t count, Deadline deadline) {
    std::size_t received = 0;
    std::array<Completion, 1> found;
    while (count != 0) {
      if (cq_.wait(found, std::min<Deadline>(deadline, me_.plan.probe_interval)).empty()) {
        if (deadline.expired()) give_up(Error(Errc::timeout, Player::naming(peer_, "waiting")));
        if (!std::exchange(is_probing_, true)) {
          RcRequest<>().write({}, {}).id(probe).post_on(qp).check();
        }
      } else if (!found[0].ok()) {
        give_up(qp.error(cause_of(found[0]), Player::naming(peer_, "a request")));
      } else if (found[0].id() == probe) {
        is_probing_ = false;
      } else {
        if (found[0].is_receive()) received = found[0].bytes();
        --count;
      }
    }
    return received;
  }

  RcQueuePair qp;

 private:
  static constexpr std::uint64_t probe = 1;

  /// The flush of a receive may be reported ahead of the failure that caused it.
  Completion cause_of(Completion failure) const {
    std::array<Completion, 1> next;
    while (failure.status() == Status::flushed && !cq_.wait(next, me_.plan.timeout).empty()) {
      if (!next[0].ok()) failure = next[0];
    }
    return failure;
  }

  [[noreturn]] void give_up(const Error& error) {
    if (me_.pd.context().device().is_embedded() && me_.dice.one_in(2)) {
      me_.require(!qp.set_error(), "a queue pair could not be stopped");
    } else {
      qp = {};
    }
    throw Error(error);
  }

  Player& me_;
  Rank peer_;
  CompletionChannel events_;
  CompletionQueue cq_;
  PreparedQueuePair<QpType::rc> prepared_;
  bool is_probing_ = false;
};

/// Writes `out` to `there` and reads it back into `in`, in one post.
void post_round_trip(const RcQueuePair& qp, const Exchange& x) {
  RcRequest<> read;
  RcRequest<>().write(x.out, x.there).chain(read.read(x.in, x.there)).post_on(qp).check();
}

/// Sends on a transport that may lose messages, each with its round as the immediate, and checks
/// those that arrive. `address(request, peer)` completes a request.
template <QpType Type>
void lossy_traffic(Player& me, QueuePair<Type>& qp, const CompletionQueue& cq, std::size_t longest,
                   const auto& address) {
  constexpr std::size_t slots = 4;
  constexpr std::size_t header = Type == QpType::ud ? grh_bytes : 0;
  const auto message = [&](Rank from, std::uint64_t number) {
    const auto whole = me.payload(from, 0, me.round(number));
    return whole.first(std::min(whole.size(), longest));
  };
  Memory out(me.pd, me.dice, longest);
  Memory in(me.pd, me.dice, slots * (header + longest));
  const auto post_receive = [&](std::uint64_t slot) {
    ReceiveRequest<>().receive(part(in.region.all(), slot, slots)).id(slot).post_on(qp).check();
  };
  for (std::size_t slot = 0; slot < slots; ++slot) post_receive(slot);
  me.meet();

  const auto send = [&](Rank peer, std::uint64_t number, Deadline deadline) {
    const auto bytes = message(me.rank, number);
    std::copy(bytes.begin(), bytes.end(), out.region.begin());
    SendRequest<Type> request;
    request.send(out.region.slice(0, bytes.size()),
                 static_cast<std::uint32_t>(number * most_ranks + me.rank));
    address(request, peer);
    request.post_on(qp).check();
    me.midway();
    for (std::array<Completion, 1> found; !cq.wait(found, deadline).empty();) {
      me.require(found[0].ok(), "a transport that promises nothing reported a failure");
      if (!found[0].is_receive()) return true;
      const std::uint32_t label = found[0].immediate().value_or(0);
      me.require_equal(
          part(in.region.all(), found[0].id(), slots).slice(header, found[0].bytes() - header),
          message(label % most_ranks, label / most_ranks), "a message");
      post_receive(found[0].id());
    }
    return false;
  };
  const auto stop = [&] {
    qp = {};
    me.guard(in.region);
    me.guard(out.region);
  };
  me.play(
      [&](Round& round) {
        for (Rank peer = 0; peer < me.plan.ranks; ++peer) {
          if (peer == me.rank || send(peer, round.number, round.deadline)) continue;
          stop();
          throw Error(Errc::timeout, Player::naming(peer, "send"));
        }
      },
      stop);
}

/// Memory that a client may use until the owner ends that, in one of the ways that there are.
class Lease {
 public:
  Lease(Player& me, Memory& shared, Rank client, Connection& connection)
      : me_(me), connection_(connection), way_(static_cast<Way>(me.dice.below(5))) {
    if (way_ == Way::revoke || way_ == Way::deregister) {
      own_ = Memory(me.pd, me.dice, me.plan.largest_bytes, {.remote = Remote::read_write});
      memory_ = own_.region;
      remote = own_.region.remote();
      return;
    }
    const Slice<std::byte> share = part(shared.region.all(), client - 1, me.plan.ranks - 1);
    memory_ = share;
    window_ = me.pd.allocate_window(me.dice.pick({WindowType::type1, WindowType::type2}));
    remote = window_.bind(connection.qp, share, Remote::read_write);
    connection.complete(1, me.deadline());
  }

  void end() {
    if (way_ == Way::revoke) {
      own_.region.revoke();
    } else if (way_ == Way::deregister) {
      own_.region = {};
      // Memory of the library's is gone with its region, so watch what takes its place.
      if (own_.storage.empty()) memory_ = own_.region = me_.pd.allocate(memory_.size());
    } else if (way_ == Way::destroy_window) {
      window_ = {};
    } else {
      window_.invalidate(connection_.qp);
      connection_.complete(1, me_.deadline());
    }
    me_.guard(memory_);
  }

  RemoteBytes remote;

 private:
  enum class Way { revoke, deregister, destroy_window };  // Any other value invalidates it.

  Player& me_;
  Connection& connection_;
  Way way_;
  Memory own_;
  MemoryWindow window_;
  std::span<std::byte> memory_;
};

/// The client whose lease ends when the fault comes. The other's must go on.
Rank evictee(const Plan& plan) { return std::max<Rank>(plan.victim, 1); }

void grant_leases(Player& me) {
  std::array connections{Connection(me, 1), Connection(me, 2)};
  const auto endpoints =
      me.gather(std::vector{connections[0].endpoint(), connections[1].endpoint()});
  for (const Rank client : {1U, 2U}) connections[client - 1].connect(endpoints[client].at(0));
  me.meet();
  Memory shared(me.pd, me.dice, 2 * me.plan.largest_bytes, {.windows = true});
  std::array leases{Lease(me, shared, 1, connections[0]), Lease(me, shared, 2, connections[1])};
  me.gather(std::vector{leases[0].remote, leases[1].remote});
  me.play({}, [&] {
    for (; !me.board.fault_has_landed; nap()) me.midway();
    leases[evictee(me.plan) - 1].end();
  });
}

void use_lease(Player& me) {
  Connection owner(me, 0);
  owner.connect(me.gather(std::vector{owner.endpoint()})[0].at(me.rank - 1));
  me.meet();
  const RemoteBytes lease = me.gather(std::vector<RemoteBytes>())[0].at(me.rank - 1);
  bool has_ended = false;
  me.play([&](Round& round) {
    if (has_ended) return nap();
    Exchange x = me.exchange(0, round);
    x.there = lease;
    post_round_trip(owner.qp, x);
    me.midway();
    try {
      owner.complete(2, round.deadline);
      me.require_equal(x.in, x.out, "what was written and read back");
    } catch (const Error& error) {
      has_ended = error.code() == Status::remote_access && me.rank == evictee(me.plan) &&
                  me.board.fault_has_landed;
      if (!has_ended) throw;
    }
  });
}

}  // namespace

void rc_traffic(Player& me) {
  const Rank peer = me.partner();
  const SharedReceiveQueue srq = me.dice.one_in(3) ? me.pd.create_srq() : SharedReceiveQueue();
  auto old = me.pd.allocate<std::uint64_t>(1);
  Connection connection(me, peer, srq ? &srq : nullptr);
  connection.connect(me.gather(connection.endpoint())[peer]);
  me.meet();

  me.play([&](Round& round) {
    const RcQueuePair& qp = connection.qp;
    const Exchange x = me.exchange(peer, round);
    const bool one_sided = round.dice.one_in(2);
    ReceiveRequest<> receive;
    if (!one_sided) receive.receive(x.in);
    (srq ? receive.post_on(srq) : receive.post_on(qp)).check();
    if (one_sided) {
      post_round_trip(qp, x);
      RcRequest<>().fetch_add(old, x.counter, 1).post_on(qp).check();
    }
    RcRequest<>().send(x.out.slice(0, one_sided ? 0 : round.bytes)).post_on(qp).check();
    me.midway();
    const std::size_t received = connection.complete(one_sided ? 5 : 2, round.deadline);
    if (!one_sided) return me.require_equal(x.in.slice(0, received), x.theirs, "a message");
    me.require_equal(x.in, x.out, "what was written and read back");
    me.require_equal(x.here, x.theirs, "what the peer wrote");
    me.require_count(peer, old[0]);
  });
}

void uc_traffic(Player& me) {
  const CompletionQueue cq = me.pd.context().create_cq(64);
  auto prepared = me.pd.create_qp<QpType::uc>(cq);
  const Endpoint remote = me.gather(prepared.endpoint())[me.partner()];
  auto qp = std::move(prepared).handshake(remote);
  lossy_traffic(me, qp, cq, std::min<std::size_t>(me.plan.largest_bytes, 90'000),
                [](UcRequest<>&, Rank) {});
}

void ud_traffic(Player& me) {
  const CompletionQueue cq = me.pd.context().create_cq(64);
  // Datagrams for a dead rank can reach whichever process gets its number, in another run too.
  auto qp = me.pd.create_qp<QpType::ud>(cq, {.key = static_cast<std::uint32_t>(::getppid())});
  std::vector<AddressHandle> addresses;
  for (const Endpoint& remote : me.gather(qp.endpoint())) addresses.push_back(qp.address(remote));
  lossy_traffic(me, qp, cq, 1024,
                [&](UdRequest<>& request, Rank peer) { request.to(addresses[peer]); });
}

void lease_traffic(Player& me) { me.rank == 0 ? grant_leases(me) : use_lease(me); }

}  // namespace verbena::faults
