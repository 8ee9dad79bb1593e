// Workloads on Channel, Poller and Messenger.

#include <algorithm>

#include <verbena/channel/messenger.hpp>
#include <verbena/channel/poller.hpp>

#include "faults/player.hpp"

namespace verbena::faults {
namespace {

enum class Style { blocking, scoped, unpolled, batched };

/// Both sides send their bytes at once, in several messages unless they block.
void swap_messages(Player& me, Channel& channel, Round& round, Style style) {
  const Exchange x = me.exchange(me.partner(), round);
  const std::size_t parts = 1 + round.dice.below(20);
  std::size_t received = 0;
  if (style == Style::blocking) {
    if (me.rank == 0) channel.send(x.out, round.deadline);
    me.midway();
    received = channel.receive(x.in, round.deadline).bytes;
    if (me.rank != 0) channel.send(x.out, round.deadline);
  } else if (style == Style::unpolled) {
    auto arrival = channel.post_receive({part(x.in, 0, 2), part(x.in, 1, 2)}, round.deadline);
    auto departure = channel.post_send(x.out, {}, round.deadline);
    me.midway();
    departure.wait(round.deadline);
    received = arrival.wait(round.deadline).bytes;
  } else {
    const auto send_parts = [&](auto& to) {
      for (std::size_t i = 0; i < parts; ++i) to.send(part(x.out, i, parts));
    };
    channel.scope(
        [&](Scope& scope) {
          for (std::size_t i = 0; i < parts; ++i) scope.receive(part(x.in, i, parts));
          style == Style::batched ? static_cast<void>(scope.batch(send_parts)) : send_parts(scope);
          me.midway();
          for (std::size_t i = 0; i < parts; ++i) received += scope.next_received().bytes;
        },
        round.deadline);
  }
  me.require_equal(x.in.slice(0, received), x.theirs, "a message");
}

/// Each side writes its bytes, reads them back and counts, and then tells the other.
void swap_writes(Player& me, Channel& channel, Round& round, Style style) {
  const Rank peer = me.partner();
  const Exchange x = me.exchange(peer, round);
  const Deadline deadline = round.deadline;
  const std::size_t parts = 1 + round.dice.below(20);
  const SendOptions notice{.immediate = static_cast<std::uint32_t>(round.number)};
  Pending<Received> arrival = channel.post_receive({}, deadline);
  std::uint64_t old = 0;
  if (style == Style::blocking) {
    channel.write(x.out, x.there, deadline);
    channel.read(x.in, x.there, deadline);
    old = channel.compare_swap(x.counter, me.count(peer), me.count(peer) + 1, deadline);
    channel.send({}, notice, deadline);
  } else if (style == Style::scoped) {
    old = channel.scope(
        [&](Scope& scope) {
          for (std::size_t i = 0; i < parts; ++i) {
            scope.write(part(x.out, i, parts), part(x.there, i, parts));
          }
          scope.read(x.in, x.there);
          Pending<std::uint64_t> added = scope.fetch_add(x.counter, 1);
          scope.send({}, notice);
          me.midway();
          return added.wait();
        },
        deadline);
  } else {
    std::vector<WriteItem> items;
    items.reserve(parts);
    for (std::size_t i = 0; i < parts; ++i) {
      items.push_back({part(x.out, i, parts), part(x.there, i, parts)});
    }
    auto write = style == Style::batched ? channel.post_write_many(items, deadline)
                                         : channel.post_write(x.out, x.there, {}, deadline);
    auto read = channel.post_read(x.in, x.there, {}, deadline);
    auto added = channel.post_fetch_add(x.counter, 1, {}, deadline);
    auto told = channel.post_write({}, {}, notice, deadline);
    me.midway();
    channel.flush(deadline);
    old = added.wait(deadline);
  }
  me.require_equal(x.in, x.out, "what was written and read back");
  me.require_count(peer, old);
  me.require(arrival.wait(deadline).immediate == notice.immediate, "an immediate is wrong");
  me.require_equal(x.here, x.theirs, "what the peer wrote");
}

/// Rank 0 answers every client's messages from a poller's events, until all have gone.
void serve_clients(Player& me) {
  struct Client {
    std::uint64_t round = 0;
    Exchange x;
    Pending<Received> request;
    Pending<> answer;
  };
  Poller poller(me.pd);
  std::vector<Channel> channels = me.connect_star(poller);
  std::vector<Client> clients(me.plan.ranks);
  const auto expect_request = [&](Rank rank) {
    Client& client = clients[rank];
    client.x = me.exchange(rank, me.round(++client.round));
    client.request = channels[rank - 1].post_receive(client.x.in);
  };
  const auto serve = [&](Rank rank) {
    Client& client = clients[rank];
    if (client.request && client.request.test()) {
      me.require_equal(client.x.in.slice(0, std::exchange(client.request, {}).wait().bytes),
                       client.x.theirs, "a request");
      client.answer = channels[rank - 1].post_send(client.x.out);
    }
    if (client.answer && client.answer.test()) {
      client.answer = {};
      expect_request(rank);
    }
  };
  const auto unless_ended = [&](const auto& step, Rank rank) {
    try {
      step(rank);
    } catch (const Error& error) {
      me.require(!channels[rank - 1].is_open(), error.what());  // Its last event will say why.
    }
  };

  me.play({}, [&] {
    for (Rank rank = 1; rank < me.plan.ranks; ++rank) unless_ended(expect_request, rank);
    for (std::size_t open = channels.size(); open != 0; me.midway()) {
      const std::optional<PollEvent> event = poller.wait(me.deadline());
      if (!event) return clients.clear();
      if (event->kind != PollEvent::Kind::ended) {
        unless_ended(serve, event->token);
        continue;
      }
      --open;
      const std::optional<Error>& why = event->channel->error();
      me.require(why.has_value(), "a channel has ended for no reason");
      if (why && why->code() != Errc::peer_closed) me.judge(*why);
    }
  });
}

void send_message(Player& me, Messenger& messenger, const Exchange& x, Deadline deadline) {
  const std::size_t way = me.dice.below(4);
  if (way == 0) {
    messenger.send_in_place(x.out, deadline);
  } else if (way == 1 && x.out.size() <= 4096) {
    std::copy(x.out.begin(), x.out.end(), messenger.reserve(x.out.size(), deadline).begin());
    messenger.commit(x.out.size());
  } else if (way == 2) {
    messenger.batch([&] { messenger.send(x.out, deadline); });
  } else {
    PendingSend departure = messenger.start_send(x.out);
    me.midway();
    departure.wait(deadline);
  }
}

void receive_message(Player& me, Messenger& messenger, const Exchange& x, Deadline deadline) {
  const auto check = [&](const auto& message) {
    me.require(message.has_value(), "the stream has ended early");
    if (message) me.require_equal(*message, x.theirs, "a message");
  };
  me.dice.one_in(2) ? check(messenger.borrow(deadline)) : check(messenger.receive_bytes(deadline));
}

}  // namespace

void channel_traffic(Player& me) {
  Channel channel = std::move(me.connect_star().front());
  me.play([&](Round& round) {
    const auto style = static_cast<Style>(round.dice.below(4));
    (round.dice.one_in(2) ? swap_messages : swap_writes)(me, channel, round, style);
  });
}

void poller_traffic(Player& me) {
  if (me.rank == 0) return serve_clients(me);
  Channel channel = std::move(me.connect_star().front());
  me.play(
      [&](Round& round) {
        const Exchange x = me.exchange(0, round);
        Pending<Received> answer = channel.post_receive(x.in);
        channel.send(x.out, round.deadline);
        me.midway();
        me.require_equal(x.in.slice(0, answer.wait(round.deadline).bytes), x.theirs, "an answer");
      },
      [&] { channel.close(me.deadline()); });
}

void messenger_traffic(Player& me) {
  Messenger messenger(std::move(me.connect_star().front()),
                      {.ring_bytes = me.dice.pick({4096U, 65'536U, 262'144U})});
  me.play(
      [&](Round& round) {
        const Exchange x = me.exchange(me.partner(), round);
        if (round.dice.one_in(2)) {
          PendingReceive arrival = messenger.start_receive(x.in);
          send_message(me, messenger, x, round.deadline);
          const std::size_t size = arrival.wait(round.deadline).value_or(0);
          return me.require_equal(x.in.slice(0, size), x.theirs, "a message");
        }
        if (me.rank == 0) send_message(me, messenger, x, round.deadline);
        receive_message(me, messenger, x, round.deadline);
        if (me.rank != 0) send_message(me, messenger, x, round.deadline);
      },
      [&] {
        messenger.shutdown(me.deadline());
        me.require(!messenger.borrow(me.deadline()), "a message came that was never sent");
      });
}

}  // namespace verbena::faults
