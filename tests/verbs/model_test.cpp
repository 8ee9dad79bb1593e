// Random sequences of RC requests, wrong ones among them, against one model of the specification.
// The seed is fixed, so every device runs the same sequences and must give the same statuses and
// the same memory.

#include <rapidcheck.h>

#include <cstring>
#include <sstream>

#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

constexpr Mtu mtu = Mtu::bytes_256;
constexpr std::size_t area_bytes = 1024;
constexpr std::size_t longest_chain = 6;
constexpr std::array area_rights = {Remote::all, Remote::all, Remote::read, Remote::write};

enum class Verb { write, write_immediate, send, read, fetch_add, compare_swap };
enum class Fault { none, remote_key, past_the_end, local_key, short_receive, no_receive };

struct Step {
  Verb verb;
  Fault fault;
  std::size_t area;
  std::size_t offset;
  std::size_t bytes;
  std::size_t split;  // Where the local memory is cut into two slices.
  std::uint8_t value;
  bool signaled;
  bool inlined;
  bool ends_chain;

  bool is_atomic() const { return verb == Verb::fetch_add || verb == Verb::compare_swap; }
  bool fetches() const { return verb == Verb::read || is_atomic(); }
  bool takes_receive() const { return verb == Verb::send || verb == Verb::write_immediate; }
};

std::ostream& operator<<(std::ostream& out, const Step& s) {
  return out << "\n{verb " << static_cast<int>(s.verb) << ", fault " << static_cast<int>(s.fault)
             << ", area " << s.area << ", offset " << s.offset << ", bytes " << s.bytes
             << ", split " << s.split << ", signaled " << s.signaled << ", inlined " << s.inlined
             << ", ends chain " << s.ends_chain << "}";
}

std::size_t pick(std::size_t count) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, count));
}

Step any_step() {
  Step step{.verb = static_cast<Verb>(pick(6)), .area = pick(2) + (pick(8) == 7 ? 2 : 0)};
  step.bytes = step.is_atomic() ? 8 : pick(pick(2) == 0 ? 40 : area_bytes);
  step.offset = pick(area_bytes - step.bytes + 1);
  if (step.is_atomic()) step.offset &= ~std::size_t{7};
  step.split = step.is_atomic() ? 0 : pick(step.bytes + 1);
  step.value = static_cast<std::uint8_t>(pick(256));
  step.signaled = pick(2) == 0;
  step.inlined = step.bytes <= 32 && pick(2) == 1;
  step.ends_chain = pick(4) == 0;

  std::vector<Fault> faults;
  if (step.takes_receive()) faults.push_back(Fault::no_receive);
  if (step.bytes > 0 && step.verb == Verb::send) faults.push_back(Fault::short_receive);
  if (step.bytes > 0 && step.verb != Verb::send) {
    faults.insert(faults.end(), {Fault::remote_key, Fault::past_the_end});
  }
  // A fetch may or may not take effect before its bad local key is noticed.
  if (step.bytes > 0 && !step.fetches() && !step.inlined) faults.push_back(Fault::local_key);
  if (!faults.empty() && pick(8) == 7) step.fault = faults[pick(faults.size())];
  // With two faults, the specification does not say which is reported.
  if (step.fault == Fault::no_receive || step.fault == Fault::local_key) step.area %= 2;
  return step;
}

/// Whether `next` joins the chain. Two shapes are left out on every device, for Soft-RoCE's sake.
bool may_follow(std::span<const Step> chain, const Step& next) {
  if (chain.size() == longest_chain || chain.back().ends_chain) return false;
  // It flushes what is still unacknowledged before a bad local key.
  if (next.fault == Fault::local_key) return false;
  // It never resends a fenced request once a later read or atomic is under way.
  const auto fenced = std::ranges::find_if(chain, &Step::fetches);
  return !next.fetches() ||
         !std::ranges::contains(fenced, chain.end(), Fault::no_receive, &Step::fault);
}

using Image = std::vector<std::uint8_t>;

/// What the specification says, with Soft-RoCE's known other names for two statuses.
struct Model {
  bool soft_roce;
  std::vector<Image> areas = std::vector(area_rights.size(), Image(area_bytes));
  bool failed = false;

