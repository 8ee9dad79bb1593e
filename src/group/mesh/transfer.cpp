#include "group/mesh/transfer.hpp"

namespace verbena::group {
namespace {

constexpr std::size_t chunk_bytes = Scratch::chunk_bytes;

struct Grant {
  std::uint64_t address;
  std::uint64_t rkey;
};

constexpr std::size_t chunks_in(std::size_t bytes) {
  return (bytes + chunk_bytes - 1) / chunk_bytes;
}
constexpr std::size_t place_of(std::size_t chunk) { return chunk % Scratch::chunks * chunk_bytes; }
constexpr std::size_t length_of(std::size_t chunk, std::size_t total) {
  return std::min(chunk_bytes, total - chunk * chunk_bytes);
}

class ChunkTransfer {
 public:
  ChunkTransfer(Team& team, const Outgoing& out, const Incoming& in)
      : team_(team), out_(out), in_(in) {}

  void run() {
    JobState& job = team_.job();
    if (to_send_ != 0) inline_ = job.mesh.as_inline(out_.bytes);
    if (to_send_ != 0 && !inline_) staging_ = &job.scratch.staging(job.mesh);
    if (to_take_ != 0) {
      const Rank sender = team_.members()[in_.member].in_job;
      landing_ = &job.scratch.promise_landing(job.mesh, {sender, team_.id()});
      for (std::size_t chunk = 0; chunk < Scratch::chunks; ++chunk) grant(chunk);
    }
    while (sent_ < to_send_ || taken_ < to_take_) {
      team_.wait([this] { return try_send() || try_take(); });
      // Taking chunks between the sends grants their room again sooner.
      if (job.mesh.poll()) job.run_errands();
      team_.attempt([this] { return try_take(); });
    }
    if (landing_ != nullptr) landing_->promise.reset();
  }

 private:
  void grant(std::size_t chunk) {
    if (chunk >= to_take_) return;
    const Grant room{landing_->remote.address() + place_of(chunk), landing_->remote.rkey()};
    team_.send(in_.member, Kind::grant, std::as_bytes(std::span(&room, 1)));
  }

  /// Copies the next chunk to the first free place, which is the likeliest to be in the cache.
  bool try_stage() {
    const auto free = std::ranges::find_if(
        staging_->tickets, [this](Ticket ticket) { return team_.job().mesh.is_settled(ticket); });
    if (free == staging_->tickets.end()) return false;
    ticket_ = &*free;
    const auto place =
        staging_->memory.slice(place_of(static_cast<std::size_t>(free - staging_->tickets.begin())),
                               length_of(sent_, out_.bytes.size()));
    std::memcpy(place.data(), &out_.bytes[sent_ * chunk_bytes], place.size());
    next_ = place;
    return true;
  }

  /// Makes `next_` the next chunk, in memory that the device can read.
  bool try_prepare() {
    if (!inline_) return !next_.empty() || try_stage();
    next_ = inline_->slice(sent_ * chunk_bytes, length_of(sent_, out_.bytes.size()));
    return team_.job().mesh.is_idle(team_.members()[out_.member].in_job);
  }

  bool try_send() {
    if (sent_ == to_send_ || !try_prepare()) return false;
    return team_.try_take(out_.member, Kind::grant, sizeof(Grant), [&](auto payload) {
      Grant room{};
      std::memcpy(&room, payload.data(), sizeof room);
      const RemoteBytes to(room.address, next_.size(), static_cast<std::uint32_t>(room.rkey));
      const Parcel parcel{std::exchange(next_, {}), to, inline_.has_value()};
      const Ticket ticket = team_.send(out_.member, Kind::chunk, {}, &parcel);
      if (!inline_) *ticket_ = ticket;
      ++sent_;
    });
  }

  bool try_take() {
    if (taken_ == to_take_ || (taken_ >= sent_ && sent_ < to_send_)) return false;
    return team_.try_take(in_.member, Kind::chunk, 0, [&](auto /*no payload*/) {
      in_.absorb(taken_ * chunk_bytes,
                 landing_->memory.slice(place_of(taken_), length_of(taken_, in_.bytes.size())));
      grant(taken_++ + Scratch::chunks);
    });
  }

  Team& team_;
  const Outgoing& out_;
  const Incoming& in_;
  const std::size_t to_send_ = chunks_in(out_.bytes.size());
  const std::size_t to_take_ = chunks_in(in_.bytes.size());
  std::size_t sent_ = 0;
  std::size_t taken_ = 0;
  std::optional<Slice<const std::byte>> inline_;  ///< All of `out_`, if it needs no staging.
  Slice<const std::byte> next_;
  Ticket* ticket_ = nullptr;
  Scratch::Staging* staging_ = nullptr;
  Scratch::Landing* landing_ = nullptr;
};

}  // namespace

void transfer_chunks(Team& team, const Outgoing& out, const Incoming& in) {
  ChunkTransfer(team, out, in).run();
}

}  // namespace verbena::group
