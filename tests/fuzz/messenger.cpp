// A messenger's greeting and then its frames, against a model of what the receiver holds.

#include <deque>

#include "channel/messenger/frame_parser.hpp"
#include "fuzz/fuzz.hpp"

namespace verbena::fuzz {
namespace {

using messaging::Frame;
using messaging::Kind;
using messaging::Tag;

/// Small, so that a short input goes round the area and runs out of credit.
constexpr messaging::Greeting own_greeting{
    .frames = 12, .ring_bytes = 1024, .max_message_bytes = 1 << 20};

/// A step of the input. Its bits say how a frame arrives, or that the receiver consumes one.
enum Step : std::uint8_t { plain_send = 0, with_immediate = 1, as_write = 2, consume = 4 };

class ModelReceiver {
 public:
  explicit ModelReceiver(messaging::Terms terms) : parser_(own_greeting, terms) {}

  /// The peer can write `contents` anywhere in the area.
  void scribble(std::size_t offset, View contents) {
    offset %= area_.size();
    std::ranges::copy(contents.first(std::min(contents.size(), area_.size() - offset)),
                      &area_[offset]);
  }

  bool take(const Received& arrival) {
    // The two shortcuts of the data path must accept nothing that the parser would refuse.
    const auto bytes = static_cast<std::uint32_t>(arrival.bytes);
    const bool has_shortcut =
        arrival.is_write ? arrival.immediate && missing_ == 0 && !parser_.has_ended() &&
                               parser_.is_whole_message(*arrival.immediate, bytes)
                         : !arrival.immediate && bytes != 0 && bytes <= parser_.short_limit() &&
                               parser_.window().frames_left() != 0;
    const bool had_ended = parser_.has_ended();
    const auto frame =
        unless_refused({Errc::protocol_violation}, [&] { return parser_.parse(arrival, area_); });
    FUZZ_ASSERT(frame || !has_shortcut);
    if (!frame) return false;
    FUZZ_ASSERT(frame->kind == Kind::credit || !had_ended);
    if (frame->kind < Kind::credit) hold(*frame);
    return true;
  }

  void consume_oldest() {
    if (held_.empty() || (held_.size() == 1 && missing_ != 0 && !is_large_)) return;
    const Held oldest = held_.front();
    held_.pop_front();
    frames_held_ -= oldest.frames;
    messaging::Window& window = parser_.window();
    FUZZ_ASSERT(window.refund({oldest.frames, window.eighths_before(oldest.end)}));
  }

 private:
  struct Held {
    std::size_t offset;
    std::size_t room;
    messaging::Position end;
    std::uint16_t frames = 1;
  };

  void hold(const Frame& frame) {
    FUZZ_ASSERT(++frames_held_ <= own_greeting.frames);
    FUZZ_ASSERT(frame.message_bytes <= parser_.terms().max_message_bytes);
    count_missing(frame);
    if (frame.extends) {
      ++held_.back().frames;
      return;
    }
    const std::size_t room = frame.kind == Kind::short_message ? 0
                             : frame.kind == Kind::message     ? frame.message_bytes
                                                               : frame.bytes;
    FUZZ_ASSERT(frame.kind != Kind::short_message || frame.bytes <= messaging::short_bytes);
    FUZZ_ASSERT(room <= parser_.terms().ring_bytes && frame.offset + room <= area_.size());
    for (const Held& other : held_) {
      FUZZ_ASSERT(std::max<std::size_t>(frame.offset, other.offset) >=
                  std::min(frame.offset + room, other.offset + other.room));
    }
    held_.push_back({frame.offset, room, frame.end});
    if (frame.kind == Kind::pack) unpack(View(area_).subspan(frame.offset, frame.bytes));
  }

  void count_missing(const Frame& frame) {
    FUZZ_ASSERT((frame.kind == Kind::piece) == (missing_ != 0));
    if (frame.kind == Kind::piece) {
      FUZZ_ASSERT(frame.bytes <= missing_ && frame.extends != is_large_);
      missing_ -= frame.bytes;
    } else if (frame.kind != Kind::pack) {
      is_large_ = frame.kind == Kind::large;
      FUZZ_ASSERT(frame.bytes <= frame.message_bytes);
      missing_ = frame.message_bytes - (is_large_ ? 0 : frame.bytes);
    }
  }

