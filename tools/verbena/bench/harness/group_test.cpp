#include "group_test.hpp"

#include <bit>
#include <format>

#include "os/widest_vectors.hpp"

namespace verbena::bench {
namespace {

double first_summand(std::uint64_t operation) { return static_cast<double>(operation % 1'000'003); }

// These count with an int, which converts to double in vector registers.

VERBENA_WIDEST_VECTORS void fill_series(double* values, int count, double first) {
  for (int i = 0; i < count; ++i) values[i] = first + i;
}

VERBENA_WIDEST_VECTORS bool is_series(const double* values, int count, double first, double step) {
  std::uint64_t differences = 0;
  for (int i = 0; i < count; ++i) {
    differences |=
        std::bit_cast<std::uint64_t>(values[i]) ^ std::bit_cast<std::uint64_t>(first + step * i);
  }
  return differences == 0;
}

}  // namespace

void fill_summands(std::span<double> values, std::uint64_t operation, std::size_t rank) {
  fill_series(values.data(), static_cast<int>(values.size()),
              first_summand(operation) + static_cast<double>(rank));
}

void check_sums(std::span<const double> sums, std::uint64_t operation, std::size_t ranks) {
  const auto size = static_cast<double>(ranks);
  const double first = size * (first_summand(operation) + (size - 1) / 2);
  if (is_series(sums.data(), static_cast<int>(sums.size()), first, size)) return;
  throw std::runtime_error(std::format("all-reduce {} gave a wrong sum", operation));
}

void refuse_pair_options(const Request& request) {
  if (request.listen.empty() && request.connect.empty() && !request.cache_line &&
      request.window == 0) {
    return;
  }
  throw std::invalid_argument(request.test +
                              " runs under a launcher, and takes no --listen, --connect, "
                              "--cache-line or --window");
}

Timing timing_over_ranks(std::vector<double> microseconds) {
  std::ranges::sort(microseconds);
  const std::size_t ranks = microseconds.size();
  return {
      .mean_us = std::reduce(microseconds.begin(), microseconds.end()) / static_cast<double>(ranks),
      .p50_us = microseconds[ranks / 2],
      .p99_us = microseconds[ranks * 99 / 100]};
}

}  // namespace verbena::bench
