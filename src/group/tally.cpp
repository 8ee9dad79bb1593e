#include "group/tally.hpp"

#include <algorithm>
#include <atomic>
#include <ranges>
#include <utility>

namespace verbena::group {
namespace {

constexpr Rank keeper = 0;
/// About as long as a context switch takes.
constexpr std::uint32_t polls_for_last = 128;

// The counter has the arrivals in its upper half, where they wrap, and the sleepers in the lower.
constexpr std::uint64_t one_sleeper = 1;
constexpr std::uint64_t one_arrival = std::uint64_t{1} << 32;

std::atomic_ref<std::uint64_t> word(Board& board, Board::Word index) noexcept {
  return std::atomic_ref(board.own.data()[index]);
}

}  // namespace

Tally::Tally(const std::shared_ptr<JobState>& job, std::uint64_t id)
    : team_(job, id, job->everyone()), job_(*job) {}

bool Tally::suits(const JobState& job) noexcept {
  return job.is_crowded_anywhere && job.mesh.size() > 2 &&
         std::ranges::none_of(job.board.of_rank, [](auto board) { return board.empty(); });
}

void Tally::arrive_and_wait(Deadline deadline) {
  team_.round("barrier", 0, deadline, [this] {
    if (std::exchange(may_have_accesses_, false) || adding_) {
      team_.wait([this] { return have_accesses_ended(keeper, team_.size()); });
    }
    ++round_;
    add(one_arrival - (std::exchange(is_counted_as_sleeper_, false) ? one_sleeper : 0));
    if (!adding_ && missing() == 1) wait_for_last();
    team_.wait([this] { return is_over(); });
    if (!is_released()) release_all();
    // No letter was needed to get here, but others may wait for this rank to answer theirs.
    if (!job_.errands.empty()) {
      take_all_letters();
      job_.run_errands();
    }
  });
}

void Tally::add(std::uint64_t amount) {
  if (team_.index() == keeper) {
    count_ = word(job_.board, Board::counter) += amount;
    return;
  }
  adding_ = amount;
  request_.fetch_add(job_.board.own.slice(Board::fetched, 1),
                     job_.board.of_rank[keeper].slice(Board::counter, 1), amount);
  job_.mesh.access(keeper, request_.flags(SendFlags::signaled));
  job_.mesh.poll();
  collect_count();
}

void Tally::collect_count() noexcept {
  if (!adding_ || job_.mesh.has_failed(keeper) || !job_.mesh.have_accesses_ended(keeper)) return;
  count_ = job_.board.own.data()[Board::fetched] + *adding_;
  adding_.reset();
}

bool Tally::is_released() const noexcept {
  return word(job_.board, Board::released).load(std::memory_order_acquire) == round_;
}

std::int32_t Tally::missing() const noexcept {
  return static_cast<std::int32_t>(round_ * team_.size() - count_ / one_arrival);
}

// If the last rank runs on another core, this one has nobody to yield to, and by staying it leaves
// this round and enters the next in one turn.
void Tally::wait_for_last() {
  for (std::uint32_t polls = 0; polls < polls_for_last && !is_released(); ++polls) job_.mesh.poll();
}

bool Tally::is_over() {
  collect_count();
  if (!adding_ && team_.is_drowsy() && !is_whole() && !is_released() &&
      !std::exchange(is_counted_as_sleeper_, true)) {
    add(one_sleeper);
  }
  if (team_.index() != keeper) {
    team_.await(keeper);
  } else {
    for (Rank rank = keeper + 1; rank < team_.size(); ++rank) {
      team_.await(rank);
      // It may have been released, and have left.
      if (job_.mesh.has_failed(rank)) count_ = word(job_.board, Board::counter);
    }
  }
  return is_released() || is_whole();
}

void Tally::take_all_letters() {
  while (job_.mesh.poll()) {
  }
}

bool Tally::have_accesses_ended(Rank first, Rank end) {
  return std::ranges::all_of(std::views::iota(first, end),
                             [this](Rank rank) { return team_.have_accesses_ended(rank); });
}

void Tally::release_all() {
  // A rank that has given up is still counted, and has said so in a letter.
  take_all_letters();
  team_.wait([] { return true; });

  job_.board.own.data()[Board::releasing] = round_;
  release(keeper + 1, team_.size());
  release(keeper, keeper + 1);
}

// A rank that falls asleep just as the last one comes releases the others too. Either may then be
// writing to ranks that have gone, and so waits only until the other has released it. Neither may
// skip a write, or each would leave the rest to the other.
void Tally::release(Rank first, Rank end) {
  const Slice<std::uint64_t> round = job_.board.own.slice(Board::releasing, 1);
  for (Rank rank = first; rank < end; ++rank) {
    if (rank == team_.index()) continue;
    const RemoteBytes flag = job_.board.of_rank[rank].slice(Board::released, 1);
    count_ % one_arrival != 0 ? request_.write(round, flag, 0) : request_.write(round, flag);
    job_.mesh.access(rank, request_.flags(SendFlags::signaled));
  }
  team_.wait([&] { return have_accesses_ended(first, end) || is_released(); });
  may_have_accesses_ = is_released();
}

}  // namespace verbena::group
