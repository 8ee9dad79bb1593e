#pragma once

#include <string>
#include <vector>

namespace verbena::cli {

/// An option as it was declared, for those who describe it.
struct OptionOutline {
  std::vector<std::string> flags;  ///< With their dashes. None if it is positional.
  std::string value;               ///< The name of its value. Empty if it takes none.
  std::vector<std::string> choices;
  std::string default_value;
  std::string help;
  bool required = false;
};

/// The program, or one of its subcommands.
struct Outline {
  std::string name;
  std::string summary;
  std::vector<OptionOutline> options;
  /// What `-- PROGRAM` is for. Empty if it takes none.
  std::string program;
  std::vector<Outline> subcommands;
};

}  // namespace verbena::cli
