#include <algorithm>
#include <format>
#include <stdexcept>

#include "test.hpp"

namespace verbena::bench {
namespace {

constexpr std::uint64_t max_size = 256 << 20;
constexpr std::uint64_t max_window = 1024;
constexpr std::uint64_t max_bytes_in_flight = 16 * max_size;

class BenchCommand final : public cli::Command {
 public:
  explicit BenchCommand(std::vector<Test> tests) : tests_(std::move(tests)) {}

  void declare(cli::Arguments& arguments) override {
    std::vector<std::string> names(tests_.size());
    std::ranges::transform(tests_, names.begin(), &Test::name);
    arguments.add("TEST", request_.test, "What to time").required().one_of(names);
    arguments.add("--size", size_, "Of a message, as 4096 or 64K; without it, a sweep")
        .value_name("BYTES")
        .between(1, max_size)
        .byte_units();
    arguments.add("--memory", memory_, "Allocated by the library, or by its caller")
        .one_of({"owned", "caller"});
    arguments.add("--payload", payload_, "Write and check every byte, or touch none")
        .one_of({"live", "idle"});
    arguments.add("--device", request_.device, "Without it, the best one").value_name("NAME");
    arguments.add("--seconds", seconds_, "For each size").value_name("S").between(0.001, 86400);
    arguments.add("--window", window_, "Messages in flight; without it, by size")
        .value_name("N")
        .between(1, max_window);
    arguments.add("--json", request_.json, "Print JSON");
    const auto listen =
        arguments.add("--listen", request_.listen, "Be one side only, and wait for the other")
            .value_name("HOST:PORT");
    const auto connect =
        arguments.add("--connect", request_.connect, "Be one side only, and call the other")
            .value_name("HOST:PORT")
            .excludes(listen);
    arguments.add("--cache-line", request_.cache_line, "Also time a cache line, core to core")
        .excludes(listen)
        .excludes(connect);
  }

  int run() override {
    const Test& test = *std::ranges::find(tests_, request_.test, &Test::name);
    request_.sizes = sizes_for(test);
    request_.window = window_;
    request_.owned_memory = memory_ == "owned" && !test.caller_memory_only;
    request_.live_payload = payload_ == "live";
    request_.duration = Seconds(seconds_);

    Report report(request_);
    test.run(request_, report);
    report.finish();
    return 0;
  }

 private:
  [[nodiscard]] std::vector<std::size_t> sizes_for(const Test& test) const {
    if (size_ == 0) return test.sweep;
    if (test.fixed_size && !std::ranges::contains(test.sweep, size_)) {
      throw std::invalid_argument(
          std::format("{} works on {} bytes, not {}", test.name, test.sweep.front(), size_));
    }
    if (size_ * window_ > max_bytes_in_flight) {
      throw std::invalid_argument(std::format("--size times --window is past the limit of {} GiB",
                                              max_bytes_in_flight >> 30));
    }
    return {size_};
  }

  std::vector<Test> tests_;
  Request request_;
  std::uint64_t size_ = 0;
  std::uint64_t window_ = 0;
  std::string memory_ = "owned";
  std::string payload_ = "live";
  double seconds_ = 0.5;
};

}  // namespace

cli::Subcommand bench_subcommand(std::vector<Test> tests) {
  return {"bench", "Measure latency or throughput",
          std::make_unique<BenchCommand>(std::move(tests))};
}

}  // namespace verbena::bench
