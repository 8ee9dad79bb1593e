#include <format>

#include "generate/writers.hpp"

namespace verbena::cli {
namespace {

/// What the command line's definition does not say.
constexpr std::string_view closing_sections = R"(.SH ENVIRONMENT
.TP
.B VERBENA_DEVICE
The device, as NAME or NAME:PORT.
.TP
.B VERBENA_GID_INDEX
The entry of the port's GID table.
.TP
.BR VERBENA_TRAFFIC_CLASS ", " VERBENA_SERVICE_LEVEL ", " VERBENA_PKEY
How the fabric treats the packets.
.TP
.BR VERBENA_SECRET ", " VERBENA_SECRET_FILE
The secret that peers must share, or the file that holds it.
.SH FILES
.TP
.I ~/.verbena\-secret
The secret, if no variable gives one. It is created on first use.
.SH EXIT STATUS
0 on success, 1 if something failed, and 2 if the command line is wrong.
A command that runs a program passes its status on.
.SH SEE ALSO
.BR ibv_devinfo (1),
.BR rdma (8)
)";

/// Text that cannot be taken for a request, with hyphens that can be pasted into a shell.
std::string roff(std::string_view text) { return "\\&" + escaped(text, "-"); }

std::string usage_of(const OptionOutline& option, std::string_view between_flags) {
  std::vector<std::string> flags;
  flags.reserve(option.flags.size());
  for (const std::string& flag : option.flags) flags.push_back("\\fB" + roff(flag) + "\\fR");
  std::string usage = joined(flags, between_flags);
  if (option.value.empty()) return usage;
  return std::format("{}{}\\fI{}\\fR", usage, usage.empty() ? "" : "\\ ", roff(option.value));
}

std::string synopsis_of(const std::string& name, const Outline& command) {
  std::string text = std::format(".SY \"{}\"\n", name);
  for (const OptionOutline& option : command.options) {
    const std::string usage = usage_of(option, "|");
    text += option.required ? usage + "\n" : "[" + usage + "]\n";
  }
  if (!command.program.empty()) text += "\\fB\\-\\-\\fR\\ \\fIPROGRAM\\fR\\ [\\fIARG\\fR...]\n";
  return text + ".YS\n";
}

std::string options_of(const Outline& command) {
  std::string text;
  for (const OptionOutline& option : command.options) {
    text += std::format(".TP\n{}\n{}.\n", usage_of(option, ", "), roff(option.help));
    if (!option.choices.empty()) {
      text += roff(std::format("One of: {}.\n", joined(option.choices, ", ")));
    }
    if (!option.default_value.empty()) {
      text += roff(std::format("The default is {}.\n", option.default_value));
    }
  }
  if (!command.program.empty()) {
    text += std::format(".TP\n\\fIPROGRAM\\fR\n{}.\n", roff(command.program));
  }
  return text;
}

}  // namespace

std::string man_page(const Outline& program) {
  std::string synopsis;
  std::string commands;
  for (const Outline& command : program.subcommands) {
    const std::string name = program.name + " " + command.name;
    synopsis += synopsis_of(name, command);
    commands += std::format(".SS {}\n{}.\n{}", name, roff(command.summary), options_of(command));
  }
  return std::format(
      ".TH VERBENA 1 \"\" \"{0} {1}\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n.SH SYNOPSIS\n{3}"
      ".SH OPTIONS\n{4}.SH COMMANDS\n{5}{6}",
      program.name, VERBENA_VERSION, program.summary, synopsis, options_of(program), commands,
      closing_sections);
}

}  // namespace verbena::cli
