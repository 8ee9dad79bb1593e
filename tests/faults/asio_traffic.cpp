// Workloads on Asio.

#include <exception>

#include <verbena/asio/channel.hpp>
#include <verbena/asio/messenger.hpp>

#include "faults/player.hpp"

#include VERBENA_ASIO_HEADER(io_context)

namespace verbena::faults {
namespace {

/// An event loop whose handlers keep their results and the first failure.
class Loop {
 public:
  auto executor() { return context_.get_executor(); }

  template <class... Result>
  auto token(Deadline deadline, Result&... into) {
    return within(deadline, [this, &into...](const std::exception_ptr& failure, Result... result) {
      if (!failure_) failure_ = failure;
      ((into = result), ...);
    });
  }

  void finish() {
    context_.restart();
    context_.run();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  async_detail::asio::io_context context_;
  std::exception_ptr failure_;
};

}  // namespace

void asio_channel_traffic(Player& me) {
  Loop loop;
  AsyncChannel channel(loop.executor(), std::move(me.connect_star().front()));
  me.play([&](Round& round) {
    const Exchange x = me.exchange(me.partner(), round);
    Received received;
    std::uint64_t old = 0;
    channel.async_receive(x.in, loop.token(round.deadline, received));
    channel.async_write(x.out, x.there, loop.token(round.deadline));
    channel.async_fetch_add(x.counter, 1, loop.token(round.deadline, old));
    channel.async_send(x.out, loop.token(round.deadline));
    loop.finish();
    me.require_equal(x.in.slice(0, received.bytes), x.theirs, "a message");
    me.require_equal(x.here, x.theirs, "what the peer wrote");
    me.require_count(me.partner(), old);
  });
}

void asio_messenger_traffic(Player& me) {
  Loop loop;
  AsyncMessenger messenger(loop.executor(), std::move(me.connect_star().front()));
  me.play([&](Round& round) {
    const Exchange x = me.exchange(me.partner(), round);
    std::optional<std::size_t> size;
    messenger.async_receive(x.in, loop.token(round.deadline, size));
    messenger.async_send(x.out, loop.token(round.deadline));
    loop.finish();
    me.require_equal(x.in.slice(0, size.value_or(0)), x.theirs, "a message");
  });
}

}  // namespace verbena::faults
