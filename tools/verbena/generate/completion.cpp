#include <format>

#include "generate/writers.hpp"

namespace verbena::cli {
namespace {

bool takes_file(const OptionOutline& option) { return option.value == "FILE"; }

std::string choices_of(const OptionOutline& option) { return joined(option.choices, " "); }

/// The body of a bash `case` branch, which finds the candidates for one command.
std::string bash_candidates(const Outline& command) {
  std::string after_flags;
  std::vector<std::string> flags;
  std::vector<std::string> words;
  words.reserve(command.subcommands.size());
  for (const Outline& subcommand : command.subcommands) words.push_back(subcommand.name);
  for (const OptionOutline& option : command.options) {
    flags.append_range(option.flags);
    if (option.flags.empty()) {
      words.push_back(choices_of(option));
    } else if (!option.value.empty()) {
      after_flags +=
          std::format("        {}) {} ;;\n", joined(option.flags, " | "),
                      takes_file(option) ? "compopt -o default"
                                         : std::format("words='{}'", choices_of(option)));
    }
  }
  if (!command.program.empty()) flags.emplace_back("--");
  return std::format(
      "      case $previous in\n{}"
      "        *) [[ $current == -* ]] && words='{}' || words='{}' ;;\n"
      "      esac\n      ;;\n",
      after_flags, joined(flags, " "), joined(words.empty() ? flags : words, " "));
}

std::string fish_quoted(std::string_view text) { return std::format("'{}'", escaped(text, "\\'")); }

std::string fish_options(const std::string& start, const Outline& command) {
  std::string lines;
  for (const OptionOutline& option : command.options) {
    lines += start;
    for (const std::string& flag : option.flags) {
      lines += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
    }
    if (!option.flags.empty() && !option.value.empty())
      lines += takes_file(option) ? " -rF" : " -x";
    if (!option.choices.empty()) lines += " -a " + fish_quoted(choices_of(option));
    lines += std::format(" -d {}\n", fish_quoted(option.help));
  }
  return lines;
}

std::string zsh_quoted(std::string_view text) {
  return std::format("\"{}\"", escaped(text, "\\\"$`"));
}

/// Specifications for `_arguments`, each on a continued line.
std::string zsh_options(const Outline& command) {
  std::string lines;
  const auto add = [&](const std::string& text) { lines += " \\\n    " + zsh_quoted(text); };
  for (const OptionOutline& option : command.options) {
    std::string action = takes_file(option) ? "_files" : " ";
    if (!option.choices.empty()) action = std::format("({})", choices_of(option));
    const std::string value =
        option.value.empty() ? "" : std::format(":{}:{}", escaped(option.value, ":"), action);
    if (option.flags.empty()) add(value);
    for (const std::string& flag : option.flags) {
      const bool joins = !value.empty() && flag.starts_with("--");
      add(std::format("{}{}[{}]{}", flag, joins ? "=" : "", escaped(option.help, "[]"), value));
    }
  }
  return lines;
}

}  // namespace

std::string bash_completion(const Outline& program) {
  std::string branches;
  for (const Outline& command : program.subcommands) {
    branches += std::format("    {})\n{}", command.name, bash_candidates(command));
  }
  return std::format(R"sh(# shellcheck shell=bash
_{0}() {{
  local current=$2 previous=$3 words='' i
  COMPREPLY=()
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${{COMP_WORDS[i]}} == -- ]] || continue
    # Another program's command line follows.
    if declare -F _command_offset >/dev/null; then
      _command_offset $((i + 1))
    elif ((i + 1 == COMP_CWORD)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$current")
    else
      compopt -o default
    fi
    return
  done
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  case ${{COMP_WORDS[COMP_CWORD > 1]}} in
{1}    {0} | */{0})
{2}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -F _{0} {0}
)sh",
                     program.name, branches, bash_candidates(program));
}

std::string fish_completion(const Outline& program) {
  const std::string complete = "complete -c " + program.name;
  const std::string at_top = complete + " -n __fish_use_subcommand";
  std::string script = std::format(R"sh(function __{0}_in
    set -l words (commandline -opc)
    test "$words[2]" = $argv[1]; and not contains -- -- $words
end
function __{0}_program
    set -l words (commandline -opc)
    set -l dashes (contains -i -- -- $words); or return
    set -e words[1..$dashes]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
end
{1} -f -a '(__{0}_program)'
{2})sh",
                                   program.name, complete, fish_options(at_top, program));
  for (const Outline& command : program.subcommands) {
    script += std::format("{} -a {} -d {}\n", at_top, command.name, fish_quoted(command.summary));
    script += fish_options(std::format("{} -n '__{}_in {}'", complete, program.name, command.name),
                           command);
  }
  return script;
}

std::string zsh_completion(const Outline& program) {
  std::string commands;
  std::string branches;
  for (const Outline& command : program.subcommands) {
    commands += std::format("  {}\n", zsh_quoted(command.name + ":" + command.summary));
    branches += std::format("  {}) _arguments{} ;;\n", command.name, zsh_options(command));
  }
  return std::format(R"sh(#compdef {0}
local state line dashes=${{words[(i)--]}}
local -a subcommands=(
{1})
if ((dashes < CURRENT)); then  # Another program's command line follows.
  shift $dashes words
  ((CURRENT -= dashes))
  _normal
  return
fi
_arguments{2} \
    ': :{{_describe subcommand subcommands}}' '*:: :->options' && return
[[ $state == options ]] && case $words[1] in
{3}esac
)sh",
                     program.name, commands, zsh_options(program), branches);
}

}  // namespace verbena::cli
