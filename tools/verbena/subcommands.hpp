#pragma once

#include <memory>

#include "command.hpp"

/// Each subcommand has a file of its own, a line here and a line in main.cpp.
namespace verbena::cli {

Subcommand make_bench_subcommand();
std::unique_ptr<Command> make_devices_command();
std::unique_ptr<Command> make_doctor_command();
std::unique_ptr<Command> make_generate_command();
std::unique_ptr<Command> make_launch_command();
std::unique_ptr<Command> make_run_command();

}  // namespace verbena::cli