  Status status(const Step& step) const {
    if (failed) return Status::flushed;
    if (step.fault == Fault::local_key)
      return soft_roce ? Status::flushed : Status::local_protection;
    if (step.fault == Fault::no_receive) return Status::rnr_retry_exceeded;
    if (step.fault == Fault::short_receive) {
      return soft_roce ? Status::remote_operation : Status::remote_invalid_request;
    }
    if (step.verb == Verb::send || step.bytes == 0) return Status::success;
    const Remote needed = step.is_atomic() ? Remote::atomic
                          : step.fetches() ? Remote::read
                                           : Remote::write;
    const bool allowed = step.fault == Fault::none && allows(area_rights[step.area], needed);
    return allowed ? Status::success : Status::remote_access;
  }

  /// Only a write's last packet needs the receive, so any of its bytes may have landed without one.
  void allow_partial_write(const Step& step, const Image& local, Slice<const std::uint8_t> actual) {
    for (std::size_t i = 0; i < step.bytes; ++i) {
      if (actual[step.offset + i] == local[i]) areas[step.area][step.offset + i] = local[i];
    }
  }

  /// `local` and `inbox` are the step's own memory on the two sides.
  Status run(const Step& step, Image& local, Image& inbox) {
    const Status outcome = status(step);
    failed = outcome != Status::success;
    if (failed) return outcome;
    std::uint8_t* target = areas[step.area].data() + step.offset;
    if (step.fetches()) {
      std::copy_n(target, step.bytes, local.data());
    } else {
      std::copy_n(local.data(), step.bytes, step.verb == Verb::send ? inbox.data() : target);
    }
    if (step.is_atomic()) {
      std::uint64_t word = 0;
      std::memcpy(&word, target, sizeof word);
      if (step.verb == Verb::fetch_add || word == 0) word += step.value;
      std::memcpy(target, &word, sizeof word);
    }
    return outcome;
  }
};

/// The same on a device. Owned and caller's memory take turns.
class Rig {
 public:
  Rig(const ProtectionDomain& pd, bool soft_roce) : pd_(pd), model_{soft_roce} {
    for (const Remote rights : area_rights) areas_.push_back(make_memory(rights));
    for (std::size_t i = 0; i < longest_chain; ++i) locals_.push_back(make_memory(Remote::none));
    for (std::size_t i = 0; i < longest_chain; ++i) inboxes_.push_back(make_memory(Remote::none));
    connect();
  }

  void run(std::span<const Step> chain) {
    std::vector<RcRequest<2>> requests(chain.size());
    std::vector<Image> locals;
    std::vector<Image> inboxes(chain.size(), Image(area_bytes));
    std::vector<std::pair<std::size_t, Status>> sends;
    std::vector<std::size_t> receives;
    bool receives_run_out = false;
    bool fetching = false;
    std::optional<std::size_t> torn;
    for (std::size_t i = 0; i < chain.size(); ++i) {
      const Step& step = chain[i];
      count_from(locals_[i], step.value);
      std::ranges::fill(inboxes_[i], 0);
      locals.emplace_back(locals_[i].begin(), locals_[i].end());
      receives_run_out |= step.fault == Fault::no_receive;
      if (step.takes_receive() && !receives_run_out) {
        ends_.second.receive(
            inboxes_[i].slice(0, step.bytes - (step.fault == Fault::short_receive)), i);
      }

      const bool signaled = step.signaled || i + 1 == chain.size();
      build(requests[i].id(i), step, locals_[i]);
      requests[i].flags((signaled ? SendFlags::signaled : SendFlags::none) |
                        (step.inlined ? SendFlags::inline_data : SendFlags::none) |
                        (fetching ? SendFlags::fence : SendFlags::none));
      if (i > 0) requests[i - 1].chain(requests[i]);
      fetching |= step.fetches();

      const Status status = model_.run(step, locals[i], inboxes[i]);
      if (status == Status::rnr_retry_exceeded && step.verb == Verb::write_immediate) torn = i;
      if (signaled || status != Status::success) sends.emplace_back(i, status);
      if (step.takes_receive() && status == Status::success) receives.push_back(i);
    }

    ends_.first.post(requests[0]);
    for (const auto& [id, status] : sends) {
      const Completion done = ends_.first.next();
      RC_ASSERT(done.id() == id);
      RC_ASSERT(static_cast<int>(done.status()) == static_cast<int>(status));
    }
    for (const std::size_t id : receives) {
      const Completion done = ends_.second.next();
      RC_ASSERT(done.ok() && done.id() == id && done.bytes() == chain[id].bytes);
      RC_ASSERT(done.immediate() == chain[id].value);
    }
    if (std::exchange(model_.failed, false)) connect();
    if (torn) model_.allow_partial_write(chain[*torn], locals[*torn], areas_[chain[*torn].area]);

    for (std::size_t i = 0; i < areas_.size(); ++i) {
      RC_ASSERT(std::ranges::equal(areas_[i], model_.areas[i]));
    }
    for (std::size_t i = 0; i < chain.size(); ++i) {
      RC_ASSERT(std::ranges::equal(locals_[i], locals[i]));
      // What a receive that was too short holds is undefined, but nothing lies beyond it.
      const std::size_t from = chain[i].fault == Fault::short_receive ? chain[i].bytes - 1 : 0;
      RC_ASSERT(std::ranges::equal(inboxes_[i].slice(from), std::span(inboxes[i]).subspan(from)));
    }
  }

