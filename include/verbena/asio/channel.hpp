#pragma once

#include <concepts>
#include <cstdint>
#include <span>

#include <verbena/asio/detail/channel_attempts.hpp>
#include <verbena/asio/detail/transfer_steps.hpp>
#include <verbena/asio/object.hpp>

namespace verbena::inline VERBENA_ASIO_NAMESPACE {

/// A `Channel` whose operations are asynchronous. Each does what `Channel`'s call of that name
/// does; token.hpp describes the last parameter. Its memory is the device's until the handler runs.
///
/// Any number may wait at once. Receives are posted and complete in the order of their start, and
/// so are all the others, without regard to the receives.
///
/// An operation that still waits for room in the queue takes any cancellation, with no effect. One
/// that has been posted takes only terminal cancellation, which ends the channel, as does its
/// deadline.
class AsyncChannel : public AsyncObject<Channel> {
 public:
  using AsyncObject::AsyncObject;

  template <class Token = DefaultToken>
  auto async_send(Slices from, SendOptions options, Token&& token = {}, CallSite site = caller()) {
    options.signal = true;
    return post_one("send", std::forward<Token>(token),
                    [list = async_detail::SliceList(from), options, site](Channel& channel) {
                      return channel.post_send(list.view(), options, {}, site);
                    });
  }
  template <async_detail::NotThe<SendOptions> Token = DefaultToken>
  auto async_send(Slices from, Token&& token = {}, CallSite site = caller()) {
    return async_send(from, SendOptions{}, std::forward<Token>(token), site);
  }

  /// Gives a `Received`.
  template <class Token = DefaultToken>
  auto async_receive(MutableSlices into = {}, Token&& token = {}, CallSite site = caller()) {
    auto post = [list = async_detail::SliceList(into), site](Channel& channel) {
      return channel.post_receive(list.view(), {}, site);
    };
    return initiate(Direction::in, "receive",
                    async_detail::posted<Needs::receive_slot>(std::move(post)),
                    std::forward<Token>(token));
  }

  template <class Token = DefaultToken>
  auto async_write(Slices from, RemoteBytes to, SendOptions options, Token&& token = {},
                   CallSite site = caller()) {
    return transfer("write", async_detail::OneSidedSteps(from, to, options),
                    std::forward<Token>(token), site);
  }
  template <async_detail::NotThe<SendOptions> Token = DefaultToken>
  auto async_write(Slices from, RemoteBytes to, Token&& token = {}, CallSite site = caller()) {
    return async_write(from, to, SendOptions{}, std::forward<Token>(token), site);
  }

  template <class Token = DefaultToken>
  auto async_read(MutableSlices into, RemoteBytes from, ReadOptions options, Token&& token = {},
                  CallSite site = caller()) {
    return transfer("read", async_detail::OneSidedSteps(into, from, options),
                    std::forward<Token>(token), site);
  }
  template <async_detail::NotThe<ReadOptions> Token = DefaultToken>
  auto async_read(MutableSlices into, RemoteBytes from, Token&& token = {},
                  CallSite site = caller()) {
    return async_read(into, from, ReadOptions{}, std::forward<Token>(token), site);
  }

  /// These give the old value.
  template <class Token = DefaultToken>
  auto async_fetch_add(RemoteSpan<std::uint64_t> target, std::uint64_t addend, Token&& token = {},
                       CallSite site = caller()) {
    return post_one("fetch and add", std::forward<Token>(token), [=](Channel& channel) {
      return channel.post_fetch_add(target, addend, {.signal = true}, {}, site);
    });
  }
  template <class Token = DefaultToken>
  auto async_compare_swap(RemoteSpan<std::uint64_t> target, std::uint64_t expected,
                          std::uint64_t desired, Token&& token = {}, CallSite site = caller()) {
    return post_one("compare and swap", std::forward<Token>(token), [=](Channel& channel) {
      return channel.post_compare_swap(target, expected, desired, {.signal = true}, {}, site);
    });
  }

  /// Calls `add(batch, index)` for each index below `count`, as room appears in the queue. Each
  /// call must add one request: more can block.
  template <std::invocable<ChannelBatch&, std::size_t> Add, class Token = DefaultToken>
  auto async_batch(std::size_t count, Add add, Token&& token = {}, CallSite site = caller()) {
    return transfer("transfer", async_detail::IndexedSteps<Add>{std::move(add), count},
                    std::forward<Token>(token), site);
  }

  /// `items` is borrowed until the handler runs.
  template <class Token = DefaultToken>
  auto async_write_many(std::span<const WriteItem> items, Token&& token = {},
                        CallSite site = caller()) {
    return transfer("write", async_detail::ItemSteps<WriteItem>{items}, std::forward<Token>(token),
                    site);
  }
  template <class Token = DefaultToken>
  auto async_read_many(std::span<const ReadItem> items, Token&& token = {},
                       CallSite site = caller()) {
    return transfer("read", async_detail::ItemSteps<ReadItem>{items}, std::forward<Token>(token),
                    site);
  }

  /// It has no memory of its own, so cancelling it never has an effect.
  template <class Token = DefaultToken>
  auto async_flush(Token&& token = {}) {
    auto post = [](Channel& channel) { return channel.post_flush(); };
    return initiate(Direction::out, "flush", async_detail::posted<Needs::nothing>(post),
                    std::forward<Token>(token));
  }

  /// Receives that still wait then fail with `Errc::channel_ended`.
  template <class Token = DefaultToken>
  auto async_close(Token&& token = {}) {
    return initiate(Direction::out, "close", async_detail::Closing{}, std::forward<Token>(token));
  }

 private:
  using Needs = async_detail::Needs;

  template <class Token, class Post>
  auto post_one(const char* name, Token&& token, Post post) {
    return initiate(Direction::out, name, async_detail::posted<Needs::send_slot>(std::move(post)),
                    std::forward<Token>(token));
  }

  template <class Steps, class Token>
  auto transfer(const char* name, Steps steps, Token&& token, CallSite site) {
    return initiate(Direction::out, name, async_detail::Transfer<Steps>(std::move(steps), site),
                    std::forward<Token>(token));
  }
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE
