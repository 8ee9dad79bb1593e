#include "preload/options.hpp"

#include <unistd.h>

#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <optional>

#include "os/text.hpp"
#include "preload/environment.hpp"
#include "shm/device.hpp"

namespace verbena::preload {
namespace {

/// Going on with another device than was asked for would make a test pass for the wrong reason.
[[noreturn]] void reject_variable(const char* name, std::string_view expected) {
  std::fputs(std::format("verbena: {} must be {}\n", name, expected).c_str(), stderr);
  ::_exit(2);
}

std::optional<std::uint64_t> number_in(const char* name, std::uint64_t most) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  const auto number = os::parse_digits<std::uint64_t>(value);
  if (!number || *number > most) {
    reject_variable(name, std::format("a whole number from 0 to {}", most));
  }
  return number;
}

ibv_mtu mtu_of(std::uint64_t bytes) {
  if (bytes < 256 || !std::has_single_bit(bytes)) {
    reject_variable(environment::mtu_bytes, "256, 512, 1024, 2048 or 4096");
  }
  return static_cast<ibv_mtu>(IBV_MTU_256 + std::countr_zero(bytes / 256));
}

/// Empty if no variable is set.
std::optional<shm::Settings> settings_from_environment() {
  std::optional<shm::Settings> settings;
  const auto changed = [&]() -> shm::Settings& {
    return settings ? *settings : settings.emplace();
  };
  using namespace environment;
  if (number_in(roce, 1) == 1U) changed().link_layer = IBV_LINK_LAYER_ETHERNET;
  if (const auto bytes = number_in(mtu_bytes, 4096)) changed().mtu = mtu_of(*bytes);
  if (const auto bytes = number_in(max_inline_bytes, most_inline_bytes)) {
    changed().max_inline_bytes = static_cast<std::uint32_t>(*bytes);
  }
  if (const auto time = number_in(delay_microseconds, longest_delay_microseconds)) {
    changed().delay = std::chrono::microseconds(*time);
  }
  if (const auto count = number_in(fail_after, shm::Settings::never)) changed().fail_after = *count;
  if (number_in(environment::explain, 1) == 1U) changed().explain = true;
  return settings;
}

/// Applies the settings on the first call. Returns whether failures are to be explained.
bool configure() {
  static const bool explains = [] {
    const auto settings = settings_from_environment();
    if (settings) shm::set_devices({&*settings, 1});
    return settings && settings->explain;
  }();
  return explains;
}

/// A program that links Verbena reaches the device without passing through the preload.
[[gnu::constructor]] void configure_at_load() { configure(); }

}  // namespace

std::vector<ibv_device*> embedded_devices() {
  configure();  // Another library's constructor may have run before this one's.
  return shm::devices();
}

void explain(std::string_view call, std::string_view why) {
  if (!configure()) return;
  std::fputs(std::format("verbena: process {}: {}: {}\n", ::getpid(), call, why).c_str(), stderr);
}

}  // namespace verbena::preload
