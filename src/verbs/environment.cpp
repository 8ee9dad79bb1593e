#include "verbs/environment.hpp"

#include <format>

#include "os/text.hpp"
#include "verbs/failure.hpp"

namespace verbena::detail {
namespace {

template <class Number>
void default_from(std::optional<Number>& setting, const char* variable, std::uint32_t max) {
  const std::string_view text = os::environment_variable(variable);
  if (setting || text.empty()) return;
  const auto number = os::parse_number(text, max);
  if (!number) {
    fail(Errc::invalid_argument, "opening a device",
         std::format("{} is \"{}\", which is not a number from 0 to {}", variable, text, max),
         "Correct it or unset it.");
  }
  setting = static_cast<Number>(*number);
}

}  // namespace

ContextOptions with_environment(ContextOptions options) {
  default_from(options.gid_index, "VERBENA_GID_INDEX", 255);
  default_from(options.route.traffic_class, "VERBENA_TRAFFIC_CLASS", 255);
  default_from(options.route.service_level, "VERBENA_SERVICE_LEVEL", 15);
  default_from(options.route.pkey, "VERBENA_PKEY", 0xffff);
  return options;
}

}  // namespace verbena::detail
