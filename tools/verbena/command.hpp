#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "outline.hpp"

// CLI11 takes long to compile, so command.cpp alone includes it.
namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace verbena::cli {

/// An option that has been declared, and may be narrowed further.
class Option {
 public:
  explicit Option(CLI::Option& option) : option_(&option) {}

  Option& required();
  Option& excludes(const Option& other);
  Option& one_of(const std::vector<std::string>& choices);
  Option& between(double least, double most);
  /// Accepts a unit after a number of bytes: `64K`, `64KiB` and `64kB` are all 65536.
  Option& byte_units();
  /// Names the value in the help: `--size BYTES`.
  Option& value_name(const std::string& name);

 private:
  CLI::Option* option_;
};

/// Where a subcommand declares what it takes. Each variable's value at that time is its default.
class Arguments {
 public:
  Arguments(CLI::App& app, std::span<char* const> program) : app_(&app), program_(program) {}

  /// `names` is like "-n,--ranks". A name without dashes is positional.
  Option add(const std::string& names, bool& flag, const std::string& help);
  Option add(const std::string& names, std::string& value, const std::string& help);
  Option add(const std::string& names, std::uint64_t& value, const std::string& help);
  Option add(const std::string& names, double& value, const std::string& help);

  /// A program and its arguments, which follow `--` and arrive untouched. Never empty.
  void add_program(std::vector<std::string>& words, const std::string& help);

  /// All that the program accepts. It is whole once a command runs.
  Outline outline_of_program() const;

 private:
  CLI::App* app_;
  std::span<char* const> program_;
};

class Command {
 public:
  virtual ~Command() = default;

  virtual void declare(Arguments& arguments) = 0;
  /// Returns the exit status. An exception is printed, and makes the status 1.
  virtual int run() = 0;
};

struct Subcommand {
  std::string name;
  std::string summary;
  std::unique_ptr<Command> command;
};

/// Parses the command line and runs the subcommand that it names. Misuse makes the status 2.
int run_program(const std::string& name, const std::string& summary,
                std::span<const Subcommand> subcommands, int argc, char** argv) noexcept;

}  // namespace verbena::cli
