#include <algorithm>
#include <format>

#include <verbena/net/dialer.hpp>

#include "group/bootstrap/rendezvous.hpp"
#include "net/backoff.hpp"
#include "net/event_set.hpp"

namespace verbena::group {
namespace {

/// How long whatever holds a place may stay silent before the next place is tried as well.
constexpr std::chrono::milliseconds silence_patience{500};

/// Finds the root among the places where it may be.
class RootSearch {
 public:
  explicit RootSearch(const Rendezvous& plan) : plan_(plan), calls_(plan.places.size()) {}

  net::Link run(Deadline deadline) {
    for (;;) {
      if (next_call_.expired()) call_next();
      for (std::size_t place = 0; place < calls_.size(); ++place) {
        if (auto link = advance(place)) return *std::move(link);
      }
      if (deadline.expired()) throw timeout_error();
      net::wait_for(events_.descriptor(), std::min(deadline, next_call_));
    }
  }

 private:
  void call_next() {
    const std::size_t place = std::exchange(next_place_, (next_place_ + 1) % calls_.size());
    next_call_ = silence_patience;
    if (calls_[place]) return;
    events_.watch(calls_[place].emplace(plan_.places[place], plan_.link).descriptor(), place);
  }

  std::optional<net::Link> advance(std::size_t place) {
    std::optional<net::Dialer>& call = calls_[place];
    if (!call) return std::nullopt;
    try {
      return call->try_finish();
    } catch (const Error& error) {
      events_.forget(call->descriptor());
      call.reset();
      const bool is_refusal =
          error.code() == Errc::authentication_failed || error.code() == Errc::protocol_violation;
      if (is_refusal && calls_.size() == 1) throw;
      const bool is_held =
          is_refusal || error.code() == Errc::peer_closed || error.code() == Errc::peer_lost;
      if (is_held || !obstacle_is_held_) obstacle_ = error;
      obstacle_is_held_ |= is_held;
      if (!is_held) next_place_ = 0;  // The root would have taken this place, if it were there.
      next_call_ = next_place_ == 0 ? Deadline(backoff_.next()) : Deadline(std::chrono::seconds(0));
      return std::nullopt;
    }
  }

  Error timeout_error() const {
    std::optional<Error> why = obstacle_;
    if (const auto& first = calls_[0]; first && !why) why = first->timeout_error();
    const Rank root = 0;
    if (!why) return absence_error({&root, 1});
    return absence_error({&root, 1}, std::format(" The call to {} failed: {}. {}", why->peer(),
                                                 why->cause(), why->remedy()));
  }

  const Rendezvous& plan_;
  net::EventSet events_;
  std::vector<std::optional<net::Dialer>> calls_;  ///< By place.
  std::size_t next_place_ = 0;
  Deadline next_call_ = std::chrono::seconds(0);
  net::Backoff backoff_;
  std::optional<Error> obstacle_;
  bool obstacle_is_held_ = false;
};

class Guest final : public Bootstrap {
 public:
  explicit Guest(Rendezvous plan)
      : Bootstrap(plan.rank, plan.size), plan_(std::move(plan)), arrived_(size()) {}

  std::vector<Bytes> all_gather(std::span<const std::byte> mine, Deadline deadline) override {
    if (!link_) link_ = greet(deadline);
    send(*link_, mine);
    for (;;) {
      RootFrame frame = read_root_frame(receive(*link_, deadline), size());
      if (const auto* verdict = std::get_if<Verdict>(&frame)) throw verdict->error();
      if (auto* everything = std::get_if<Everything>(&frame)) {
        arrived_.assign(size(), true);
        return std::move(*everything);
      }
      for (const Rank rank : std::get<Arrivals>(frame)) arrived_[rank] = true;
    }
  }

 private:
  net::Link greet(Deadline deadline) {
    net::Link link = RootSearch(plan_).run(deadline);
    send(link, serialize(Greeting{rank(), size(), plan_.roster}));
    arrived_[0] = arrived_[rank()] = true;
    return link;
  }

  /// A root that has hung up may have said why first, so a failure is left for `receive` to find.
  static void send(net::Link& link, std::span<const std::byte> frame) {
    try {
      link.post(frame);
    } catch (const Error& error) {
      if (error.code() != Errc::peer_lost) throw;
    }
  }

  Bytes receive(net::Link& link, Deadline deadline) const {
    try {
      return link.receive(deadline);
    } catch (const Error& error) {
      std::vector<Rank> missing;
      for (Rank rank = 0; rank < size(); ++rank) {
        if (!arrived_[rank]) missing.push_back(rank);
      }
      if (error.code() == Errc::timeout && !missing.empty()) throw absence_error(missing);
      throw Error(error.code(), {.operation = join_operation,
                                 .peer = std::format("rank 0 ({})", error.peer()),
                                 .cause = error.cause(),
                                 .remedy = error.remedy(),
                                 .rank = 0});
    }
  }

  Rendezvous plan_;
  std::optional<net::Link> link_;
  std::vector<bool> arrived_;  ///< As far as the root has said.
};

}  // namespace

std::unique_ptr<Bootstrap> rendezvous_guest(Rendezvous plan) {
  return std::make_unique<Guest>(std::move(plan));
}

}  // namespace verbena::group
