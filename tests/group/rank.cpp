// A rank for launchers_test.py. It joins as often as its arguments say, and prints what it learnt.

#include <unistd.h>

#include <cstdio>
#include <string>

#include <verbena/group/node.hpp>

int main(int argc, char** argv) try {
  using namespace verbena;
  const std::chrono::seconds timeout(argc > 2 ? std::stoi(argv[2]) : 60);
  for (int joins = argc > 1 ? std::stoi(argv[1]) : 1; joins > 0; --joins) {
    Node node = Node::join({.timeout = timeout});
    std::printf("rank %zu of %zu: %zu\n", node.rank(), node.size(), node.all_reduce(node.rank()));
    std::fflush(stdout);
    node.barrier();
    if (joins == 1 && node.rank() == 1) ::_exit(0);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
