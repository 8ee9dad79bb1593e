#include "command.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <format>
#include <print>
#include <string_view>

namespace verbena::cli {
namespace {

constexpr int failure_status = 1;
constexpr int misuse_status = 2;
constexpr std::string_view program_footer = "After the options:\n  -- PROGRAM [ARG...]         ";

/// Library errors already begin with the library's name.
void complain(std::string_view program, std::string_view message) noexcept {
  if (!message.starts_with(program)) {
    std::fprintf(stderr, "%.*s: ", static_cast<int>(program.size()), program.data());
  }
  std::fprintf(stderr, "%.*s\n", static_cast<int>(message.size()), message.data());
}

/// CLI11 would read 0100 as octal.
std::string without_leading_zeros(std::string text) {
  while (text.size() > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9') text.erase(0, 1);
  return text;
}

OptionOutline outline_of(const CLI::Option& option) {
  OptionOutline outline{.default_value = option.get_default_str(),
                        .help = option.get_description(),
                        .required = option.get_required()};
  for (const std::string& name : option.get_snames()) outline.flags.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) outline.flags.push_back("--" + name);
  if (option.get_items_expected_max() == 0) return outline;

  // CLI11 gives the choices only as part of the value's name: "BYTES:{256,512}".
  const std::string type = option.get_type_name();
  const std::size_t brace = type.find(":{");
  outline.value = option.get_positional() ? option.get_name() : type.substr(0, brace);
  if (brace != std::string::npos) {
    outline.choices = CLI::detail::split(type.substr(brace + 2, type.size() - brace - 3), ',');
    if (outline.value.empty()) outline.value = CLI::detail::join(outline.choices, "|");
  }
  return outline;
}

Outline outline_of(const CLI::App& app) {
  Outline outline{.name = app.get_name(), .summary = app.get_description()};
  for (const CLI::Option* option : app.get_options())
    outline.options.push_back(outline_of(*option));
  if (app.get_allow_extras()) outline.program = app.get_footer().substr(program_footer.size());
  for (const CLI::App* subcommand : app.get_subcommands({})) {
    outline.subcommands.push_back(outline_of(*subcommand));
  }
  return outline;
}

}  // namespace

Option& Option::required() {
  option_->required();
  return *this;
}

Option& Option::excludes(const Option& other) {
  option_->excludes(other.option_);
  return *this;
}

Option& Option::one_of(const std::vector<std::string>& choices) {
  option_->check(CLI::IsMember(choices))->type_name("");
  return *this;
}

Option& Option::between(double least, double most) {
  // Unlike CLI::Range, this refuses NaN.
  option_->check([least, most](const std::string& text) {
    double value = 0;
    if (CLI::detail::lexical_cast(text, value) && value >= least && value <= most) {
      return std::string();
    }
    return std::format("{} is not a number from {} to {}", text, least, most);
  });
  return *this;
}

Option& Option::byte_units() {
  option_->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""));
  option_->transform(without_leading_zeros);  // The last one added runs first.
  return *this;
}

Option& Option::value_name(const std::string& name) {
  option_->type_name(name);
  return *this;
}

Option Arguments::add(const std::string& names, bool& flag, const std::string& help) {
  return Option(*app_->add_flag(names, flag, help));
}

Option Arguments::add(const std::string& names, std::string& value, const std::string& help) {
  // An empty value is mostly an unset shell variable, and would pass for the option's absence.
  const auto not_empty = [](const std::string& text) {
    return std::string(text.empty() ? "the value is empty" : "");
  };
  return Option(*app_->add_option(names, value, help)->check(not_empty)->capture_default_str());
}

Option Arguments::add(const std::string& names, std::uint64_t& value, const std::string& help) {
  CLI::Option* option = app_->add_option(names, value, help)->transform(without_leading_zeros);
  return Option(value == 0 ? *option : *option->capture_default_str());
}

Option Arguments::add(const std::string& names, double& value, const std::string& help) {
  return Option(*app_->add_option(names, value, help)->capture_default_str());
}

void Arguments::add_program(std::vector<std::string>& words, const std::string& help) {
  words.assign(program_.begin(), program_.end());
  app_->footer(std::string(program_footer) + help);
  app_->allow_extras()->callback([app = app_, &words] {
    const std::vector<std::string> extras = app->remaining();
    if (!extras.empty() && extras.front().starts_with('-')) throw CLI::ExtrasError(extras);
    if (words.empty() || !extras.empty()) {
      throw CLI::ValidationError("name the program after two dashes: -- PROGRAM [ARG...]");
    }
  });
}

Outline Arguments::outline_of_program() const { return outline_of(*app_->get_parent()); }

int run_program(const std::string& name, const std::string& summary,
                std::span<const Subcommand> subcommands, int argc, char** argv) noexcept {
  try {
    // CLI11 would split a word such as "[a,b]", so it never sees another program's arguments.
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view("--"));
    const std::span program(dashes == end ? end : dashes + 1, end);

    CLI::App app(summary, name);
    app.set_version_flag("--version", name + " " VERBENA_VERSION);
    app.require_subcommand(0, 1);
    for (const Subcommand& subcommand : subcommands) {
      Arguments arguments(*app.add_subcommand(subcommand.name, subcommand.summary), program);
      subcommand.command->declare(arguments);
    }
    try {
      app.parse(static_cast<int>(dashes - argv), argv);
      const auto chosen = app.get_subcommands();
      if (!program.empty() && (chosen.empty() || !chosen.front()->get_allow_extras())) {
        throw CLI::ExtrasError(std::vector<std::string>(program.begin(), program.end()));
      }
    } catch (const CLI::Success& request) {
      return app.exit(request);
    } catch (const CLI::ParseError& error) {
      complain(name, std::format("{}\nRun with --help to see what is accepted.", error.what()));
      return misuse_status;
    }
    for (const Subcommand& subcommand : subcommands) {
      if (app.got_subcommand(subcommand.name)) return subcommand.command->run();
    }
    std::print(stderr, "{}", app.help());
    return misuse_status;
  } catch (const std::exception& error) {
    complain(name, error.what());
    return failure_status;
  }
}

}  // namespace verbena::cli
