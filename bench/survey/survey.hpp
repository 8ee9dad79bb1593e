#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "bench/session.hpp"

/// Times every public operation on inputs that nothing was tuned for, each beside the least that
/// the machine needs for the same work. `scripts/survey` ranks the lines that it prints.
namespace verbena::bench {

using Step = std::function<void()>;

/// The time of a bare equivalent.
struct Limit {
  std::string_view name;
  double us = 0;
};

struct Finding {
  std::string_view interface;
  std::string operation;
  std::string input;
  double us = 0;
  Limit limit;
  /// For a finding that is also taken at a tenth or at ten times the scale: how many of `input`.
  /// The times are then for all of them.
  std::size_t scale = 0;
  double kib = 0;
};

/// As one line of JSON.
void print(const Finding& finding);

double microseconds_of(const Step& step);
double median_of(int samples, const std::function<double()>& sample);

/// The median time of a step, in about 5 ms, or in three steps if they are longer. Several
/// processes call it together, and `agree` gives them all the leader's argument.
double typical_us(const Step& step,
                  const std::function<std::uint64_t(std::uint64_t)>& agree = std::identity());
inline double typical_us(const Step& step, Partner& partner) {
  return typical_us(step, [&](std::uint64_t value) { return partner.from_leader(value); });
}

/// This process's share of the pages that it maps, and its page tables.
double memory_kib();

/// Runs `body(index)` in each of `count` new processes, and `meanwhile` in this one, which must
/// have no threads yet. Throws if one of them fails.
void in_processes(
    std::size_t count, const std::function<void(std::size_t)>& body, const Step& meanwhile = [] {});

/// Runs `side` in two new processes on two cores, each with a new domain on `shm0`.
void in_pair(const std::function<void(const ProtectionDomain&, Partner&)>& side);

/// An echo on one of `count` channels that share a poller, all with a receive waiting.
void time_asio_peers(const ProtectionDomain& pd, Partner& partner, std::size_t count);

// The sections.

void survey_verbs();
void survey_channel();
void survey_messenger();
void survey_asio();
void survey_huge();
void survey_peers();
void survey_ranks();
void survey_control();

}  // namespace verbena::bench
