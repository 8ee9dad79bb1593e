// Making and destroying things, at one scale and at ten times that, with a peer connected.

#include <linux/membarrier.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include <verbena/verbena.hpp>

#include "bench/channel_link.hpp"
#include "os/reserved_port.hpp"
#include "survey.hpp"

namespace verbena::bench {
namespace {

constexpr std::size_t page_bytes = 4096;
constexpr std::size_t mib = 1 << 20;

void touch(std::span<std::byte> memory) {
  for (std::size_t at = 0; at < memory.size(); at += page_bytes) memory[at] = std::byte{1};
}

/// What a kind of object needs at least.
struct Need {
  std::string_view name;
  std::function<double()> us;
};

const Need shared_page{
    "a shared page", [] {
      constexpr std::size_t pages = 256;
      return typical_us(
                 [] { touch(Pages(pages * page_bytes, Pages::Sharing::with_children).bytes()); }) /
             pages;
    }};

const Need shared_mib{"shared pages", [] { return shared_page.us() * mib / page_bytes; }};

/// Withdraws a key from a peer that takes no fence.
const Need fence{
    "membarrier", [] {
      return typical_us([] { ::syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0); });
    }};

const Need thread{"a thread", [] { return typical_us([] { std::jthread([] {}); }); }};

/// With the two round trips in which each side proves the secret.
const Need tcp_connection{
    "TCP on one core", [] {
      const os::ReservedPort port;
      const sockaddr_in address{AF_INET, htons(port.number()), {htonl(INADDR_LOOPBACK)}};
      ::listen(port.socket(), 1);
      return typical_us([&] {
        const os::UniqueFd caller(::socket(AF_INET, SOCK_STREAM, 0));
        if (::connect(caller.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) !=
            0) {
          throw std::system_error(errno, std::generic_category(), "connect");
        }
        const os::UniqueFd callee(::accept(port.socket(), nullptr, nullptr));
        std::array ends{caller.get(), callee.get()};
        for (char hop = 0; hop < 4; ++hop, std::swap(ends[0], ends[1])) {
          ::send(ends[0], &hop, 1, 0);
          ::recv(ends[1], &hop, 1, 0);
        }
      });
    }};

/// One side of a pair that makes `count` of something. The leader's costs are printed.
struct Scale {
  const ProtectionDomain& pd;
  Partner& partner;
  std::string_view unit;
  std::size_t count;

  void time(std::string_view interface, std::string operation, const Need& need,
            const Step& step) const {
    const double kib = memory_kib();
    partner.meet();
    const double us = microseconds_of(step);
    partner.meet();
    const double grown_kib = memory_kib() - kib;
    partner.meet();
    // The other side spins meanwhile, so that a fence must interrupt it.
    if (partner.i_lead()) {
      const Limit limit{need.name, need.us() * static_cast<double>(count)};
      print({interface, std::move(operation), std::string(unit), us, limit, count, grown_kib});
    }
    partner.meet();
  }

  template <class Make>
  auto make(std::string_view interface, const std::string& operation, const Need& need,
            Make make_one) const {
    std::vector<decltype(make_one(0))> made;
    made.reserve(count);
    time(interface, operation, need, [&] {
      for (std::size_t index = 0; index < count; ++index) made.push_back(make_one(index));
    });
    return made;
  }

  /// The oldest first.
  void destroy(std::string_view interface, const std::string& operation, auto made) const {
    time(interface, operation + ", destroy", fence, [&] { made.clear(); });
  }

