#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <verbena/verbs/port.hpp>

namespace verbena {

class Context;

/// How a fabric should treat a connection's packets. What is left unset comes from the context,
/// whose own defaults come from the environment.
struct Route {
  /// The IP header's traffic class on RoCE: DSCP times four. `VERBENA_TRAFFIC_CLASS`, else 0.
  std::optional<std::uint8_t> traffic_class;
  /// 0 to 15. `VERBENA_SERVICE_LEVEL`, else 0.
  std::optional<std::uint8_t> service_level;
  /// The partition key itself, not its index. `VERBENA_PKEY`, else the port's first.
  std::optional<std::uint16_t> pkey;
  std::optional<std::uint8_t> hop_limit;         ///< 64 by default.
  std::optional<std::uint32_t> flow_label;       ///< 20 bits.
  std::optional<std::uint8_t> source_path_bits;  ///< InfiniBand with LMC above 0.
  std::optional<ibv_rate> static_rate;
  /// Whether InfiniBand packets carry a global route header. By default they do only between
  /// subnets, or where the port demands it. On Ethernet they always do.
  std::optional<bool> global;
};

/// Which ports will do. What is left unset matches all.
struct DeviceFilter {
  /// A device's name, or a shell pattern such as "mlx5_*".
  std::string name;
  std::optional<std::uint8_t> port;
  std::optional<LinkLayer> link_layer;
  double min_gigabits_per_second = 0;
  std::optional<int> numa_node;

  /// From "name" or "name:port". Throws if the port is not a number from 1 to 255.
  static DeviceFilter parse(std::string_view text);
};

struct ContextOptions {
  /// By default `VERBENA_GID_INDEX`, else `best_gid` of the port's table.
  std::optional<std::uint32_t> gid_index;
  Route route;
};

/// An RDMA device of this host, not yet opened. A copyable value.
class Device {
 public:
  explicit Device(std::shared_ptr<ibv_device> device) noexcept : device_(std::move(device)) {}

  std::string_view name() const noexcept { return device_->name; }
  /// In host byte order.
  std::uint64_t guid() const noexcept;
  /// Whether it is Verbena's shared-memory device, as `shm0` or imitating another.
  bool is_embedded() const noexcept;
  /// Such a device connects through rdma_cm only.
  bool is_iwarp() const noexcept { return device_->transport_type == IBV_TRANSPORT_IWARP; }
  /// Empty where the host does not say.
  std::optional<int> numa_node() const;

  /// Opens it on the given port, active or not. `verbena::open` finds a port that works.
  Context open(std::uint8_t port = 1, const ContextOptions& options = {}) const;

  ibv_device* native() const noexcept { return device_.get(); }

 private:
  std::shared_ptr<ibv_device> device_;
};

/// Every device: those of libibverbs, then `shm0`.
std::vector<Device> devices();

struct FoundPort {
  Device device;
  Port port;
};

/// The matching ports: active ones first, then the fastest, with `shm0` last.
std::vector<FoundPort> find_ports(const DeviceFilter& filter = {});

/// Opens the best active port that matches. Where the filter names no device, `VERBENA_DEVICE`
/// (`name[:port]`) does. `shm0` is chosen only by name, or on a host with no other device.
/// Throws `Errc::no_device` or `Errc::port_down`, listing what there is.
Context open(const DeviceFilter& filter = {}, const ContextOptions& options = {});

}  // namespace verbena
