#pragma once

#include <array>
#include <string_view>

namespace verbena {

/// What some devices have and others lack. Ask with `Context::supports`.
enum class Feature {
  atomics,
  unreliable_connected,
  unreliable_datagram,
  shared_receive_queue,
  xrc,
  dynamically_connected,
  raw_packet,
  type1_windows,
  type2_windows,
  device_memory,
  dmabuf,
  on_demand_paging,
  wide_atomics,
  timestamps,
  extended_post,
  extended_poll,
};

inline constexpr auto all_features = [] {
  std::array<Feature, static_cast<int>(Feature::extended_poll) + 1> features{};
  for (int next = 0; auto& feature : features) feature = static_cast<Feature>(next++);
  return features;
}();

/// In words, such as "type 2 memory windows".
std::string_view to_string(Feature feature) noexcept;

}  // namespace verbena
