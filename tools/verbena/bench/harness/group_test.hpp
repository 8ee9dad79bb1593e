#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "pages.hpp"
#include "test.hpp"

/// The tests in which all ranks of a job take part. A launcher starts them, and rank 0 prints.
namespace verbena::bench {

/// One rank of a library. Constructing it joins the job.
template <class G>
concept Group = requires(G group, const Request& request, std::span<double> values) {
  G(request);
  { group.device_name() } -> std::convertible_to<std::string>;
  { group.rank() } -> std::same_as<std::size_t>;
  { group.size() } -> std::same_as<std::size_t>;
  /// The library's own memory, for `--memory owned`.
  { group.allocate(std::size_t{}) } -> std::same_as<std::shared_ptr<double>>;
  group.barrier();
  group.sum(values);
};

/// Summands whose sums are exact, and differ from one operation to the next.
void fill_summands(std::span<double> values, std::uint64_t operation, std::size_t rank);
void check_sums(std::span<const double> sums, std::uint64_t operation, std::size_t ranks);

template <Group G>
class BarrierWorkload final : public Workload {
 public:
  BarrierWorkload(G& group, const Request& /*request*/, std::size_t /*bytes*/) : group_(group) {}

  [[nodiscard]] Metering metering() const override { return {}; }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    watch.start();
    for (std::uint64_t i = 0; i < count; ++i) {
      group_.barrier();
      watch.tick();
    }
    watch.stop();
  }

 private:
  G& group_;
};

/// Sums doubles in place.
template <Group G>
class AllReduceWorkload final : public Workload {
 public:
  AllReduceWorkload(G& group, const Request& request, std::size_t bytes)
      : group_(group),
        live_(request.live_payload),
        count_(bytes / sizeof(double)),
        buffers_(live_ ? 16 : 1) {
    if (bytes % sizeof(double) != 0) {
      throw std::invalid_argument("all-reduce sums doubles, so --size must be a multiple of 8");
    }
    if (request.owned_memory) {
      memory_ = group.allocate(buffers_ * count_);
    } else {
      const auto pages = std::make_shared<Pages>(buffers_ * bytes);
      memory_ = {pages, reinterpret_cast<double*>(pages->bytes().data())};
    }
    std::fill_n(memory_.get(), buffers_ * count_, 0.0);
  }

  [[nodiscard]] Metering metering() const override { return {.warm_up_operations = buffers_}; }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    watch.start();
    for (const std::uint64_t end = operation_ + count; operation_ < end; ++operation_) {
      const std::span values(memory_.get() + (operation_ & (buffers_ - 1)) * count_, count_);
      if (live_) fill_summands(values, operation_, group_.rank());
      group_.sum(values);
      if (live_) check_sums(values, operation_, group_.size());
      watch.tick();
    }
    watch.stop();
  }

 private:
  G& group_;
  bool live_;
  std::size_t count_;
  std::size_t buffers_;
  std::shared_ptr<double> memory_;
  std::uint64_t operation_ = 0;
};

/// Throws for the options that only a test of two sides has.
void refuse_pair_options(const Request& request);
/// The mean and percentiles of one time for each rank.
Timing timing_over_ranks(std::vector<double> microseconds);

template <Group G, template <class> class W>
void run_group(const Request& request, Report& report) {
  refuse_pair_options(request);
  G group(request);
  const auto agree = [&](std::uint64_t wish) {
    double agreed = group.rank() == 0 ? static_cast<double>(wish) : 0;
    group.sum({&agreed, 1});
    return static_cast<std::uint64_t>(agreed);
  };
  for (const std::size_t bytes : request.sizes) {
    W<G> workload(group, request, bytes);
    const Timing timing = measure(workload, request.duration, {agree});
    if (group.rank() == 0) report.add(group.device_name(), bytes, timing);
  }
}

/// Joins once. Each rank's time includes its wait for the launcher to start the others.
template <Group G>
void run_join(const Request& request, Report& report) {
  refuse_pair_options(request);
  const auto start = Clock::now();
  G group(request);
  const std::chrono::duration<double, std::micro> taken = Clock::now() - start;
  std::vector<double> times(group.size());
  times[group.rank()] = taken.count();
  group.sum(times);
  if (group.rank() == 0) report.add(group.device_name(), 0, timing_over_ranks(std::move(times)));
}

template <Group G>
std::vector<Test> tests_of_group() {
  return {{"barrier", run_group<G, BarrierWorkload>, {0}, true},
          {"all-reduce", run_group<G, AllReduceWorkload>},
          {"join", run_join<G>, {0}, true}};
}

}  // namespace verbena::bench
