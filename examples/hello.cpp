#include <iostream>

#include <verbena/verbena.hpp>
namespace vb = verbena;

int main(int argc, char** argv) {  // hello HOST:PORT [serve]
  if (argc < 2) return 2;
  auto pd = vb::open().allocate_pd();  // The best active port, or shm0 on a host with none.
  auto handle = pd.allocate<vb::RemoteSpan<int>>(1);
  if (argc > 2) {
    auto table = pd.allocate<int>(1000, vb::Remote::read);
    table[7] = 42;
    handle[0] = table.remote();
    auto channel = vb::Listener(pd, argv[1]).accept();
    channel.send(handle);
    channel.receive();  // The client reads while this side sleeps.
  } else {
    auto channel = vb::connect(pd, argv[1], {.if_absent = vb::IfAbsent::retry});
    auto value = pd.allocate<int>(1);
    channel.receive(handle);
    channel.read(value, handle[0][7]);  // One-sided.
    channel.send({});
    std::cout << value[0] << '\n';
  }
}
