// What ranks tell each other while they join: the frames of a rendezvous, each rank's card, and the
// boxes that come back from another program's all-gather.

#include <verbena/group/hosts.hpp>

#include "fuzz/fuzz.hpp"
#include "group/bootstrap/frames.hpp"
#include "group/bootstrap/sealed.hpp"
#include "group/card.hpp"

namespace verbena::fuzz {
namespace {

enum class Part : std::uint8_t { greeting, root_frame, card, boxes };

bool read_greeting(View frame) {
  const auto greeting =
      unless_refused({Errc::malformed}, [&] { return deserialize<group::Greeting>(frame); });
  FUZZ_ASSERT(!greeting || std::ranges::equal(serialize(*greeting), frame));
  return greeting.has_value();
}

bool read_root_frame(View frame, std::size_t size) {
  const auto read = unless_refused({Errc::protocol_violation},
                                   [&] { return group::read_root_frame(frame, size); });
  if (!read) return false;
  const Bytes again = std::visit([](const auto& said) { return group::root_frame(said); }, *read);
  if (const auto* verdict = std::get_if<group::Verdict>(&*read)) {
    FUZZ_ASSERT(static_cast<bool>(verdict->error().code()) && verdict->rank < max_ranks);
    check_printable(verdict->error());
    FUZZ_ASSERT(verdict->rank ? std::ranges::equal(again, frame) : again.size() == frame.size());
    return true;
  }
  FUZZ_ASSERT(std::ranges::equal(again, frame));
  if (const auto* arrivals = std::get_if<group::Arrivals>(&*read)) {
    for (const Rank rank : *arrivals) FUZZ_ASSERT(rank < size);
  } else {
    FUZZ_ASSERT(std::get<group::Everything>(*read).size() == size);
  }
  return true;
}

bool read_card(View bytes, Rank sender, std::size_t size) {
  const auto card = unless_refused({Errc::protocol_violation},
                                   [&] { return group::Card::decode(bytes, sender, size); });
  if (!card) return false;
  FUZZ_ASSERT(card->hostname.size() <= group::Card::most_hostname_bytes);
  FUZZ_ASSERT(card->star.size() == (sender == 0 ? size - 1 : 1));
  FUZZ_ASSERT(std::ranges::equal(card->encode(), bytes));
  return true;
}

/// The all-gather of a job of one. It gives back that rank's box, changed as the input says.
class FaithlessCarrier final : public group::Bootstrap {
 public:
  FaithlessCarrier(View changes, bool& is_faithful)
      : Bootstrap(0, 1), changes_(changes), is_faithful_(is_faithful) {}

  std::vector<Bytes> all_gather(View mine, Deadline /*deadline*/) override {
    const Bytes own(mine.begin(), mine.end());
    if (first_.empty()) first_ = own;
    Bytes box = changes_.get<bool>() ? first_ : own;
    const std::size_t copies = (changes_.get<std::uint8_t>() + 1U) % 3;
    box.resize(box.size() ^ changes_.get<std::uint8_t>());
    const auto place = changes_.get<std::uint8_t>();
    const auto mask = changes_.get<std::byte>();
    if (place < box.size()) box[place] ^= mask;
    is_faithful_ = copies == 1 && box == own;
    return {copies, box};
  }

 private:
  Choices changes_;
  bool& is_faithful_;
  Bytes first_;
};

bool read_boxes(Choices input) {
  static const Secret secret = Secret::from_text("the fuzzer's secret");
  bool is_faithful = false;
  const auto job =
      group::sealed(std::make_unique<FaithlessCarrier>(input.take(10), is_faithful), secret, "job");
  for (int round = 0; round < 2; ++round) {
    const auto all = unless_refused({Errc::authentication_failed, Errc::invalid_argument},
                                    [&] { return job->all_gather(input.rest(), {}); });
    FUZZ_ASSERT(all.has_value() == is_faithful);
    if (!all) return false;
    FUZZ_ASSERT(all->size() == 1 && std::ranges::equal(all->front(), input.rest()));
  }
  return true;
}

bool run_bootstrap(View bytes) {
  Choices input(bytes);
  const auto part = static_cast<Part>(input.get<std::uint8_t>() % 4);
  const std::size_t size = input.get<std::uint16_t>() + 1U;
  const Rank sender = input.get<std::uint8_t>() % size;
  if (part == Part::greeting) return read_greeting(input.rest());
  if (part == Part::root_frame) return read_root_frame(input.rest(), size);
  return part == Part::card ? read_card(input.rest(), sender, size) : read_boxes(input);
}

std::vector<Bytes> bootstrap_seeds() {
  const auto among_three = [](Part part, const Bytes& bytes, std::uint8_t sender = 0) {
    return ByteWriter().put(part).put(std::uint16_t{2}).put(sender).put_bytes(bytes).bytes();
  };
  const group::Verdict verdict{Errc::timeout, 2, "rank 2 did not come", "Start it.\nOr wait."};
  const Endpoint endpoint{.qp_number = 17};
  return {among_three(Part::greeting, serialize(group::Greeting{1, 3, {}})),
          among_three(Part::root_frame, root_frame(verdict)),
          among_three(Part::root_frame, group::root_frame(group::Arrivals{0, 2})),
          among_three(Part::root_frame, group::root_frame({Bytes(3), Bytes(), Bytes(40)})),
          among_three(Part::card, group::Card{"node1", {}, {endpoint, endpoint}}.encode()),
          among_three(Part::card, group::Card{"node2", {}, {endpoint}}.encode(), 1),
          among_three(Part::boxes, Bytes(30))};
}

}  // namespace

Target bootstrap_target() { return {"bootstrap", run_bootstrap, bootstrap_seeds}; }

}  // namespace verbena::fuzz
