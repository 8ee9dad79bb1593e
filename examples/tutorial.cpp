// The steps of docs/tutorial.md. Start the two sides of a step in either order:
//
//     tutorial send serve 127.0.0.1:7471
//     tutorial send call 127.0.0.1:7471
//
// The last step is a job:  verbena launch -n 4 -- tutorial job

#include <array>
#include <cstdint>
#include <iostream>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

// [open]
#include <verbena/verbena.hpp>

namespace vb = verbena;
using namespace std::chrono_literals;
// [end]

namespace {

// [connect]
vb::Channel accept_one(const vb::ProtectionDomain& pd, const vb::Address& address) {
  return vb::Listener(pd, address).accept();
}

vb::Channel connect_to(const vb::ProtectionDomain& pd, const vb::Address& address) {
  return vb::connect(pd, address, {.if_absent = vb::IfAbsent::retry}, 60s);
}
// [end]

// [send]
void serve_sum(const vb::ProtectionDomain& pd, const vb::Address& address) {
  auto channel = accept_one(pd, address);
  auto numbers = pd.allocate<int>(100);
  const std::size_t count = channel.receive(numbers).bytes / sizeof(int);
  const auto arrived = numbers.slice(0, count);
  numbers[0] = std::reduce(arrived.begin(), arrived.end());
  channel.send(numbers.slice(0, 1));
}

void call_sum(const vb::ProtectionDomain& pd, const vb::Address& address) {
  auto channel = connect_to(pd, address);
  std::vector<int> numbers{1, 2, 3, 4};
  auto region = pd.register_memory(numbers);
  channel.send(region);
  channel.receive(region);
  std::cout << "the sum is " << numbers[0] << '\n';
}
// [end]

// [remote]
struct Account {
  std::uint64_t balance;
  std::uint64_t visits;
};

void serve_accounts(const vb::ProtectionDomain& pd, const vb::Address& address) {
  auto accounts = pd.allocate<Account>(1000, vb::Remote::read | vb::Remote::atomic);
  for (Account& account : accounts) account.balance = 50;
  auto handle = pd.allocate<vb::RemoteSpan<Account>>(1);
  handle[0] = accounts.remote();

  auto channel = accept_one(pd, address);
  channel.send(handle);
  channel.receive();  // Sleeps until the client says that it is done.
}

vb::RemoteSpan<Account> receive_accounts(vb::Channel& channel) {
  auto handle = channel.pd().allocate<vb::RemoteSpan<Account>>(1);
  channel.receive(handle);
  return handle[0];
}

void call_account(const vb::ProtectionDomain& pd, const vb::Address& address) {
  auto channel = connect_to(pd, address);
  const auto accounts = receive_accounts(channel);
  auto copy = pd.allocate<Account>(1);
  channel.fetch_add(accounts[7].field(&Account::visits), 1);
  channel.read(copy, accounts[7]);
  channel.send({});
  std::cout << "balance " << copy[0].balance << ", visits " << copy[0].visits << '\n';
}
// [end]

// [scope]
void call_total(const vb::ProtectionDomain& pd, const vb::Address& address) {
  auto channel = connect_to(pd, address);
  const auto accounts = receive_accounts(channel);
  auto balances = pd.allocate<std::uint64_t>(accounts.size());
  channel.scope([&](vb::Scope& scope) {
    for (std::size_t i = 0; i < accounts.size(); ++i) {
      scope.read(balances.slice(i, 1), accounts[i].field(&Account::balance));
    }
  });
  channel.send({});
  std::cout << "the total is " << std::reduce(balances.begin(), balances.end()) << '\n';
}
// [end]

// [failure]
void serve_badly(const vb::ProtectionDomain& pd, const vb::Address& address) {
  auto channel = accept_one(pd, address);
  channel.receive();
  channel.abort();  // To the client, this is a crash.
}

void call_warily(const vb::ProtectionDomain& pd, const vb::Address& address) {
  auto channel = connect_to(pd, address);
  auto reply = pd.allocate<int>(1);
  try {
    channel.send({}, 60s);
    channel.receive(reply, 60s);
  } catch (const vb::Error& error) {
    if (error.code() != vb::Errc::peer_lost) throw;
    std::cout << "the server is gone\n";
    std::cerr << error.what() << '\n';
  }
}
// [end]

// [messages]
void serve_lengths(const vb::ProtectionDomain& pd, const vb::Address& address) {
  vb::Messenger client(accept_one(pd, address));
  std::vector<std::uint64_t> lengths;
  while (const auto message = client.borrow()) lengths.push_back(message->size());
  client.send(lengths);
  client.shutdown();
}

void call_lengths(const vb::ProtectionDomain& pd, const vb::Address& address) {
  vb::Messenger server(connect_to(pd, address));
  server.send(std::string_view("hello"));
  server.send(std::vector<float>(250'000));
  server.shutdown();
  std::array<std::uint64_t, 2> lengths{};
  if (server.receive(lengths)) std::cout << lengths[0] << " and " << lengths[1] << " bytes\n";
  while (server.borrow()) continue;  // Stays until the server has ended its stream too.
}
// [end]

// [poller]
/// Returns whether the client may send more.
bool echo(vb::Messenger& client) try {
  vb::Receipt next;
  while ((next = client.try_borrow()).has_message()) client.send(next.bytes(), 60s);
  return next.status != vb::Receipt::Status::end_of_stream;
} catch (const vb::Error& error) {
  std::cerr << error.what() << '\n';
  return false;
}

void serve_three(const vb::ProtectionDomain& pd, const vb::Address& address) {
  vb::Poller poller(pd);
  vb::Listener listener(pd, address, {.channel = {.poller = poller}});
  poller.watch(listener);

  std::map<std::uint64_t, vb::Messenger> clients;
  for (std::uint64_t admitted = 0; admitted < 3 || !clients.empty();) {
    const auto event = poller.wait();
    if (!event) continue;
    if (event->kind != vb::PollEvent::Kind::readable) {
      if (!echo(clients.at(event->token))) clients.erase(event->token);
    } else if (auto channel = listener.try_accept()) {
      channel->set_token(admitted);
      clients.emplace(admitted++, std::move(*channel));
    }
  }
}
// [end]

void call_thrice(const vb::ProtectionDomain& pd, const vb::Address& address) {
  std::array<vb::Messenger, 3> connections;
  for (auto& server : connections) server = vb::Messenger(connect_to(pd, address));
  for (char letter = 'a'; auto& server : connections) server.send(std::array{letter++});
  for (auto& server : connections) {
    if (std::array<char, 1> reply{}; server.receive(reply)) std::cout << reply[0];
    server.shutdown();
  }
  std::cout << '\n';
}

// [job]
void run_job() {
  auto node = vb::Node::join();
  const vb::Rank total = node.all_reduce(node.rank());
  if (node.rank() == 0) std::cout << node.size() << " ranks add up to " << total << '\n';
  node.barrier();
}
// [end]

struct Step {
  using Side = void(const vb::ProtectionDomain&, const vb::Address&);

  std::string_view name;
  Side* serve;
  Side* call;
};

constexpr std::array steps{
    Step{"send", serve_sum, call_sum},
    Step{"remote", serve_accounts, call_account},
    Step{"scope", serve_accounts, call_total},
    Step{"failure", serve_badly, call_warily},
    Step{"messages", serve_lengths, call_lengths},
    Step{"poller", serve_three, call_thrice},
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 1 && words[0] == "job") {
    run_job();
    return 0;
  }
  for (const Step& step : steps) {
    if (words.size() == 3 && words[0] == step.name && (words[1] == "serve" || words[1] == "call")) {
      // [open]
      const vb::ProtectionDomain pd = vb::open().allocate_pd();
      // [end]
      (words[1] == "serve" ? step.serve : step.call)(pd, words[2]);
      return 0;
    }
  }
  std::cerr << "usage: tutorial send|remote|scope|failure|messages|poller serve|call HOST:PORT\n"
               "       verbena launch -n 4 -- tutorial job\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
