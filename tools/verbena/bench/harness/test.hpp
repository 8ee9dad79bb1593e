#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "command.hpp"
#include "measure.hpp"

namespace verbena::bench {

/// What the user asked for.
struct Request {
  std::string test;
  std::vector<std::size_t> sizes;
  std::size_t window = 0;  ///< 0 leaves it to the test.
  bool owned_memory = true;
  bool live_payload = true;
  std::string device;  ///< Empty for the best one.
  Seconds duration{};  ///< For each size.
  std::string listen;
  std::string connect;
  bool json = false;
  bool cache_line = false;

  [[nodiscard]] std::string memory_name() const { return owned_memory ? "owned" : "caller"; }
  [[nodiscard]] std::string payload_name() const { return live_payload ? "live" : "idle"; }
};

/// Shows results: a table row as each one comes, or JSON at the end. With none it shows nothing.
class Report {
 public:
  explicit Report(const Request& request) : request_(request) {}

  void add(const std::string& device, std::size_t size, const Timing& timing);
  void finish() const;

 private:
  struct Row {
    std::string device;
    std::size_t size;
    Timing timing;
  };

  const Request& request_;
  std::vector<Row> rows_;
};

struct Test {
  std::string name;
  /// Starts or joins the processes, calls `measure` for each size, and adds the results.
  std::function<void(const Request&, Report&)> run;
  /// Used when the user names no size.
  std::vector<std::size_t> sweep = {8, 64, 512, 4096, 65536, 1 << 20};
  /// Refuses a size that is not in `sweep`.
  bool fixed_size = false;
  /// It has no use for memory that the library allocates, whatever `--memory` says.
  bool caller_memory_only = false;
};

/// The `bench` subcommand. The programs that time other libraries use it too, so that all take the
/// same options and print the same figures.
cli::Subcommand bench_subcommand(std::vector<Test> tests);

}  // namespace verbena::bench
