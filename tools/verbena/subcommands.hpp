#pragma once

#include <memory>

#include "command.hpp"

/// Each subcommand has a file of its own, a line here and a line in main.cpp.
namespace verbena::cli {}  // namespace verbena::cli