  void cycle(std::string_view interface, const std::string& operation, const Need& need,
             auto make_one) const {
    destroy(interface, operation, make(interface, operation, need, make_one));
  }
};

/// Runs `body` twice at `count` and at ten times that, in new processes.
void at_two_scales(std::string_view unit, std::size_t count,
                   const std::function<void(const Scale&)>& body) {
  for (int round = 0; round < 4; ++round) {
    in_pair([&](const ProtectionDomain& pd, Partner& partner) {
      Channel channel = connect_sides(pd, partner, {});
      auto word = pd.allocate<std::uint64_t>(1, Remote::all);
      channel.fetch_add(exchange_value(partner, word.remote()), 1);
      body({pd, partner, unit, round % 2 == 0 ? count : 10 * count});
      partner.meet();
    });
  }
}

void many_regions(const Scale& scale) {
  const ProtectionDomain& pd = scale.pd;
  const Pages pages(scale.count * page_bytes);
  const auto page = [&](std::size_t n) {
    return pages.bytes().subspan(n * page_bytes, page_bytes);
  };
  for (const Remote rights : {Remote::none, Remote::all}) {
    const std::string kind = rights == Remote::none ? " local" : " remote";
    scale.cycle("verbs", "allocate" + kind, shared_page, [&](std::size_t) {
      auto buffer = pd.allocate(1000, rights);
      touch(buffer);
      return buffer;
    });
    scale.cycle("verbs", "register" + kind, shared_page,
                [&](std::size_t n) { return pd.register_memory(page(n), rights); });
  }

  // Holes that are too small for what comes next.
  auto buffers = scale.make("verbs", "allocate untouched", shared_page,
                            [&](std::size_t) { return pd.allocate(1000, Remote::all); });
  scale.time("verbs", "revoke", fence, [&] {
    for (auto& buffer : buffers) buffer.revoke();
  });
  for (std::size_t n = 0; n < buffers.size(); n += 2) buffers[n] = {};
  scale.make("verbs", "allocate among holes", shared_page,
             [&](std::size_t) { return pd.allocate(2 * page_bytes); });

  BufferPool pool(pd);
  scale.cycle("verbs", "BufferPool", shared_page,
              [&](std::size_t) { return pool.allocate<std::byte>(1000); });
  scale.cycle("verbs", "allocate_window", shared_page,
              [&](std::size_t) { return pd.allocate_window(WindowType::type2); });
}

void one_large_region(const Scale& scale) {
  Buffer<std::byte> buffer;
  scale.time("verbs", "allocate and touch", shared_mib, [&] {
    buffer = scale.pd.allocate(scale.count * mib, Remote::all);
    touch(buffer);
  });
  scale.time("verbs", "revoke", shared_mib, [&] { buffer.revoke(); });
  scale.time("verbs", "allocate, destroy", shared_mib, [&] { buffer = {}; });
  const Pages pages(scale.count * mib);
  touch(pages.bytes());
  scale.time("verbs", "register and deregister", shared_mib,
             [&] { scale.pd.register_memory(pages.bytes(), Remote::all); });
}

void many_queues(const Scale& scale) {
  const ProtectionDomain& pd = scale.pd;
  const Context& context = pd.context();
  scale.cycle("verbs", "open", thread, [&](std::size_t) { return open("shm0"); });
  scale.cycle("verbs", "allocate_pd", shared_page,
              [&](std::size_t) { return context.allocate_pd(); });
  scale.cycle("verbs", "create_cq", shared_page,
              [&](std::size_t) { return context.create_cq(256); });
  scale.cycle("verbs", "create_srq", shared_page, [&](std::size_t) { return pd.create_srq(); });

  const CompletionQueue cq = context.create_cq(256);
  auto prepared =
      scale.make("verbs", "create_qp", shared_page, [&](std::size_t) { return pd.create_qp(cq); });
  std::vector<Endpoint> theirs(scale.count);
  for (std::size_t n = 0; n < scale.count; ++n) {
    theirs[n] = exchange_value(scale.partner, prepared[n].endpoint());
  }
  scale.cycle("verbs", "handshake", shared_page,
              [&](std::size_t n) { return std::move(prepared[n]).handshake(theirs[n]); });
}

void many_channels(const Scale& scale) {
  const Secret secret = Secret::from_text("the survey's own");
  const Poller poller(scale.pd);
  const auto connect_all = [&](const std::string& operation, const ChannelOptions& options,
                               Setup setup) {
    Listener listener(scale.pd, {"127.0.0.1", 0}, {options, secret, setup});
    const Address theirs("127.0.0.1", exchange_value(scale.partner, listener.address().port));
    return scale.make("Channel", operation, tcp_connection, [&](std::size_t) {
      return scale.partner.i_lead() ? connect(scale.pd, theirs, {options, secret, setup})
                                    : listener.accept();
    });
  };
  scale.destroy("Channel", "connect", connect_all("connect", {}, Setup::tcp));
  if (std::getenv("VERBENA_SURVEY_RDMA_CM") != nullptr) {
    scale.destroy("Channel", "connect by rdma_cm",
                  connect_all("connect by rdma_cm", {}, Setup::rdma_cm));
  }

  auto channels = connect_all("connect under a Poller", {.poller = poller}, Setup::tcp);
  scale.cycle("Messenger", "greet and echo", shared_page, [&](std::size_t n) {
    Messenger messenger(std::move(channels[n]));
    messenger.send(std::string_view("hello"));
    std::ignore = messenger.borrow();
    return messenger;
  });
}

/// The first `open` of a process starts the device.
void first_open() {
  for (int round = 0; round < 5; ++round) {
    in_processes(1, [](std::size_t) {
      Context context;
      const double us = microseconds_of([&] { context = open("shm0"); });
      print({"verbs", "open", "the first", us, {thread.name, thread.us()}});
    });
  }
}

}  // namespace

void survey_control() {
  first_open();
  at_two_scales("regions", 1000, many_regions);
  at_two_scales("MiB", 25, one_large_region);
  at_two_scales("objects", 300, many_queues);
  at_two_scales("peers", 50, many_channels);
}

}  // namespace verbena::bench
