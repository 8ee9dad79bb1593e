#include <verbena/channel/poller.hpp>

#include "net/event_set.hpp"

namespace verbena {

/// The descriptors of a poller. Asking about them is a system call, so a busy poller does it only
/// every few milliseconds.
class Poller::Watches {
 public:
  explicit Watches(const Reactor& reactor) {
    everything_.watch(reactor.descriptor(), 0);
    everything_.watch(watched_.descriptor(), 0);
  }

  void watch(int descriptor, std::uint64_t token) {
    watched_.watch(descriptor, token);
    is_used_ = look_again_ = true;
  }
  void forget(int descriptor) noexcept { watched_.forget(descriptor); }

  /// One at a time and fresh from the kernel, so no event outlives what it is about.
  std::optional<PollEvent> next_event(std::uint64_t sleeps) noexcept {
    if (!is_used_) return std::nullopt;
    const Moment now{Reactor::coarse_now(), sleeps};
    if (std::exchange(last_look_, now) == now && !look_again_) return std::nullopt;
    const std::span<const std::uint64_t> tokens = watched_.ready();
    look_again_ = !tokens.empty();
    if (tokens.empty()) return std::nullopt;
    return PollEvent{PollEvent::Kind::readable, tokens[turn_++ % tokens.size()]};
  }

  /// Alternates, so that neither channels nor descriptors can starve the other.
  bool is_my_turn() noexcept { return (had_turn_ = !had_turn_); }

  void wake_at(Deadline when) noexcept {
    everything_.set_alarm(when);
    look_again_ = true;
  }

  int watched_descriptor() const noexcept { return watched_.descriptor(); }
  int descriptor() const noexcept { return everything_.descriptor(); }

 private:
  using Moment = std::pair<Deadline::Clock::time_point, std::uint64_t>;

  net::EventSet watched_;
  net::EventSet everything_;
  Moment last_look_{};
  std::size_t turn_ = 0;
  bool is_used_ = false;
  bool look_again_ = false;
  bool had_turn_ = false;
};

PollerRef::PollerRef(const Poller& poller) noexcept : reactor(poller.reactor_) {}

Poller::Poller(const Context& context)
    : reactor_(std::make_shared<Reactor>(context, true)),
      watches_(std::make_unique<Watches>(*reactor_)) {}
Poller::Poller(Poller&&) noexcept = default;
Poller& Poller::operator=(Poller&&) noexcept = default;
Poller::~Poller() = default;

std::optional<PollEvent> Poller::await_event(Deadline deadline) {
  std::optional<PollEvent> event = poll();
  reactor_->wait_until([&] { return event || (event = next_event()); }, deadline,
                       watches_->watched_descriptor());
  return event;
}

std::optional<PollEvent> Poller::take_event() {
  reactor_->probe_if_due(Reactor::coarse_now());
  while (reactor_->first_ready_ == nullptr && reactor_->take()) {
  }
  return next_event();
}

std::optional<PollEvent> Poller::next_event() {
  if (reactor_->first_ready_ == nullptr || watches_->is_my_turn()) {
    if (auto event = watches_->next_event(reactor_->sleeps_)) return event;
  }
  return next_channel_event();
}

std::optional<PollEvent> Poller::next_channel_event() noexcept {
  detail::ChannelCore* const channel = reactor_->first_ready_;
  if (channel == nullptr) return std::nullopt;
  reactor_->remove_ready(*channel);
  channel->end_was_reported_ = !channel->is_open();
  return PollEvent{channel->is_open() ? PollEvent::Kind::progress : PollEvent::Kind::ended,
                   channel->token, channel->owner};
}

void Poller::watch(int descriptor, std::uint64_t token) { watches_->watch(descriptor, token); }
void Poller::forget(int descriptor) noexcept { watches_->forget(descriptor); }

int Poller::descriptor() const noexcept { return watches_->descriptor(); }

void Poller::prepare_to_sleep() {
  const Deadline next_probe = reactor_->arm();
  watches_->wake_at(reactor_->first_ready_ != nullptr ? std::chrono::seconds(0) : next_probe);
}

}  // namespace verbena
