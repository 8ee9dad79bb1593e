#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "abi/control_table.hpp"

/// The embedded shared-memory device. This header is all that its shared object exports.
#pragma GCC visibility push(default)
namespace verbena::shm {

/// What a device reports and enforces. The defaults are `shm0`; other values imitate other devices.
struct Settings {
  static constexpr std::uint64_t never = std::numeric_limits<std::uint64_t>::max();

  std::string name = "shm0";
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  std::uint8_t link_layer = IBV_LINK_LAYER_INFINIBAND;
  ibv_port_state port_state = IBV_PORT_ACTIVE;
  ibv_mtu mtu = IBV_MTU_4096;
  std::uint8_t active_width = 2;   ///< As `ibv_port_attr` encodes it: four lanes.
  std::uint8_t active_speed = 32;  ///< As `ibv_port_attr` encodes it: 25 Gb/s a lane.
  std::string sysfs_path;          ///< Becomes `ibv_device::ibdev_path`.

  /// Entries by `gid_index`, with gaps allowed. Empty means a table whose addresses are the same
  /// for all processes that can reach each other, and differ from those of any that cannot.
  std::vector<ibv_gid_entry> gids;
  std::vector<std::uint16_t> pkeys = {0xffff};

  std::uint32_t max_inline_bytes = 1024;
  std::uint32_t max_message_bytes = 1U << 31;
  std::uint32_t max_queue_pairs = 4095;
  std::uint32_t max_queue_depth = 1U << 15;
  std::uint32_t max_sges = 32;
  std::uint8_t max_read_depth = 16;

  /// Counts registrations against `RLIMIT_MEMLOCK`, as a device that pins pages does.
  bool pins_memory = false;
  /// Off leaves what every device has: no windows, XRC, device memory, timestamps, wide atomics,
  /// long inline data, or extended post and poll calls.
  bool optional_features = true;

  /// Copies as it would between distant cores, instead of measuring which way is faster.
  bool always_streams = false;

  /// How long each send-queue request waits before it starts.
  std::chrono::microseconds delay{0};
  /// Each queue pair carries this many requests; the next fails as if the peer had vanished.
  std::uint64_t fail_after = never;
  /// Says on standard error why a call or a completion failed.
  bool explain = false;
};

/// The embedded devices: `shm0` alone, unless `set_devices` was called.
/// The pointers stay valid until the process ends.
std::vector<ibv_device*> devices();

/// Replaces the list. Contexts that are open keep their device. All embedded devices are on one
/// fabric, so a queue pair on one reaches a queue pair on another, in this process or any other.
void set_devices(std::span<const Settings> settings);

/// Whether `device` is, or once was, in the list.
bool owns(const ibv_device* device) noexcept;

const abi::ControlTable& control_table() noexcept;

/// A limit or an obstacle that a call has met, of which its `errno` value says too little.
struct Shortage {
  int error = 0;
  std::string what;
};

/// That of this thread's last failed call, if it was one. It is given once.
Shortage take_shortage();

/// Takes the port down or up and reports the event. While it is down, no request starts.
void set_port_state(ibv_device* device, ibv_port_state state);

/// Reports `IBV_EVENT_DEVICE_FATAL` and moves the device's queue pairs to the error state.
void fail_device(ibv_device* device);

}  // namespace verbena::shm
#pragma GCC visibility pop
