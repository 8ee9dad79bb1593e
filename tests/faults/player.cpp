#include "faults/player.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <format>
#include <print>

#include <verbena/channel/listener.hpp>

#include "support/census.hpp"

namespace verbena::faults {
namespace {

constexpr std::size_t longest_pattern = 1U << 20;
constexpr std::size_t counter_bytes = 64;

const std::vector<std::uint64_t> noise = [] {
  std::vector<std::uint64_t> words(2 * longest_pattern / sizeof(std::uint64_t));
  std::ranges::generate(words, [dice = Dice(0)]() mutable { return dice.roll(); });
  return words;
}();

void copy(std::span<std::byte> to, std::span<const std::byte> from) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

/// What a forked child throws, to run the destructors of all that it has inherited.
struct Unwinding {};

bool ends_well(pid_t child) {
  int status = 0;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

/// Forks when the referee says so, wherever the rank's own thread is then.
void fork_aside(const Plan& plan, Board& board) {
  while (!board.fault_has_begun) nap();
  if (plan.fault == Fault::fork && Dice(plan.dice).one_in(3)) {
    // NOLINTNEXTLINE(bugprone-command-processor): its fork is the fault.
    if (std::system("exit 0") != 0) std::abort();
  } else if (const pid_t child = ::fork(); child == 0) {
    if (plan.fault == Fault::fork_then_kill) ::sleep(100);  // The referee ends it.
    ::_exit(0);
  } else if (plan.fault == Fault::fork_then_kill) {
    board.orphan = child;
  } else if (!ends_well(child)) {
    std::abort();
  }
  board.has_forked = true;
}

}  // namespace

std::span<const std::byte> pattern(Dice dice, std::size_t bytes) {
  return std::as_bytes(std::span(noise)).subspan(dice.below(longest_pattern), bytes);
}

Memory::Memory(const ProtectionDomain& pd, Dice& dice, std::size_t bytes, RegionOptions options)
    : storage(dice.one_in(3) ? bytes : 0),
      region(storage.empty() ? pd.allocate(bytes, options) : pd.register_memory(storage, options)) {
}

Player::Player(const Plan& planned, Board& shared, Rank own)
    : plan(planned), board(shared), rank(own), dice(plan.dice.branch(~own)) {}

void Player::run(const Plan& plan, Board& board, Rank rank) {
  const test::Census before = test::take_census();
  std::jthread forker;
  if (rank == plan.victim && (plan.fault == Fault::fork || plan.fault == Fault::fork_then_kill)) {
    forker = std::jthread(fork_aside, std::cref(plan), std::ref(board));
  }
  try {
    Player me(plan, board, rank);
    try {
      me.pd = open().allocate_pd();
      me.open_lanes();
      plan.workload->run(me);
    } catch (const Error& error) {
      me.require(me.phase_ == Phase::set_up, error.what());
      me.judge(error);
      me.rest();
    }
  } catch (const Unwinding&) {
    ::_exit(0);
  }
  forker = {};
  const test::Census after = test::take_census();
  Player(plan, board, rank)
      .require(after == before, std::format("it began with {}, and ends with {}", to_string(before),
                                            to_string(after)));
}

void Player::open_lanes() {
  lanes_.resize(plan.ranks);
  std::vector<RemoteBytes> exposed(plan.ranks);
  for (Rank peer = 0; peer < plan.ranks; ++peer) {
    if (peer == rank) continue;
    lanes_[peer] = {{pd, dice, plan.largest_bytes},
                    {pd, dice, plan.largest_bytes},
                    {pd, dice, counter_bytes + 2 * plan.largest_bytes, {.remote = Remote::all}}};
    exposed[peer] = lanes_[peer].exposed.region.remote();
  }
  const auto all = gather(exposed);
  for (Rank peer = 0; peer < plan.ranks; ++peer) lanes_[peer].remote = all[peer][rank];
}

Deadline Player::deadline() const noexcept {
  return plan.needs_deadlines(phase_) ? Deadline(plan.timeout) : Deadline::never();
}

Address Player::address_of(Rank owner) const { return {"127.0.0.1", board.seats[owner].port}; }

Secret Player::secret() { return Secret::from_text("the secret of the fault run"); }

Error::Details Player::naming(Rank peer, const char* operation) {
  return {.operation = operation, .peer = std::format("rank {}", peer), .rank = peer};
}

ChannelOptions Player::channel_options(Rank peer) {
  return {.send_depth = dice.pick({8U, 60U}),
          .peer = naming(peer).peer,
          .rank = peer,
          .probe_interval = plan.probe_interval};
}

std::vector<Bytes> Player::gather_bytes(const Bytes& mine) {
  const std::size_t turn = gatherings_++;
  Board::Note& own = seat().notes.at(turn);
  require(mine.size() <= own.bytes.size(), "a note is too long for the board");
  copy(own.bytes, mine);
  own.size = mine.size();

  std::vector<Bytes> all;
  const Deadline end = deadline();
  for (Rank peer = 0; peer < plan.ranks; ++peer) {
    const Board::Note& note = board.seats[peer].notes[turn];
    for (; note.size == 0; nap()) {
      if (end.expired()) throw Error(Errc::timeout, naming(peer, "meeting"));
    }
    all.emplace_back(note.bytes.data(), note.bytes.data() + note.size);
  }
  return all;
}

std::vector<Channel> Player::connect_star(const PollerRef& poller) {
  std::vector<Listener> listeners;
  for (Rank peer = 1; rank == 0 && peer < plan.ranks; ++peer) {
    ListenOptions options{.channel = channel_options(peer), .secret = secret()};
    options.channel.poller = poller;
    options.channel.token = peer;
    listeners.emplace_back(pd, address_of(peer), options);
  }
  meet();
  std::vector<Channel> channels;
  channels.reserve(plan.ranks);
  for (Listener& listener : listeners) channels.push_back(listener.accept(deadline()));
  if (rank != 0) {
    channels.push_back(connect(pd, address_of(rank),
                               {.channel = channel_options(0), .secret = secret()}, deadline()));
  }
  return channels;
}

void Player::play(const std::function<void(Round&)>& turn, const std::function<void()>& finale) {
  phase_ = Phase::traffic;
  seat().stage = Stage::playing;
  try {
    while (turn && board.frontier.may_begin(seat().round + 1)) {
      Round next = round(++seat().round);
      turn(next);
    }
    if (finale) finale();
  } catch (const Error& error) {
    judge(error);
  }

  const Shape shape = plan.workload->shape;
  if (plan.is_lethal() && plan.phase == Phase::traffic && turn &&
      (shape == Shape::mesh || (shape == Shape::star && plan.victim == 0))) {
    require(seat().errors != 0, "its calls on a dead peer succeeded");
  }
  rest();
}

void Player::rest() {
  for (Lane& lane : lanes_) {
    guard(lane.out.region);
    guard(lane.in.region);
  }
  // A peer that is a round behind may still use this memory, unless this side has failed.
  for (Lane& lane : lanes_) {
    if (seat().errors == 0 || !plan.needs_deadlines(phase_)) break;
    lane.exposed.region.revoke();
    guard(lane.exposed.region);
  }
  for (seat().stage = Stage::quiet; seat().stage != Stage::released;) nap();
  for (const std::span<std::byte> memory : guarded_) {
    require_equal(memory, pattern(Dice(0), memory.size()), "memory that had been given back");
  }
  phase_ = Phase::teardown;
}

Round Player::round(std::uint64_t number) const {
  Dice shared = plan.dice.branch(number);
  const std::size_t bytes = shared.below(1 + (plan.largest_bytes >> shared.pick({0, 0, 0, 3, 8})));
  return {number, shared, deadline(), bytes};
}

std::span<const std::byte> Player::payload(Rank from, Rank to, const Round& round) const {
  return pattern(plan.dice.branch(round.number).branch(from).branch(to), round.bytes);
}

Exchange Player::exchange(Rank peer, const Round& round) {
  Lane& lane = lanes_[peer];
  const std::size_t place = counter_bytes + round.number % 2 * plan.largest_bytes;
  copy(lane.out.region, payload(rank, peer, round));
  seat().is_posting = true;
  return {.out = lane.out.region.slice(0, round.bytes),
          .in = lane.in.region.slice(0, round.bytes),
          .there = lane.remote.slice(place, round.bytes),
          .here = lane.exposed.region.slice(place, round.bytes),
          .counter = lane.remote.slice(0, sizeof(std::uint64_t)).as<std::uint64_t>(),
          .theirs = payload(peer, rank, round)};
}

void Player::midway() {
  seat().is_posting = false;
  if (plan.fault != Fault::fork_and_unwind || rank != plan.victim || !board.fault_has_begun ||
      board.has_forked) {
    return;
  }
  const pid_t child = ::fork();
  if (child == 0) throw Unwinding{};
  require(ends_well(child), "its child crashed in the destructors of what it had inherited");
  board.has_forked = true;
}

void Player::require(bool holds, std::string_view otherwise) const {
  if (holds) return;
  std::println(stderr, "rank {}, round {}: {}", rank, seat().round.load(), otherwise);
  ::_exit(1);
}

void Player::require_equal(std::span<const std::byte> found, std::span<const std::byte> expected,
                           std::string_view what) {
  seat().bytes_checked += found.size();
  if (found.size() == expected.size() &&
      (found.empty() || std::memcmp(found.data(), expected.data(), found.size()) == 0)) {
    return;
  }
  require(false, std::format("{} is wrong from byte {} on; it has {} bytes, and should have {}",
                             what, std::ranges::mismatch(found, expected).in1 - found.begin(),
                             found.size(), expected.size()));
}

void Player::require_count(Rank peer, std::uint64_t old) {
  require(old == lanes_[peer].count++, "an atomic was lost, repeated or misreported");
}

void Player::judge(const Error& error) {
  ++seat().errors;
  const auto expect = [&](bool holds, std::string_view otherwise) {
    require(holds, std::format("{}: {}", otherwise, error.what()));
  };
  const auto names = [&](Rank peer) {
    return error.rank() == peer && std::string_view(error.what()).contains(std::to_string(peer));
  };
  // Short deadlines also catch a rank that is merely slow, and its failure spreads to the others.
  if (plan.needs_deadlines(phase_)) {
    const Rank culprit = error.rank().value_or(plan.ranks);
    return expect(phase_ == Phase::set_up || (culprit < plan.ranks && names(culprit)),
                  "an error names no rank");
  }
  expect(plan.is_lethal() && board.fault_has_begun, "an error came though nobody has died");
  expect(error.code() == Errc::peer_lost || error.code() == Status::retry_exceeded,
         "an error does not say that the peer is lost");
  expect(names(plan.victim), "an error does not name the victim");
}

void Player::guard(std::span<std::byte> memory) {
  copy(memory, pattern(Dice(0), memory.size()));
  guarded_.push_back(memory);
}

}  // namespace verbena::faults
