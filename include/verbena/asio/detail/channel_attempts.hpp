#pragma once

#include <algorithm>
#include <vector>

#include <verbena/asio/detail/attached.hpp>
#include <verbena/asio/detail/attempt.hpp>
#include <verbena/channel/channel.hpp>

/// A channel's operations as attempts. Its `post_` calls block on a full queue, so each of these
/// first waits for room.
namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

inline Source source_of(const Channel& channel) {
  Reactor& reactor = channel.reactor();
  Source source{.descriptor = reactor.descriptor(),
                .poll = [&reactor] { return reactor.poll(), reactor.progress(); },
                .arm = [&reactor] { return reactor.arm(); },
                .identity = &channel};
  if (reactor.is_shared()) {
    source.offer_news = [&reactor](const auto& claim) { reactor.claim_events(std::cref(claim)); };
  }
  return source;
}

template <>
struct SubjectTraits<Channel> {
  static Source source(Channel& channel) { return source_of(channel); }
  static Error::Details peer(const Channel& channel) {
    return {.peer = channel.peer(), .rank = channel.rank()};
  }
};

enum class Needs { send_slot, receive_slot, nothing };

/// One request: `post(Channel&)` returns its `Pending`.
template <Needs Room, class Post>
class Posted {
  static constexpr bool is_flush = Room == Needs::nothing;
  using Handle = std::invoke_result_t<Post&, Channel&>;

 public:
  using Result = decltype(std::declval<Handle&>().wait());

  explicit Posted(Post post) : post_(std::move(post)) {}

  bool start(Channel& channel) {
    const std::size_t room =
        Room == Needs::send_slot ? channel.send_room() : channel.receive_room();
    if (is_flush || room != 0 || !channel.is_open()) pending_ = post_(channel);
    return static_cast<bool>(pending_);
  }
  bool test() { return pending_.test(); }
  Result result() { return pending_.wait(); }
  bool is_committed(const Channel& /*channel*/) const noexcept { return pending_ && !is_flush; }
  bool cancel(Channel& channel) {
    if (is_committed(channel)) pending_.cancel();
    return pending_ && pending_.test();
  }

 private:
  Post post_;
  Handle pending_;
};

template <Needs Room, class Post>
Posted<Room, Post> posted(Post post) {
  return Posted<Room, Post>(std::move(post));
}

/// Nothing may be posted once closing has begun, so it cannot be taken back.
class Closing : public EndsInStart {
 public:
  bool start(Channel& channel) {
    has_begun_ = true;
    return has_closed_ = channel.try_close();
  }
  bool is_committed(const Channel& /*channel*/) const noexcept { return has_begun_; }
  bool cancel(Channel& channel) const noexcept {
    if (has_begun_) channel.abort();
    return has_closed_;
  }

 private:
  bool has_begun_ = false;
  bool has_closed_ = false;
};

/// Any number of requests, posted as room appears. `Steps` has:
///
///     void check(const Channel&, CallSite);  // Throws before anything is posted.
///     bool empty();
///     std::size_t cost(const Channel&);      // The most requests that the next step makes.
///     void add_next(ChannelBatch&, CallSite);
///
/// `Site` makes it another type in checked mode, where it is larger.
template <class Steps, class Site = CallSite>
class Transfer {
 public:
  using Result = void;

  Transfer(Steps steps, Site site) : steps_(std::move(steps)), site_(site) {}

  /// Posts one queue's worth at most, so that a long list does not hog the executor.
  bool start(Channel& channel) {
    if (!std::exchange(is_checked_, true)) steps_.check(channel, site_);
    if (last_ && last_.done()) last_.wait();  // Reports a failure as this operation's own.
    std::erase_if(earlier_, [](const Pending<>& part) { return part.done(); });
    const auto cost = [&] { return std::min(steps_.cost(channel), channel.send_depth()); };
    if (!steps_.empty() && !can_send(channel, cost())) return false;

    if (last_) earlier_.push_back(std::move(last_));
    const auto fill = [&](ChannelBatch& batch) {
      // An ended channel has no room, and its first request throws.
      std::size_t room = channel.is_open() ? channel.send_room() : channel.send_depth();
      while (!steps_.empty() && cost() <= room) {
        room -= cost();
        steps_.add_next(batch, site_);
      }
    };
    last_ = channel.post_batch(fill, {}, site_);
    return steps_.empty();
  }
  bool test() { return last_.test(); }
  void result() const noexcept {}
  bool is_committed(const Channel& /*channel*/) const noexcept { return static_cast<bool>(last_); }
  bool cancel(Channel& /*channel*/) {
    last_.cancel();
    return last_ && steps_.empty() && last_.test();
  }

 private:
  /// Whether a post would return, or throw, at once.
  static bool can_send(Channel& channel, std::size_t requests) {
    if (channel.send_room() >= requests || !channel.is_open()) return true;
    // Unsignalled requests that the user posted might otherwise keep their slots for ever.
    static_cast<void>(channel.post_flush().test());
    return channel.send_room() >= requests;
  }

  Steps steps_;
  [[no_unique_address]] Site site_;
  bool is_checked_ = false;
  std::vector<Pending<>> earlier_;  // Dropping one would cancel it.
  Pending<> last_;
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
