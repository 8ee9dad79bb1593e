#include "support/device.hpp"

#include <cstdlib>
#include <utility>

namespace verbena::test {
namespace {

void set_variable(const std::string& name, const std::optional<std::string>& value) {
  if (value) {
    setenv(name.c_str(), value->c_str(), 1);
  } else {
    unsetenv(name.c_str());
  }
}

}  // namespace

const std::string& device_name() {
  static const std::string name(open().device().name());
  return name;
}

ScopedVariable::ScopedVariable(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  set_variable(name_, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, before_); }

Imitation::Imitation(std::initializer_list<shm::Settings> devices) {
  shm::set_devices({devices.begin(), devices.size()});
}

Imitation::~Imitation() {
  const shm::Settings shm0;
  shm::set_devices({&shm0, 1});
}

ibv_gid_entry gid_entry(std::uint32_t index, const char* address, GidType type) {
  const std::optional<Gid> gid = Gid::parse(address);
  EXPECT_TRUE(gid) << address << " is no address";
  return {gid.value_or(Gid{}).native(), index, 1, static_cast<std::uint32_t>(type)};
}

}  // namespace verbena::test
