#include <nlohmann/json.hpp>

#include <cstdio>
#include <print>

#include "test.hpp"

namespace verbena::bench {
namespace {

double messages_per_second(const Timing& timing) { return 1e6 / timing.mean_us; }

}  // namespace

void Report::add(const std::string& device, std::size_t size, const Timing& timing) {
  rows_.push_back({device, size, timing});
  if (request_.json) return;
  if (rows_.size() == 1) {
    std::println("{} on {}, {} memory, {} payload", request_.test, device, request_.memory_name(),
                 request_.payload_name());
    std::println("{:>10} {:>11} {:>11} {:>11} {:>12} {:>9}{}", "bytes", "mean us", "p50 us",
                 "p99 us", "messages/s", "GB/s", request_.cache_line ? "  cache line ns" : "");
  }
  const double rate = messages_per_second(timing);
  std::print("{:>10} {:>11.3f} {:>11.3f} {:>11.3f} {:>12.0f} {:>9.3f}", size, timing.mean_us,
             timing.p50_us, timing.p99_us, rate, rate * static_cast<double>(size) / 1e9);
  if (request_.cache_line) {
    std::print("{:>8.0f}{:>7.0f}", timing.cache_line_before_ns, timing.cache_line_after_ns);
  }
  std::println();
  std::fflush(stdout);
}

void Report::finish() const {
  if (!request_.json || rows_.empty()) return;
  nlohmann::ordered_json objects;
  for (const auto& [device, size, timing] : rows_) {
    objects.push_back({{"test", request_.test},
                       {"device", device},
                       {"size", size},
                       {"memory", request_.memory_name()},
                       {"payload", request_.payload_name()},
                       {"mean_us", timing.mean_us},
                       {"p50_us", timing.p50_us},
                       {"p99_us", timing.p99_us},
                       {"messages_per_s", messages_per_second(timing)}});
    if (request_.cache_line) {
      objects.back()["cache_line_ns"] = {timing.cache_line_before_ns, timing.cache_line_after_ns};
    }
  }
  std::println("{}", objects.dump(2));
}

}  // namespace verbena::bench
