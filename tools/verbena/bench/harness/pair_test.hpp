#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>

#include "measure.hpp"
#include "pages.hpp"
#include "partner.hpp"
#include "payload.hpp"
#include "test.hpp"

/// A two-sided test is a workload, which says what happens and is the same for every library, over
/// a link, which turns each step into one library's call. Messages are numbered from 0.
namespace verbena::bench {

/// One side's buffers. Messages go round an outbox and an inbox of `buffers` slots each.
struct Layout {
  static constexpr std::size_t least_buffers = 16;

  std::size_t size;
  /// The most sends, and the most receives, that are outstanding at once.
  std::size_t window;
  bool owned_memory;
  bool has_outbox = true;
  bool has_inbox = true;
  /// A power of two.
  std::size_t buffers = std::bit_ceil(std::max(window, least_buffers));
  /// No two slots share a cache line.
  std::size_t stride = (size + 63) / 64 * 64;

  [[nodiscard]] std::size_t slot(std::uint64_t message) const { return message & (buffers - 1); }
  [[nodiscard]] std::size_t offset(std::uint64_t message) const { return slot(message) * stride; }
  [[nodiscard]] std::size_t outbox_bytes() const { return has_outbox ? buffers * stride : 64; }
  [[nodiscard]] std::size_t inbox_bytes() const { return has_inbox ? buffers * stride : 64; }
};

/// An outbox and an inbox in ordinary memory, for a link that needs none registered.
class PlainBoxes {
 public:
  explicit PlainBoxes(const Layout& layout)
      : layout_(layout), outbox_(layout.outbox_bytes()), inbox_(layout.inbox_bytes()) {}

  std::span<std::byte> outbox(std::uint64_t message) { return slot(outbox_, message); }
  std::span<std::byte> inbox(std::uint64_t message) { return slot(inbox_, message); }

 protected:
  Layout layout_;

 private:
  [[nodiscard]] std::span<std::byte> slot(const Pages& box, std::uint64_t message) const {
    return box.bytes().subspan(layout_.offset(message), layout_.size);
  }

  Pages outbox_;
  Pages inbox_;
};

/// Made by both sides at once, from what their process opened at its start.
template <class L>
concept Link = requires(L link, std::uint64_t message) {
  requires std::constructible_from<L, typename L::Library&, Partner&, const Layout&>;
  { link.outbox(message) } -> std::same_as<std::span<std::byte>>;
  { link.inbox(message) } -> std::same_as<std::span<std::byte>>;
};

/// A test at one size, on one side.
struct Trial {
  const Request& request;
  Partner& partner;
  std::size_t size;

  [[nodiscard]] Payload payload() const { return {request.live_payload}; }

  [[nodiscard]] Layout layout(std::size_t usual_window) const {
    return {size, request.window != 0 ? request.window : usual_window, request.owned_memory};
  }

  /// For data that flows one way.
  [[nodiscard]] Layout stream_layout(bool i_produce) const {
    Layout stream = layout(std::clamp<std::size_t>((256 << 10) / size, 16, 256));
    stream.has_outbox = i_produce;
    stream.has_inbox = !i_produce;
    return stream;
  }
};

inline Metering round_trip_metering(const Layout& layout) {
  return {.messages = 2, .clock_is_hidden = true, .warm_up_operations = layout.buffers};
}

/// A lap spans whole windows, since messages arrive in bursts.
inline Metering stream_metering(const Layout& layout) {
  return {.lap_operations = layout.window * (layout.size <= 512 ? 4 : 1),
          .warm_up_operations = layout.buffers};
}

/// Runs workload `W` at each size. Both sides call it.
template <class W, class Library>
void sweep(const Request& request, Report& report, Library& library, Partner& partner) {
  Coordination coordination{.agree = [&](std::uint64_t n) { return partner.from_leader(n); }};
  if (request.cache_line) coordination.cache_line_ns = [&] { return partner.cache_line_ns(); };
  for (const std::size_t size : request.sizes) {
    W workload(Trial{request, partner, size}, library);
    partner.meet();
    const Timing timing = partner.from_leader(measure(workload, request.duration, coordination));
    if (partner.i_print()) report.add(library.device_name(), size, timing);
    partner.meet();
  }
}

}  // namespace verbena::bench
