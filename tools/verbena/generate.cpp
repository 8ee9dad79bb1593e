// `verbena generate`: the man page and the completion scripts, from the options that are declared.

#include <functional>
#include <map>
#include <print>

#include "generate/writers.hpp"
#include "subcommands.hpp"

namespace verbena::cli {
namespace {

class GenerateCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    std::vector<std::string> names;
    names.reserve(writers_.size());
    for (const auto& [name, writer] : writers_) names.push_back(name);
    arguments.add("WHAT", what_, "A shell to complete for, or the man page")
        .required()
        .one_of(names);
    outline_ = [arguments] { return arguments.outline_of_program(); };
  }

  int run() override {
    std::print("{}", writers_.at(what_)(outline_()));
    return 0;
  }

 private:
  std::map<std::string, std::string (*)(const Outline&)> writers_ = {{"bash", bash_completion},
                                                                     {"fish", fish_completion},
                                                                     {"man", man_page},
                                                                     {"zsh", zsh_completion}};
  std::string what_;
  std::function<Outline()> outline_;
};

}  // namespace

std::unique_ptr<Command> make_generate_command() { return std::make_unique<GenerateCommand>(); }

}  // namespace verbena::cli
