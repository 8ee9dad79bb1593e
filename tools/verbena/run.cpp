// `verbena run`: a program that knows nothing of Verbena, with shm0 among its RDMA devices.

#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <format>
#include <memory>
#include <optional>
#include <print>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "os/text.hpp"
#include "preload/environment.hpp"
#include "subcommands.hpp"

namespace verbena::cli {
namespace {

namespace environment = preload::environment;

/// The build tree and an installation have one layout, so the preload is found from this program.
std::string preload_folder() {
  using Path = std::unique_ptr<char, decltype([](char* path) { std::free(path); })>;
  const Path self(::realpath("/proc/self/exe", nullptr));
  if (!self) throw std::runtime_error("cannot find this program's own file; is /proc mounted?");
  const std::string_view file = self.get();
  return std::format("{}/{}", file.substr(0, file.rfind('/')), VERBENA_BIN_TO_LIB);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Sets a variable to two lists of its kind, either of which may be empty.
void set_list(const char* name, const std::string& first, const std::string& second) {
  const char* separator = first.empty() || second.empty() ? "" : ":";
  ::setenv(name, (first + separator + second).c_str(), 1);
}

void set_number(const char* name, std::optional<std::uint64_t> number) {
  if (number) {
    ::setenv(name, std::to_string(*number).c_str(), 1);
  } else {
    ::unsetenv(name);  // An enclosing `verbena run` may have set it.
  }
}

void arrange_preload() {
  const std::string folder = preload_folder();
  std::string library = folder + "/" VERBENA_PRELOAD_FILE;
  if (::access(library.c_str(), R_OK) != 0) {
    throw std::runtime_error(std::format("cannot read {}: {}", library, std::strerror(errno)));
  }
  if (folder.find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(std::format(
        "the dynamic linker cannot preload from {}, whose name has a colon or semicolon", folder));
  }
  if (folder.contains(' ')) {  // It separates entries of LD_PRELOAD alone.
    set_list("LD_LIBRARY_PATH", variable("LD_LIBRARY_PATH"), folder);
    library = VERBENA_PRELOAD_FILE;
  }
  set_list("LD_PRELOAD", variable("LD_PRELOAD"), library);
  // AddressSanitizer wants to be loaded first lest another library take over malloc. This does not.
  set_list("ASAN_OPTIONS", "verify_asan_link_order=0", variable("ASAN_OPTIONS"));
}

std::uint64_t microseconds_in(std::string_view time) {
  double number = 0;
  const auto [rest, error] = std::from_chars(time.begin(), time.end(), number);
  const std::string_view unit(rest, time.end());
  const double scale = unit == "us" ? 1 : unit == "ms" ? 1e3 : unit == "s" ? 1e6 : 0;
  const double microseconds = std::ceil(number * scale);
  const bool in_range = number >= 0 && microseconds <= environment::longest_delay_microseconds;
  if (error != std::errc{} || (scale == 0 && time != "0") || !in_range) {
    throw std::invalid_argument("--delay takes a time up to 60s with its unit: 50us, 1.5ms or 2s");
  }
  return static_cast<std::uint64_t>(microseconds);
}

std::uint64_t count_in(std::string_view text) {
  if (const auto count = os::parse_digits<std::uint64_t>(text)) return *count;
  throw std::invalid_argument("--fail-after takes a whole number of requests");
}

class Run final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--like", like_, "The link layer and GID table to imitate")
        .one_of({"ib", "roce"});
    arguments.add("--mtu", mtu_bytes_, "The port's active MTU")
        .one_of({"256", "512", "1024", "2048", "4096"})
        .value_name("BYTES");
    arguments.add("--max-inline", max_inline_bytes_, "The most that a queue pair may inline")
        .between(0, environment::most_inline_bytes)
        .value_name("BYTES");
    arguments.add("--delay", delay_, "Start each request this late: 50us, 1.5ms, 2s")
        .value_name("TIME");
    arguments
        .add("--fail-after", fail_after_,
             "Each queue pair carries N requests; the next fails as if its peer had gone")
        .value_name("N");
    arguments.add("--explain", explain_, "Say on standard error why a call or completion failed");
    arguments.add_program(program_, "A dynamically linked program that uses libibverbs");
  }

  /// Becomes the program, so that its exit status, its signals and its process id are the same.
  int run() override {
    const auto only_if = [](bool given, auto number) {
      return given ? std::optional<std::uint64_t>(number()) : std::nullopt;
    };
    const auto one = [] { return 1; };
    set_number(environment::roce, only_if(like_ == "roce", one));
    set_number(environment::mtu_bytes, mtu_bytes_);
    set_number(environment::max_inline_bytes, max_inline_bytes_);
    set_number(environment::delay_microseconds,
               only_if(!delay_.empty(), [&] { return microseconds_in(delay_); }));
    set_number(environment::fail_after,
               only_if(!fail_after_.empty(), [&] { return count_in(fail_after_); }));
    set_number(environment::explain, only_if(explain_, one));
    arrange_preload();

    std::vector<char*> words;
    words.reserve(program_.size() + 1);
    for (std::string& word : program_) words.push_back(word.data());
    words.push_back(nullptr);
    ::execvp(words.front(), words.data());
    const int error = errno;
    std::println(stderr, "verbena: cannot run {:?}: {}", program_.front(), std::strerror(error));
    return error == ENOENT ? 127 : 126;  // As a shell does.
  }

 private:
  std::string like_ = "ib";
  std::uint64_t mtu_bytes_ = 4096;
  std::uint64_t max_inline_bytes_ = environment::most_inline_bytes;
  std::string delay_;
  std::string fail_after_;
  bool explain_ = false;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<Run>(); }

}  // namespace verbena::cli
