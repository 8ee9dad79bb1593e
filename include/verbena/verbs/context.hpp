#pragma once

#include <infiniband/verbs.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <verbena/verbs/completion_queue.hpp>
#include <verbena/verbs/device.hpp>
#include <verbena/verbs/feature.hpp>
#include <verbena/verbs/handle.hpp>
#include <verbena/verbs/port.hpp>

namespace verbena {

class DeviceMemory;
class ProtectionDomain;
class XrcDomain;

namespace detail {
struct ContextState;
}

/// An open device, with the port, GID and route that its queue pairs use. Made by `verbena::open`.
/// Whatever is made from it keeps it open.
///
/// Thread safety: any call from any thread.
class Context : public detail::Handle<ibv_context, detail::ContextState> {
 public:
  using Handle::Handle;

  /// Wraps a context that another library owns, such as librdmacm, and never closes it.
  static Context borrow(ibv_context* native, std::uint8_t port = 1,
                        const ContextOptions& options = {});

  /// Another handle to the same context.
  Context share() const noexcept { return {state(), native()}; }

  const Device& device() const noexcept;
  /// The device's limits and capabilities.
  const ibv_device_attr& attributes() const noexcept;
  const ibv_device_attr_ex& extended_attributes() const noexcept;

  bool supports(Feature feature) const;
  /// Throws `Errc::unsupported`, naming the feature and the device.
  void require(Feature feature) const;

  std::uint8_t port_number() const noexcept;
  /// Asks the device each time.
  Port port() const { return port(port_number()); }
  Port port(std::uint8_t number) const;
  std::vector<Port> ports() const;

  /// The entries of a port's table that are in use.
  std::vector<GidEntry> gids(std::uint8_t port) const;
  std::vector<GidEntry> gids() const { return gids(port_number()); }
  /// The entry that new queue pairs use. Throws if the port has no address.
  GidEntry gid() const;

  const Route& route() const noexcept;

  /// For messages: "mlx5_0 port 1".
  std::string name() const;

  ProtectionDomain allocate_pd() const;
  CompletionChannel create_completion_channel() const;
  /// A queue that holds at least `capacity` completions. One more than it holds is fatal to it.
  CompletionQueue create_cq(std::uint32_t capacity,
                            const CompletionQueueOptions& options = {}) const;

  /// Zeroed, and rounded up to a multiple of four. Needs `Feature::device_memory`.
  DeviceMemory allocate_device_memory(std::size_t bytes) const;

  /// Needs `Feature::xrc`. Processes that pass descriptors of one file share the domain; without
  /// a file it is private.
  XrcDomain open_xrc_domain(int file = -1) const;
};

/// Opens "name" or "name:port". An empty name leaves the choice to the library.
template <std::convertible_to<std::string_view> Name>
Context open(const Name& name, const ContextOptions& options = {}) {
  return open(DeviceFilter::parse(name), options);
}

}  // namespace verbena
