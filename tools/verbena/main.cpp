#include <vector>

#include "command.hpp"
#include "subcommands.hpp"

int main(int argc, char** argv) {
  using namespace verbena::cli;
  std::vector<Subcommand> subcommands;
  return run_program("verbena", "RDMA for C++20, on any Linux host", subcommands, argc, argv);
}
