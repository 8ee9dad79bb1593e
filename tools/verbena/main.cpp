#include <vector>

#include "command.hpp"
#include "subcommands.hpp"

int main(int argc, char** argv) {
  using namespace verbena::cli;
  std::vector<Subcommand> subcommands;
  subcommands.push_back({"devices", "List RDMA devices and their ports", make_devices_command()});
  subcommands.push_back(
      {"doctor", "Find what stops or slows Verbena, and say how to fix it", make_doctor_command()});
  subcommands.push_back(make_bench_subcommand());
  subcommands.push_back({"launch", "Start the ranks of a job on this host", make_launch_command()});
  subcommands.push_back(
      {"run", "Run an unmodified verbs program with shm0 among its devices", make_run_command()});
  subcommands.push_back(
      {"generate", "Print shell completion or the man page", make_generate_command()});
  return run_program("verbena", "RDMA for C++23, on any Linux host", subcommands, argc, argv);
}
