#include "bench/tests.hpp"
#include "subcommands.hpp"

namespace verbena::cli {

Subcommand make_bench_subcommand() {
  std::vector<bench::Test> tests;
  const auto add = [&](const std::vector<bench::Test>& family) { tests.append_range(family); };
  add(bench::channel_tests());
  add(bench::verbs_tests());
  add(bench::group_tests());
  add(bench::messenger_tests());
  return bench::bench_subcommand(std::move(tests));
}

}  // namespace verbena::cli
