#include "doctor/trial.hpp"

#include <algorithm>
#include <chrono>
#include <format>
#include <utility>

#include "doctor/checks.hpp"

namespace verbena::doctor {
namespace {

/// Two packets of the largest MTU, and little enough for the meanest `ulimit -l`.
constexpr std::size_t part_words = 1024;
constexpr std::chrono::seconds step_time(30);

/// Differs from word to word, and from side to side.
std::uint64_t word_at(std::size_t index, const Trial::Offer& owner) {
  const Endpoint& endpoint = owner.endpoint.queue_pair;
  return (index + 1) * 0x9e3779b97f4a7c15 + endpoint.qp_number + endpoint.psn;
}

}  // namespace

Trial::Trial(const Context& context)
    : pd_(context.allocate_pd()),
      memory_(pd_.allocate<std::uint64_t>(parts * part_words, Remote::read | Remote::write)),
      prepared_(pd_, {.send_depth = 8, .receive_depth = 8}),
      offer_{prepared_.endpoint(), memory_.remote()} {
  for (std::size_t i = 0; i < part_words; ++i) memory_[i] = word_at(i, offer_);
}

void Trial::connect(const Offer& theirs) {
  theirs_ = theirs;
  channel_ = std::move(prepared_).handshake(theirs.endpoint);
  greeting_ = channel_.post_receive(memory_.slice(read_back * part_words, 1));
  done_ = channel_.post_receive();
}

void Trial::send_small() { channel_.send(memory_.slice(0, 1), step_time); }

void Trial::move_large() {
  const auto part = [](auto& memory, Part which) {
    return memory.slice(which * part_words, part_words);
  };
  channel_.write(part(memory_, source), part(theirs_.memory, written), step_time);
  greeting_.wait(step_time);
  channel_.read(part(memory_, read_back), part(theirs_.memory, source), step_time);
  channel_.send(memory_.slice(0, 0), step_time);
}

void Trial::verify() {
  done_.wait(step_time);
  for (const Part part : {written, read_back}) {
    for (std::size_t i = 0; i < part_words; ++i) {
      if (memory_[part * part_words + i] == word_at(i, theirs_)) continue;
      throw Error(Errc::malformed,
                  {.operation = part == written ? "write" : "read",
                   .cause = std::format("byte {} arrived changed", i * sizeof(std::uint64_t)),
                   .remedy = "Suspect the adapter, its firmware or the IOMMU, and read `dmesg`."});
    }
  }
}

void Trial::run(std::initializer_list<std::reference_wrapper<Trial>> sides,
                const std::string& check, Findings& findings) {
  const std::string large = size_in_words(part_words * sizeof(std::uint64_t));
  bool small_passed = false;
  try {
    for (Trial& side : sides) side.send_small();
    small_passed = true;
    for (Trial& side : sides) side.move_large();
    for (Trial& side : sides) side.verify();
    findings.pass(check,
                  std::format("a send, and a write and a read of {}, arrived intact", large));
  } catch (const Error& error) {
    const Device& device = sides.begin()->get().pd_.context().device();
    if (!reaches_other_hosts(device) || error.code() == Errc::malformed) {
      findings.fail(check, error, "Mend the warnings above.");  // No network is to blame.
    } else if (!small_passed) {
      findings.fail(check, "no packet gets through: " + summary_of(error),
                    "Check that `ping` works between the two GIDs' addresses, and that firewalls "
                    "pass UDP port 4791. On InfiniBand, check the subnet and the partition.");
    } else {
      findings.fail(
          check, std::format("a small send gets through, but not {}: {}", large, summary_of(error)),
          "Check that every switch on the way allows the MTU of the two ports; "
          "`ping -M do -s 4172` tries that of 4096.");
    }
  }
}

bool can_try(const Context& context, const std::string& check, Findings& findings) {
  if (!context.device().is_iwarp()) return true;
  findings.warn(
      check, "not tried, since iWARP connects only through rdma_cm",
      "Try `verbena bench send-bw` with --listen and --connect, at the device's address.");
  return false;
}

void check_loopback(const Context& context, Findings& findings) {
  if (!can_try(context, "loopback", findings)) return;
  try {
    Trial left(context);
    Trial right(context);
    left.connect(right.offer());
    right.connect(left.offer());
    Trial::run({left, right}, "loopback", findings);
  } catch (const Error& error) {
    findings.fail("loopback", error, "Mend the warnings above, and read `dmesg`.");
  }
}

}  // namespace verbena::doctor
