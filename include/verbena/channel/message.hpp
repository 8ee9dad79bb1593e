#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

#include <verbena/deadline.hpp>
#include <verbena/error.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

struct MessengerOptions {
  /// Messages up to this size are sent and received whole or not at all. It is rounded up to a
  /// power of two, from 4 KiB to 64 MiB, and the smaller of both sides' values holds. A messenger
  /// registers three times as much: one ring to send from, and two to receive into.
  std::size_t ring_bytes = std::size_t{64} << 10;
  /// Longer messages are refused. The smaller of both sides' values holds.
  std::uint64_t max_message_bytes = std::uint64_t{2} << 30;
};

namespace detail {

template <class Range>
using ElementOf = std::remove_reference_t<std::ranges::range_reference_t<Range>>;

/// A string literal is left out, since its terminator would be sent too: use a `string_view`.
template <class Range, class Byte>
concept MemoryOf = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                   Transferable<ElementOf<Range>> &&
                   (std::is_const_v<Byte> || !std::is_const_v<ElementOf<Range>>) &&
                   !(std::is_array_v<std::remove_reference_t<Range>> &&
                     std::same_as<ElementOf<Range>, const char>);

inline constexpr std::size_t no_more_messages = SIZE_MAX;

[[noreturn]] void throw_opaque_memory();

/// A slice of a dma-buf or of device memory is a range too, but its pointer leads nowhere.
template <class Range>
void expect_cpu_readable(const Range& memory) {
  if constexpr (requires { memory.raw().region; }) {
    if (!memory.raw().region->cpu_readable) throw_opaque_memory();
  }
}

}  // namespace detail

/// The memory of a message, as a parameter: any contiguous range of trivially copyable elements,
/// registered or not. It borrows the range.
template <class Byte>
class BasicMessageBytes : public std::span<Byte> {
 public:
  BasicMessageBytes() noexcept = default;

  template <detail::MemoryOf<Byte> Range>
  BasicMessageBytes(Range&& memory)
      : std::span<Byte>(reinterpret_cast<Byte*>(std::ranges::data(memory)),
                        std::ranges::size(memory) * sizeof(detail::ElementOf<Range>)) {
    detail::expect_cpu_readable(memory);
  }
};

using MessageBytes = BasicMessageBytes<const std::byte>;
using MessageBuffer = BasicMessageBytes<std::byte>;

/// What came of a receive that does not insist.
struct Receipt {
  enum class Status {
    message,        ///< It has `size` bytes, at `data`.
    not_yet,        ///< No whole message had come by the deadline.
    short_buffer,   ///< The next message needs `size` bytes. Nothing was consumed.
    end_of_stream,  ///< The peer has shut down, and all of its messages have been received.
  };

  Status status = Status::not_yet;
  std::size_t size = 0;
  const std::byte* data = nullptr;

  bool has_message() const noexcept { return status == Status::message; }
  /// Empty unless it has a message.
  std::span<const std::byte> bytes() const noexcept { return {data, has_message() ? size : 0}; }
};

/// What a blocking receive throws, as `Errc::message_too_large`, when its buffer is too short. The
/// message stays first in line.
class ShortBuffer : public Error {
 public:
  ShortBuffer(Details details, std::size_t needed)
      : Error(Errc::message_too_large, std::move(details)), needed_(needed) {}

  /// The size of the message, in bytes.
  std::size_t needed() const noexcept { return needed_; }

 private:
  std::size_t needed_;
};

}  // namespace verbena
