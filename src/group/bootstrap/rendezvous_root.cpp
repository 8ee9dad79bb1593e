#include <algorithm>
#include <format>
#include <map>

#include <verbena/net/acceptor.hpp>

#include "group/bootstrap/rendezvous.hpp"
#include "net/event_set.hpp"

namespace verbena::group {
namespace {

using namespace std::chrono_literals;

/// How often guests hear who else has come, and the root tries again for a better place.
constexpr std::chrono::milliseconds chore_period = 20ms;
/// How long a job that cannot start waits for further guests, to tell them why.
constexpr std::chrono::milliseconds time_to_explain = 1s;

/// In `events_`, an acceptor's tag is its place, and a caller's is its key.
class Root final : public Bootstrap {
 public:
  explicit Root(Rendezvous plan)
      : Bootstrap(0, plan.size),
        plan_(std::move(plan)),
        acceptors_(plan_.places.size()),
        next_tag_(acceptors_.size()),
        seated_(size()),
        arrivals_{0} {
    seated_[0] = true;
  }

  std::vector<Bytes> all_gather(std::span<const std::byte> mine, Deadline deadline) override {
    values_.assign(size(), {});
    values_[0].assign(mine.begin(), mine.end());
    given_ = 1;
    if (is_first_round_) listen();
    serve_until([this] { return given_ == size() || verdict_; }, deadline);
    if (given_ != size() && !verdict_) reach_verdict(verdict_at_deadline());
    if (verdict_) {
      const auto verdict = *verdict_;
      if (verdict.code == Errc::invalid_argument) {
        serve_until([] { return false; }, std::min(deadline, Deadline(time_to_explain)));
      }
      throw verdict.error();
    }

    stop_listening();
    const Bytes everything = root_frame(values_);
    for (auto& [tag, caller] : callers_) {
      caller.has_given = false;
      tell(caller, everything, deadline);
    }
    return std::move(values_);
  }

 private:
  struct Caller {
    net::Link link;
    std::optional<Rank> rank;  ///< Once it is seated.
    bool has_greeted = false;
    bool has_given = false;
    std::size_t arrivals_told = 0;
  };

  /// Takes the first free place, unless it holds a better one already.
  void listen() {
    for (std::size_t place = 0; place < acceptors_.size() && !acceptors_[place]; ++place) {
      try {
        const net::StrangerLimits limits{.count = net::StrangerLimits().count + size()};
        auto& acceptor = acceptors_[place].emplace(plan_.places[place], plan_.link, limits);
        return events_.watch(acceptor.descriptor(), place);
      } catch (const Error& error) {
        if (error.code() != std::errc::address_in_use) throw;
        if (place + 1 < acceptors_.size()) continue;
        throw Error(error.code(),
                    {.operation = join_operation,
                     .cause = to_string(plan_.places[place]) +
                              " is taken, by a duplicate rank 0, another job or another program",
                     .remedy = "Start rank 0 once, and give each job a port of its own.",
                     .rank = 0});
      }
    }
  }

  void stop_listening() {
    is_first_round_ = false;
    for (auto& acceptor : acceptors_) {
      if (acceptor) events_.forget(acceptor->descriptor());
    }
    acceptors_.clear();
    for (auto caller = callers_.begin(); caller != callers_.end();) {
      caller = caller->second.rank ? std::next(caller) : hang_up(caller);
    }
  }

  void serve_until(auto done, Deadline deadline) {
    Deadline chores = chore_period;
    while (!done() && !deadline.expired()) {
      net::wait_for(events_.descriptor(), is_first_round_ ? std::min(deadline, chores) : deadline);
      for (const std::uint64_t tag : events_.ready()) {
        if (tag < acceptors_.size()) {
          admit(acceptors_[tag]);
        } else {
          hear(tag);
        }
      }
      if (is_first_round_ && chores.expired()) {
        tell_arrivals();
        listen();
        chores = chore_period;
      }
    }
  }

  void admit(std::optional<net::Acceptor>& acceptor) {
    if (auto link = acceptor ? acceptor->try_accept() : std::nullopt) {
      events_.watch(link->descriptor(), next_tag_);
      callers_.emplace(next_tag_++, Caller{*std::move(link)});
    }
  }