  void unpack(View records) const {
    const std::uint64_t most = parser_.terms().max_message_bytes;
    while (!records.empty()) {
      FUZZ_ASSERT(records.size() >= messaging::length_bytes);
      const auto message = messaging::first_record(records, most);
      if (!message) return;
      const std::size_t taken = messaging::record_bytes(message->size());
      FUZZ_ASSERT(message->size() <= most && taken <= records.size());
      records = records.subspan(taken);
    }
  }

  messaging::FrameParser parser_;
  Bytes area_ = Bytes(own_greeting.area().size());
  std::deque<Held> held_;
  std::size_t frames_held_ = 0;
  std::uint64_t missing_ = 0;
  bool is_large_ = false;
};

bool run_messenger(View bytes) {
  Choices input(bytes);
  const View first = input.take(input.get<std::uint8_t>());
  const auto theirs = unless_refused({Errc::protocol_violation},
                                     [&] { return messaging::Greeting::decode(first); });
  if (!theirs) return false;
  FUZZ_ASSERT(std::ranges::equal(theirs->encode(), first));
  FUZZ_ASSERT(theirs->frames != 0 && theirs->ring_bytes <= messaging::Greeting::most_ring_bytes);
  const messaging::Terms terms = agree(own_greeting, *theirs);
  FUZZ_ASSERT(terms.ring_bytes <= own_greeting.ring_bytes);
  FUZZ_ASSERT(terms.max_message_bytes <= own_greeting.max_message_bytes);

  ModelReceiver receiver(terms);
  while (!input.rest().empty()) {
    const auto step = input.get<std::uint8_t>();
    if ((step & consume) != 0) {
      receiver.consume_oldest();
      continue;
    }
    const auto immediate = input.get<std::uint32_t>();
    const Received arrival{input.get<std::uint32_t>(),
                           (step & with_immediate) != 0 ? std::optional(immediate) : std::nullopt,
                           (step & as_write) != 0};
    const auto offset = input.get<std::uint16_t>();
    receiver.scribble(offset, input.take(input.get<std::uint8_t>()));
    if (!receiver.take(arrival)) return false;
  }
  return true;
}

/// Writes an input for `run_messenger`.
class Script {
 public:
  Script() { sized(own_greeting.encode()); }

  Script& frame(Tag tag, std::uint32_t bytes, const Bytes& at_start_of_area = {}) {
    const int step = tag.kind == Kind::short_message ? plain_send : with_immediate | as_write;
    out_.put(static_cast<std::uint8_t>(step)).put(tag.encode()).put(bytes).put(std::uint16_t{0});
    return sized(at_start_of_area);
  }
  Script& consumed() {
    out_.put(consume);
    return *this;
  }
  Bytes bytes() const { return out_.bytes(); }

 private:
  Script& sized(const Bytes& bytes) {
    out_.put(static_cast<std::uint8_t>(bytes.size())).put_bytes(bytes);
    return *this;
  }

  ByteWriter out_;
};

std::vector<Bytes> messenger_seeds() {
  const auto led_by = [](std::uint64_t length, std::size_t bytes) {
    Bytes record(bytes);
    messaging::store_length(record.data(), length);
    return record;
  };
  Script laps;
  for (int i = 0; i < 14; ++i) laps.frame({Kind::message, 700}, 700).consumed();
  return {laps.bytes(),
          Script().frame({Kind::short_message}, 8).frame({Kind::end}, 0).bytes(),
          Script().frame({Kind::message, 1000}, 256).frame({Kind::piece}, 744).consumed().bytes(),
          Script().frame({Kind::large}, 8, led_by(1500, 8)).frame({Kind::piece}, 1024).bytes(),
          Script().frame({Kind::pack}, 24, led_by(5, 24)).consumed().bytes(),
          Script().frame(messaging::Credit{2, 1}.tag(), 0).bytes()};
}

}  // namespace

Target messenger_target() { return {"messenger", run_messenger, messenger_seeds}; }

}  // namespace verbena::fuzz
