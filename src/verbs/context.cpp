#include <algorithm>
#include <format>
#include <utility>

#include <verbena/verbs/context.hpp>

#include "verbs/device_list.hpp"
#include "verbs/environment.hpp"
#include "verbs/fork_guard.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace {

/// An address vector holds its GID index in one byte, so later entries are of no use.
constexpr int usable_gids = 256;

/// Decodes `active_width` and `active_speed`, which are single bits.
double gigabits_per_second(const ibv_port_attr& port) {
  constexpr std::array<double, 8> lanes = {1, 4, 8, 12, 2};
  constexpr std::array<double, 8> lane_rate = {2.5, 5, 10, 10, 14, 25, 50, 100};
  if (!std::has_single_bit(port.active_width) || !std::has_single_bit(port.active_speed)) return 0;
  return lanes[static_cast<std::size_t>(std::countr_zero(port.active_width))] *
         lane_rate[static_cast<std::size_t>(std::countr_zero(port.active_speed))];
}

std::optional<GidEntry> query_gid(const Context& context, std::uint8_t port, std::uint32_t index) {
  ibv_gid_entry entry{};
  if (detail::calls(context).query_gid_ex(context.native(), port, index, &entry, 0, sizeof entry)) {
    return std::nullopt;  // A gap, or an address of another network namespace.
  }
  const Gid gid = Gid::from_native(entry.gid);
  if (gid.is_zero()) return std::nullopt;
  return GidEntry{gid, index, static_cast<GidType>(entry.gid_type), entry.ndev_ifindex};
}

GidEntry choose_gid(const Context& context, std::optional<std::uint32_t> index) {
  const std::vector<GidEntry> table = context.gids();
  if (!index) {
    if (const auto best = best_gid(table)) return *best;
    detail::fail(Errc::no_device, "choosing a GID",
                 std::format("{} has no address", context.name()),
                 "On RoCE, give its network interface an IP address in this network namespace.");
  }
  const auto entry = std::ranges::find(table, *index, &GidEntry::index);
  if (entry != table.end()) return *entry;
  std::string choices;
  for (const GidEntry& e : table) {
    choices += std::format("\n  {}: {} ({})", e.index, to_string(e.gid), to_string(e.type));
  }
  detail::fail(Errc::no_device, "choosing a GID",
               std::format("{} has no GID at index {}", context.name(), *index),
               "Leave gid_index and VERBENA_GID_INDEX unset, or give one of these:" + choices);
}

Context make_context(const Device& device, detail::Owned<ibv_context> native, std::uint8_t port,
                     const ContextOptions& options) {
  auto context = detail::make_handle<Context>(std::make_shared<detail::ContextState>(
      device, detail::control_table(device), std::move(native), port,
      detail::with_environment(options)));
  detail::check(ibv_query_device_ex(context.native(), nullptr, &context.state()->attributes),
                "querying a device", context);
  if (const int ports = context.attributes().phys_port_cnt; port < 1 || port > ports) {
    detail::fail(Errc::no_device, "opening a device",
                 std::format("{} has ports 1 to {}, and no port {}", device.name(), ports, port));
  }
  return context;
}

}  // namespace

Context Device::open(std::uint8_t port, const ContextOptions& options) const {
  const abi::ControlTable& calls = detail::control_table(*this);
  ibv_context* opened = calls.open_device(native());
  if (opened == nullptr) detail::fail_call(errno, "opening a device", name());
  detail::Owned<ibv_context> owned(
      opened, {is_embedded() ? calls.close_device : detail::close_kept_context});
  if (!is_embedded()) detail::keep_from_children(opened);
  return make_context(*this, std::move(owned), port, options);
}

Context Context::borrow(ibv_context* native, std::uint8_t port, const ContextOptions& options) {
  // The context keeps its device alive.
  const Device device(std::shared_ptr<ibv_device>(std::shared_ptr<void>(), native->device));
  return make_context(device, {native, {}}, port, options);
}

const Device& Context::device() const noexcept { return state()->device; }

const ibv_device_attr& Context::attributes() const noexcept {
  return state()->attributes.orig_attr;
}

const ibv_device_attr_ex& Context::extended_attributes() const noexcept {
  return state()->attributes;
}

std::uint8_t Context::port_number() const noexcept { return state()->port; }

const Route& Context::route() const noexcept { return state()->options.route; }

std::string Context::name() const {
  return std::format("{} port {}", device().name(), port_number());
}

Port Context::port(std::uint8_t number) const {
  ibv_port_attr port{};
  detail::check(ibv_query_port(native(), number, &port), "querying a port", *this);
  return {.number = number,
          .state = static_cast<PortState>(port.state),
          // Old kernels leave InfiniBand unspecified.
          .link_layer = port.link_layer == IBV_LINK_LAYER_ETHERNET ? LinkLayer::ethernet
                                                                   : LinkLayer::infiniband,
          .mtu = static_cast<Mtu>(port.active_mtu),
          .lid = port.lid,
          .max_message_bytes = port.max_msg_sz,
          .gigabits_per_second = gigabits_per_second(port),
          .native = port};
}

std::vector<Port> Context::ports() const {
  std::vector<Port> all;
  for (int number = 1; number <= attributes().phys_port_cnt; ++number) {
    all.push_back(port(static_cast<std::uint8_t>(number)));
  }
  return all;
}

std::vector<GidEntry> Context::gids(std::uint8_t number) const {
  std::vector<GidEntry> table;
  const int length = std::min(port(number).native.gid_tbl_len, usable_gids);
  for (std::uint32_t index = 0; std::cmp_less(index, length); ++index) {
    if (const auto entry = query_gid(*this, number, index)) table.push_back(*entry);
  }
  return table;
}

GidEntry Context::gid() const {
  const std::scoped_lock lock(state()->mutex);
  std::optional<GidEntry>& chosen = state()->chosen_gid;
  // Addresses come and go, so the last choice holds only while its entry is unchanged.
  if (chosen) {
    const auto now = query_gid(*this, port_number(), chosen->index);
    if (now && now->gid == chosen->gid && now->type == chosen->type) return *now;
  }
  return chosen.emplace(choose_gid(*this, state()->options.gid_index));
}

ProtectionDomain Context::allocate_pd() const {
  const abi::ControlTable& calls = state()->calls;
  return detail::make_handle<ProtectionDomain>(std::make_shared<detail::DomainState>(
      share(), detail::own(calls.alloc_pd(native()), calls.dealloc_pd,
                           "allocating a protection domain", *this)));
}

const Context& ProtectionDomain::context() const noexcept { return state()->context; }

}  // namespace verbena