  void hear(std::uint64_t tag) {
    const auto found = callers_.find(tag);
    if (found == callers_.end()) return;
    Caller& caller = found->second;
    try {
      auto frame = caller.link.try_receive();
      if (!frame) return;
      if (caller.rank) {
        values_[*caller.rank] = *std::move(frame);
        if (!std::exchange(caller.has_given, true)) ++given_;
      } else if (!std::exchange(caller.has_greeted, true)) {
        seat(caller, deserialize<Greeting>(*frame));
      }
    } catch (const Error& error) {
      const std::optional<Rank> rank = caller.rank;
      if (caller.has_given) --given_;
      hang_up(found);
      if (!rank) return;
      seated_[*rank] = false;  // In the first round, a rank may be started again.
      if (is_first_round_ || verdict_) return;
      reach_verdict({Errc::peer_lost, rank, std::format("rank {} left: {}", *rank, error.cause()),
                     "See that rank's own messages."});
    }
  }

  void seat(Caller& caller, const Greeting& greeting) {
    const Rank rank = greeting.rank;
    if (verdict_) return tell(caller, root_frame(*verdict_));
    if (greeting.size != size() || rank >= size()) {
      return reach_verdict(
          {Errc::invalid_argument, rank,
           std::format("ranks disagree on the world size: rank 0 says {}, and rank {} says {}",
                       size(), rank, greeting.size),
           "Start every rank with the same size or hosts file."});
    }
    if (greeting.roster != plan_.roster) {
      const Verdict stray{Errc::invalid_argument, 0,
                          "the rank 0 at that address has another hosts file",
                          "Give all ranks of a job the same file, and each job a port of its own."};
      return tell(caller, root_frame(stray));
    }
    if (seated_[rank]) {
      return reach_verdict({Errc::invalid_argument, rank,
                            std::format("rank {} is a duplicate: two processes have it", rank),
                            "Give each process a rank of its own."});
    }
    seated_[rank] = true;
    caller.rank = rank;
    arrivals_.push_back(rank);
  }

  void tell_arrivals() {
    for (auto& [tag, caller] : callers_) {
      if (!caller.rank || caller.arrivals_told == arrivals_.size()) continue;
      const auto news = std::span(arrivals_).subspan(caller.arrivals_told);
      caller.arrivals_told = arrivals_.size();
      tell(caller, root_frame(Arrivals(news.begin(), news.end())));
    }
  }

  /// A caller that has gone shows up when it is next heard.
  static void tell(Caller& caller, const Bytes& frame, Deadline deadline = 0s) {
    try {
      caller.link.send(frame, deadline);
    } catch (const Error& error) {
      if (error.code() == Errc::message_too_large) throw;
    }
  }

  Verdict verdict_at_deadline() const {
    // Those that came and went have mostly given up on the others, so they are named last.
    std::vector<bool> excused(size());
    for (const Rank rank : arrivals_) excused[rank] = true;
    if (!std::ranges::contains(excused, false)) {
      excused.assign(size(), false);
      excused[0] = true;
      for (const auto& [tag, caller] : callers_) {
        if (caller.rank) excused[*caller.rank] = caller.has_given;
      }
    }
    std::vector<Rank> missing;
    for (Rank rank = 0; rank < size(); ++rank) {
      if (!excused[rank]) missing.push_back(rank);
    }
    const Error error = absence_error(missing, describe_listening());
    return {Errc::timeout, error.rank(), error.cause(), error.remedy()};
  }

  std::string describe_listening() const {
    std::string text;
    for (const auto& acceptor : acceptors_) {
      if (!acceptor) continue;
      text += std::format(" Rank 0 listened on {}.", to_string(acceptor->address()));
      if (const auto& last = acceptor->refusals().last) {
        text += std::format(" It turned away {}: {}.", last->peer(), last->cause());
      }
    }
    return text;
  }

  void reach_verdict(Verdict verdict) {
    const Bytes frame = root_frame(verdict);
    verdict_ = std::move(verdict);
    for (auto& [tag, caller] : callers_) {
      if (caller.has_greeted) tell(caller, frame);
    }
  }

  using Callers = std::map<std::uint64_t, Caller>;

  Callers::iterator hang_up(Callers::iterator caller) {
    events_.forget(caller->second.link.descriptor());
    return callers_.erase(caller);
  }

  Rendezvous plan_;
  net::EventSet events_;
  std::vector<std::optional<net::Acceptor>> acceptors_;  ///< By place.
  Callers callers_;
  std::uint64_t next_tag_;
  std::vector<bool> seated_;
  std::vector<Rank> arrivals_;  ///< In the order of their coming.
  bool is_first_round_ = true;
  std::vector<Bytes> values_;
  std::size_t given_ = 0;
  std::optional<Verdict> verdict_;
};

}  // namespace

std::unique_ptr<Bootstrap> rendezvous_root(Rendezvous plan) {
  return std::make_unique<Root>(std::move(plan));
}

}  // namespace verbena::group
