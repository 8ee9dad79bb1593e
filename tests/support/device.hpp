#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <verbena/verbs/context.hpp>
#include <verbena/verbs/protection_domain.hpp>

#include "shm/device.hpp"

namespace verbena::test {

/// A deadline for what should happen at once: long enough for a loaded, emulated machine.
inline constexpr std::chrono::seconds patience{30};

/// The device under test: the one that `verbena::open()` picks, so `VERBENA_DEVICE` sets it.
const std::string& device_name();

/// A fixture with a domain on the device under test. Derive a suite from it, write `TEST_P`s, and
/// instantiate it with `VERBENA_ON_DEVICE`; the name of each case then ends with the device's.
class DeviceTest : public ::testing::TestWithParam<std::string> {
 protected:
  /// A fresh context, such as a child process needs.
  static Context open_device() { return open(device_name()); }

  bool on_shm0() const { return context.device().is_embedded(); }
  /// It departs from the specification in the ways that docs/devices.md lists.
  bool on_soft_roce() const { return context.device().name().starts_with("rxe"); }

  Context context = open_device();
  ProtectionDomain pd = context.allocate_pd();
};

/// Sets an environment variable, or unsets it, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

/// Replaces `shm0` with these embedded devices until the end of the scope, and hides
/// `VERBENA_DEVICE`. The host's real devices stay in the list, so open imitations by name.
class Imitation {
 public:
  Imitation(std::initializer_list<shm::Settings> devices);
  Imitation(const Imitation&) = delete;
  Imitation& operator=(const Imitation&) = delete;
  ~Imitation();

 private:
  ScopedVariable device_{"VERBENA_DEVICE", std::nullopt};
};

/// An entry for `shm::Settings::gids`, from an IPv4 or IPv6 address.
ibv_gid_entry gid_entry(std::uint32_t index, const char* address, GidType type = GidType::roce_v2);

}  // namespace verbena::test

#define VERBENA_ON_DEVICE(Suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(::verbena::test::device_name()), \
                           [](const auto& device) { return device.param; })

/// Skips the rest of a `DeviceTest` where the device lacks the feature. `shm0` has them all, but
/// for those that need hardware.
#define VERBENA_NEEDS(feature)                        \
  if (!context.supports(::verbena::Feature::feature)) \
  GTEST_SKIP() << context.name() << " lacks " << to_string(::verbena::Feature::feature)
