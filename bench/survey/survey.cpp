#include "survey.hpp"

#include <nlohmann/json.hpp>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <map>
#include <print>

namespace verbena::bench {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

double kib_in(const char* file, std::string_view field) {
  std::ifstream words(file);
  for (std::string word; words >> word && word != field;) {
  }
  double kib = 0;
  words >> kib;
  return kib;
}

class RunCommand final : public cli::Command {
 public:
  void declare(cli::Arguments& arguments) override {
    std::vector<std::string> names(sections_.size());
    std::ranges::transform(sections_, names.begin(), [](const auto& each) { return each.first; });
    arguments.add("SECTION", section_, "What to time").required().one_of(names);
  }

  int run() override {
    sections_.at(section_)();
    return 0;
  }

 private:
  std::map<std::string, Step> sections_{
      {"verbs", survey_verbs}, {"channel", survey_channel}, {"messenger", survey_messenger},
      {"asio", survey_asio},   {"huge", survey_huge},       {"peers", survey_peers},
      {"ranks", survey_ranks}, {"control", survey_control}};
  std::string section_;
};

}  // namespace

void print(const Finding& finding) {
  const nlohmann::ordered_json line{
      {"interface", finding.interface}, {"operation", finding.operation},
      {"input", finding.input},         {"us", finding.us},
      {"limit", finding.limit.name},    {"limit_us", finding.limit.us},
      {"scale", finding.scale},         {"kib", finding.kib}};
  std::println("{}", line.dump());
  std::fflush(stdout);
}

double microseconds_of(const Step& step) {
  const auto start = Clock::now();
  step();
  return Microseconds(Clock::now() - start).count();
}

double median_of(int samples, const std::function<double()>& sample) {
  std::vector<double> values(static_cast<std::size_t>(samples));
  std::ranges::generate(values, sample);
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double typical_us(const Step& step, const std::function<std::uint64_t(std::uint64_t)>& agree) {
  constexpr double warm_up_us = 2000;
  constexpr double pass_us = 400;
  constexpr double long_us = 20'000;
  const auto pass = [&](std::uint64_t steps) {
    const double us = microseconds_of([&] {
      for (std::uint64_t i = 0; i < steps; ++i) step();
    });
    return us / static_cast<double>(steps);
  };

  pass(2);  // Touches every buffer.
  double us = pass(1);
  if (agree(us > long_us) != 0) return us;
  // The library's rings take longer to go round, and their first lap meets page faults.
  const auto start = Clock::now();
  const auto is_warm = [&] { return Clock::now() - start > Microseconds(warm_up_us); };
  for (std::uint64_t steps = 2; agree(is_warm()) == 0; steps *= 2) us = std::min(us, pass(steps));
  const std::uint64_t steps = agree(1 + static_cast<std::uint64_t>(pass_us / us));
  return median_of(5, [&] { return pass(steps); });
}

double memory_kib() {
  return kib_in("/proc/self/smaps_rollup", "Pss:") + kib_in("/proc/self/status", "VmPTE:");
}

void in_processes(std::size_t count, const std::function<void(std::size_t)>& body,
                  const Step& meanwhile) {
  for (std::size_t index = 0; index < count; ++index) {
    const pid_t child = ::fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (child > 0) continue;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body(index);
      ::_exit(0);
    } catch (const std::exception& error) {
      std::println(stderr, "{}", error.what());
      ::_exit(1);
    }
  }
  meanwhile();
  for (int status = 0; ::wait(&status) > 0;) {
    if (status != 0) throw std::runtime_error("a process of the survey has failed");
  }
}

void in_pair(const std::function<void(const ProtectionDomain&, Partner&)>& side) {
  in_processes(1, [&](std::size_t) {
    run_local_pair([&](Partner& partner) { side(open("shm0").allocate_pd(), partner); });
  });
}

}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena;
  const std::array subcommands{
      cli::Subcommand{"run", "Time one section", std::make_unique<bench::RunCommand>()}};
  return cli::run_program("survey", "Every operation beside its limit", subcommands, argc, argv);
}