 private:
  Region<std::uint8_t> make_memory(Remote rights) {
    Image& storage = storage_.emplace_back(area_bytes);
    return storage_.size() % 2 == 0 ? pd_.register_memory(storage, rights)
                                    : pd_.allocate<std::uint8_t>(area_bytes, rights);
  }

  void connect() { ends_ = loopback(pd_, {.send_sges = 2, .mtu = mtu, .rnr_retries = 1}); }

  void build(RcRequest<2>& request, const Step& step, Slice<std::uint8_t> local) const {
    const RemoteBytes area = areas_[step.area].remote();
    const std::size_t past_the_end = area_bytes - step.bytes + (step.is_atomic() ? 8 : 1);
    const RemoteBytes remote(
        area.address() + (step.fault == Fault::past_the_end ? past_the_end : step.offset),
        step.bytes, area.rkey() ^ (step.fault == Fault::remote_key ? 1 : 0));
    const std::array parts = {local.slice(0, step.split),
                              local.slice(step.split, step.bytes - step.split)};
    const auto old = local.as<std::uint64_t>();
    switch (step.verb) {
      case Verb::write:
        request.write(parts, remote);
        break;
      case Verb::write_immediate:
        request.write(parts, remote, step.value);
        break;
      case Verb::send:
        request.send(parts, step.value);
        break;
      case Verb::read:
        request.read(parts, remote);
        break;
      case Verb::fetch_add:
        request.fetch_add(old, remote.as<std::uint64_t>(), step.value);
        break;
      case Verb::compare_swap:
        request.compare_swap(old, remote.as<std::uint64_t>(), 0, step.value);
    }
    if (step.fault == Fault::local_key) request.native().sg_list->lkey ^= 1;
  }

  const ProtectionDomain& pd_;
  Model model_;
  std::vector<Image> storage_;
  std::vector<Region<std::uint8_t>> areas_;
  std::vector<Region<std::uint8_t>> locals_;
  std::vector<Region<std::uint8_t>> inboxes_;
  std::pair<End<>, End<>> ends_;
};

class RequestModel : public DeviceTest {};
VERBENA_ON_DEVICE(RequestModel);

TEST_P(RequestModel, RandomSequencesGiveTheModelsStatusesAndMemory) {
  const auto property = [&] {
    const auto steps = *rc::gen::container<std::vector<Step>>(rc::gen::exec(any_step));
    Rig rig(pd, on_soft_roce());
    for (std::span rest(steps); !rest.empty();) {
      std::size_t count = 1;
      while (count < rest.size() && may_follow(rest.first(count), rest[count])) ++count;
      rig.run(rest.first(count));
      rest = rest.subspan(count);
    }
  };
  rc::detail::TestParams parameters;
  parameters.seed = 7471;
  parameters.maxSuccess = 100;
  parameters.maxSize = 60;
  parameters.disableShrinking = !on_shm0();  // Each try at a lost completion would take `patience`.
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

}  // namespace
}  // namespace verbena::test
