// A program from outside the project: one process sends a number, and another prints it.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <exception>

#include <verbena/verbena.hpp>

namespace vb = verbena;
using namespace std::chrono_literals;

int main() try {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) != 0) return 1;
  const bool is_child = fork() == 0;
  close(sockets[is_child ? 0 : 1]);

  const auto pd = vb::open("shm0").allocate_pd();
  auto number = pd.allocate<int>(1);
  std::uint16_t port = 0;
  if (is_child) {
    if (read(sockets[1], &port, sizeof port) != sizeof port) return 1;
    number[0] = 7471;
    vb::connect(pd, {"127.0.0.1", port}, 30s).send(number, 30s);
    return 0;
  }

  vb::Listener listener(pd, "127.0.0.1:0");
  port = listener.address().port;
  if (write(sockets[0], &port, sizeof port) != sizeof port) return 1;
  vb::Channel channel = listener.accept(30s);
  channel.receive(number, 30s);
  std::printf("received %d\n", number[0]);
  int status = 1;
  wait(&status);
  return status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
